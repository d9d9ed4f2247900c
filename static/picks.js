// Rows that are ticked for one action on all of them. A tick outlives live updates and moving on.

const form = document.querySelector("form[data-picks]");
const place = `picked ${location.pathname.split("/")[1]}`;
const boxes = () => [...(form?.elements ?? [])].filter((field) => field.type === "checkbox");
const isKept = location.pathname.startsWith("/inbox");
const picked = new Set(isKept ? JSON.parse(sessionStorage.getItem(place) ?? "[]") : []);

function show() {
  if (isKept) sessionStorage.setItem(place, JSON.stringify([...picked]));
  if (!form) return;
  const count = boxes().filter((box) => (box.checked = picked.has(box.value))).length;
  form.hidden = !count;
  form.querySelector("[data-count]").textContent = `${count} selected`;
}

document.addEventListener("change", ({ target }) => {
  if (!boxes().includes(target)) return;
  picked[target.checked ? "add" : "delete"](target.value);
  show();
});
document.addEventListener("click", ({ target }) => {
  if (!target.dataset.pick) return;
  picked.clear();
  if (target.dataset.pick === "all") boxes().forEach((box) => picked.add(box.value));
  show();
});
document.addEventListener("htmx:afterSwap", ({ target }) => {
  if (target.querySelector("[data-clears-picks]") && target.matches("#batch-page, #bulk-result")) picked.clear();
  show();
});
document.addEventListener("patched", show);
show();

// The review of a batch. A browser that goes back restores ticks by their position, not their request.
const reviewed = [...document.querySelectorAll("[name=item][type=checkbox]")];
const dropped = new Set(JSON.parse(sessionStorage.getItem("dropped") ?? "[]"));
const requestOf = (box) => box.value.split(" ")[0];

function count() {
  for (const box of reviewed) dropped[box.checked ? "delete" : "add"](requestOf(box));
  sessionStorage.setItem("dropped", JSON.stringify([...dropped]));
  document.querySelector("[data-ticked]").textContent = reviewed.filter((box) => box.checked).length;
}

for (const box of reviewed) {
  box.checked = Boolean(box.closest("table")) || !dropped.has(requestOf(box));
  box.addEventListener("change", count);
}
if (reviewed.length) count();
document.querySelector("[data-ticks-all]")?.addEventListener("change", ({ target }) => {
  for (const box of reviewed) box.checked = target.checked;
  count();
});
form?.addEventListener("submit", () => sessionStorage.removeItem("dropped"));
