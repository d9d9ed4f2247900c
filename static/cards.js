// A request that changes while someone is reading it must be read again before it is decided.

import { toast } from "./forms.js";

const seen = new Map();
// By part and name. One outlives its field, which may come back in a new version or after a move.
const drafts = new Map();
let typingIn = null;
let places = [];

function versions() {
  return [...document.querySelectorAll("header[data-version]")];
}

function warn(card, isDraftKept) {
  const notice = document.getElementById("changed-template").content.firstElementChild.cloneNode(true);
  notice.querySelector("[data-draft]").hidden = !isDraftKept;
  card.querySelector(".changed")?.remove();
  card.classList.add("is-unread");
  card.prepend(notice);
  notice.querySelector("button").onclick = () => {
    card.classList.remove("is-unread");
    notice.remove();
  };
}

const nameOf = (field) => `${field.closest(".card > *")?.id} ${field.name}`;
const fields = () => [...document.querySelectorAll(".card form.decide :is(textarea, input:not([type=hidden]))")];
const topOf = (element) => element.getBoundingClientRect().top;

document.addEventListener("patching", () => {
  for (const field of fields()) {
    if (field.value === field.defaultValue || field.closest(".was-sent")) drafts.delete(nameOf(field));
    else drafts.set(nameOf(field), { field, wasOpen: field.closest("details")?.open });
  }
  const active = document.activeElement;
  const isTyping = active.matches("textarea, input:not([type=checkbox])") && !active.closest(".htmx-request");
  typingIn = isTyping ? { field: active, name: nameOf(active) } : null;
  places = [...document.querySelectorAll("form.decide")].map((form) => [form, topOf(form)]);
});

function restoreTyping() {
  for (const field of fields()) {
    const draft = drafts.get(nameOf(field));
    if (!draft || draft.field === field) continue;
    field.value = draft.field.value;
    field.dispatchEvent(new Event("input", { bubbles: true }));
    if (draft.wasOpen) field.closest("details").open = true;
  }
  if (!typingIn || typingIn.field.isConnected) return;
  const again = fields().find((field) => nameOf(field) === typingIn.name);
  if (again) return again.focus();
  document.dispatchEvent(new Event("fieldlost"));
  if (typingIn.field.value) toast(`This was settled while you were typing, so this was not sent: ${typingIn.field.value}`);
}

function afterNews() {
  restoreTyping();
  // A button that has moved may now be under a pointer that was aimed at its neighbour.
  for (const [form, top] of places) {
    if (form.isConnected && topOf(form) !== top) form.animate({ pointerEvents: ["none", "none"], opacity: [0.4, 1] }, 700);
  }
  for (const head of versions()) {
    const card = head.parentElement;
    const isNew = seen.has(head.id) && seen.get(head.id) !== head.dataset.version;
    if (!card.querySelector("form.decide")) card.querySelector(".changed")?.remove();
    else if (isNew && !card.classList.contains("was-sent")) warn(card, fields().some((field) => drafts.has(nameOf(field))));
    if (isNew) card.classList.remove("was-sent");
    seen.set(head.id, head.dataset.version);
  }
}

// One's own edit is no news, and its draft is no longer one.
document.addEventListener("htmx:beforeRequest", ({ detail: { elt, xhr } }) => {
  const card = elt.matches("[data-shows-changes]") && elt.closest(".card");
  if (!card) return;
  card.classList.add("was-sent");
  xhr.addEventListener("loadend", () => {
    if (xhr.status === 204) elt.closest("details").open = false;
    else card.classList.remove("was-sent");
  });
});
document.addEventListener("patched", afterNews);
afterNews();
