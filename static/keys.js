// The inbox by keyboard. A key only presses what is on the page, so it can do nothing more.

import { toast } from "./forms.js";
import { isMoving, moveTo } from "./moving.js";

// A key that was meant for the last card must not decide this one.
const ARMED_AFTER_MS = 350;
// Letters that follow one which is no shortcut are someone typing with no field to type in.
const QUIET_MS = 1000;
let quietAt = performance.now() + ARMED_AFTER_MS;
let typingUntil = 0;
let isLocked = false;
let declining = null;
let waiting = [];

const card = () => document.querySelector("#selected > .card");
const deciding = () => card()?.querySelector(":scope > form.decide");
const isUsable = (button) =>
  button?.checkVisibility() && !button.disabled && getComputedStyle(button).pointerEvents !== "none";
const control = (key) => [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);

const ACTIONS = {
  a() {
    const approve = deciding()?.querySelector("[data-approves]");
    if (!isUsable(approve) || performance.now() < quietAt) return;
    // The arguments are above the button, so none is approved that was never on the screen.
    if (approve.getBoundingClientRect().bottom <= innerHeight) approve.click();
    else document.getElementById("selected").scrollBy(0, innerHeight * 0.8);
  },
  d() {
    if (!deciding()?.querySelector("[data-declines]")?.checkVisibility()) return void (isLocked = true);
    declining = deciding().elements.reason;
    declining.placeholder = "Enter declines. Esc goes back.";
    declining.focus();
  },
  e() {
    const editing = card()?.querySelector(".editing");
    if (editing && (editing.open = !editing.open)) editing.querySelector("label > :not(small)").focus();
  },
  j: () => control("j") && moveTo(control("j").href),
  k: () => control("k") && moveTo(control("k").href),
  x: () => document.querySelector("#queue li:has(> [aria-current]) [type=checkbox]")?.click(),
  b: () => control("b")?.checkVisibility() && control("b").click(),
  "?": () => control("?")?.click(),
};

function press(key) {
  if (isMoving()) return void waiting.push(key);
  if (document.activeElement === declining) return void (declining.value += key);
  const name = key.toLowerCase();
  if (isLocked) return toast("The keys are off, so that typing decides nothing. Press Esc to use them again.");
  if (Object.hasOwn(ACTIONS, name) && performance.now() >= typingUntil) ACTIONS[name]();
  else if (key !== " " || performance.now() < typingUntil) typingUntil = performance.now() + QUIET_MS;
}

function whileTyping(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.target !== declining) return;
  event.preventDefault();
  const decline = declining.form.querySelector("[data-declines]");
  if (isUsable(decline)) decline.click();
}

function settle() {
  document.querySelector("#queue [aria-current]")?.scrollIntoView({ block: "center" });
  document.getElementById("selected").focus({ preventScroll: true });
  quietAt = performance.now() + ARMED_AFTER_MS;
}

export function followKeys() {
  if (innerWidth > 900) settle();
  document.addEventListener("moved", () => {
    settle();
    for (const key of waiting.splice(0)) press(key);
  });
  document.addEventListener("fieldlost", () => (isLocked = true));
  document.addEventListener("pointerdown", () => (isLocked = false));
  document.addEventListener("focusout", ({ target }) => {
    if (target === declining) [declining.placeholder, declining] = ["", null];
  });
  document.addEventListener("keydown", (event) => {
    const isInField = event.target.matches("textarea, select, input:not([type=checkbox])");
    if (event.key === "Escape") [isLocked, typingUntil, waiting] = [false, 0, []];
    if (event.key === "Escape" && isInField) document.getElementById("selected").focus({ preventScroll: true });
    if (isInField) return whileTyping(event);
    if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.key.length > 1) return;
    if (document.querySelector("dialog[open], .menu[open]")) return;
    if (event.key !== " ") event.preventDefault();
    press(event.key);
  });
}
