// On a slow network, a person can untick a row and leave before `ticks.js` has loaded. This loads
// before the page shows, and notes such rows for the next time that `ticks.js` meets the list.

document.addEventListener("change", ({ target: { form } }) => {
  if (!form?.matches("[data-keeps-ticks]:not([data-is-kept])")) return;
  const name = `unticked ${location.pathname}${location.search}`;
  const isNone = form.querySelector("[data-ticks-all]")?.checked === false;
  const unticked = [...form.querySelectorAll("[name=item][type=checkbox]")].filter((box) => isNone || !box.checked);
  const earlier = JSON.parse(localStorage.getItem(name)) ?? [];
  localStorage.setItem(name, JSON.stringify([...earlier, ...unticked.map((box) => box.value)]));
});
