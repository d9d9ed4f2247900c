// The inbox by keyboard. A key only presses what is on the page, so it can do nothing more.

// A key that was meant for the last card must not decide this one.
const ARMED_AFTER_MS = 350;
const loadedAt = performance.now();
const card = () => document.querySelector("#selected > .card");
const deciding = () => card()?.querySelector(":scope > form.decide");
const isUsable = (button) =>
  button?.checkVisibility() && !button.disabled && getComputedStyle(button).pointerEvents !== "none";
let declining = null;

const ACTIONS = {
  a() {
    const approve = deciding()?.querySelector("[data-approves]");
    if (isUsable(approve) && performance.now() - loadedAt > ARMED_AFTER_MS) approve.click();
  },
  d() {
    if (!isUsable(deciding()?.querySelector("[data-declines]"))) return;
    declining = deciding().elements.reason;
    declining.placeholder = "Enter declines. Esc goes back.";
    declining.focus();
  },
  e() {
    const editing = card()?.querySelector(".editing");
    if (editing && (editing.open = !editing.open)) editing.querySelector("label > :not(small)").focus();
  },
  x: () => document.querySelector("#queue li:has(> [aria-current]) [type=checkbox]")?.click(),
};

function whileTyping(event) {
  if (event.key === "Escape") event.target.blur();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.target !== declining) return;
  event.preventDefault();
  const decline = declining.form.querySelector("[data-declines]");
  if (isUsable(decline)) decline.click();
}

export function followKeys() {
  document.querySelector("#queue [aria-current]")?.scrollIntoView({ block: "nearest" });
  document.addEventListener("focusout", ({ target }) => {
    if (target === declining) [declining.placeholder, declining] = ["", null];
  });
  document.addEventListener("keydown", (event) => {
    if (event.target.matches("textarea, select, input:not([type=checkbox])")) return whileTyping(event);
    if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    if (document.querySelector("dialog[open], .menu[open]")) return;
    const key = event.key.toLowerCase();
    const control = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
    if (!(control || Object.hasOwn(ACTIONS, key))) return;
    event.preventDefault();
    if (!control) ACTIONS[key]();
    else if (!control.closest("[hidden]")) control.click();
  });
}
