// The ticks of a list of approvals. A list starts ticked the first time that it is opened. From
// then on, in any tab, a row is ticked only if it was ticked before and is still the same.

import { unpick } from "./picks.js";

const KEPT_MS = 90 * 86_400_000;
const PREFIX = "ticks ";
const form = document.querySelector("form[data-keeps-ticks]");
const boxes = [...(form?.querySelectorAll("[name=item][type=checkbox]") ?? [])];
const all = form?.querySelector("[data-ticks-all]");
const keyOf = (list, ids) => `${PREFIX}${list} ${ids.toSorted().join(" ")}`;
const key = keyOf(form?.dataset.keepsTicks, new URLSearchParams(location.search).getAll("id"));
const stored = (name) => JSON.parse(localStorage.getItem(name));
const store = (ticked) => localStorage.setItem(key, JSON.stringify({ at: Date.now(), ticked: [...ticked] }));

function show() {
  const ticked = new Set(stored(key)?.ticked);
  for (const box of boxes) box.checked = ticked.has(box.value);
  const count = boxes.filter((box) => box.checked).length;
  if (all) [all.checked, all.indeterminate] = [count === boxes.length, count > 0 && count < boxes.length];
  for (const place of form.querySelectorAll("[data-ticked]")) place.textContent = count;
  form.dispatchEvent(new Event("ticked", { bubbles: true }));
}

function set(changed, isTicked) {
  const ticked = new Set(stored(key)?.ticked);
  for (const box of changed) {
    ticked[isTicked ? "add" : "delete"](box.value);
    if (!isTicked) unpick(box.value.split(" ")[0]);
  }
  store(ticked);
  show();
}

if (form) {
  for (const name of Object.keys(localStorage)) {
    if (name.startsWith(PREFIX) && stored(name).at < Date.now() - KEPT_MS) localStorage.removeItem(name);
  }
  store(stored(key)?.ticked ?? boxes.map((box) => box.value));
  // On a slow network, a person can untick before this has loaded.
  const early = `unticked ${location.pathname}${location.search}`;
  set(boxes.filter((box) => !box.checked || all?.checked === false || stored(early)?.includes(box.value)), false);
  localStorage.removeItem(early);
  form.dataset.isKept = "";
  form.addEventListener("change", ({ target }) => {
    if (target === all || boxes.includes(target)) set(target === all ? boxes : [target], target.checked);
  });
  // A browser that goes back restores ticks by their position, and not by their request.
  addEventListener("pageshow", show);
  addEventListener("storage", show);
}

// Picking requests in the inbox, and asking to review them, is a new choice.
document.addEventListener("submit", ({ target }) => {
  if (target.dataset.reviews) localStorage.removeItem(keyOf(target.dataset.reviews, new FormData(target).getAll("id")));
});
