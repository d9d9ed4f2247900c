// What forms do in the browser: their answers, their growing tables, and edits that are not saved.

import { refresh } from "./live.js";

let toastTimer;

export function toast(message) {
  const element = document.getElementById("toast");
  element.textContent = message;
  element.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), 8000);
}

export function afterAction(form, xhr, succeeded) {
  const problem = form.querySelector(".problem[role=alert]");
  const said = xhr.status === 401 ? "Nothing was sent, because you have been signed out." : xhr.responseText;
  const message = said || "The server did not answer, so this may not have gone through.";
  // After a conflict most forms are about to be replaced, and their message with them.
  const inline = !succeeded && problem && form.isConnected && (xhr.status !== 409 || form.matches("[data-stays]"));
  if (problem) problem.hidden = !inline;
  if (inline) problem.textContent = message;
  else if (!succeeded) toast([form.dataset.about, message].filter(Boolean).join(": "));
  if (inline) document.getElementById("toast").hidden = true;
  if (inline) problem.scrollIntoView({ block: "nearest" });
  if (succeeded) form.closest(".menu")?.removeAttribute("open");
  markFields(form, xhr.getResponseHeader("Loopwarden-Fields")?.split(" ") ?? []);
  if (succeeded && form.matches("[data-resets]")) form.reset();
  if (succeeded && form.dataset.says) toast(form.dataset.says);
  if (succeeded && form.contains(document.activeElement)) document.activeElement.blur();
  refresh();
}

function markFields(form, paths) {
  let first;
  for (const field of form.querySelectorAll("[data-field]")) {
    const isWrong = paths.includes(field.dataset.field);
    field.classList.toggle("is-wrong", isWrong);
    if (isWrong) field.closest("details")?.setAttribute("open", "");
    if (isWrong) first ??= field;
  }
  first?.scrollIntoView({ block: "center" });
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submits-on-change] :is(select, [type=checkbox]), [data-is-a-choice]")) target.form.submit();
});
document.addEventListener("input", ({ target }) => {
  target.closest("[data-guards-edits]")?.classList.add("is-edited");
});
document.addEventListener("input", ({ target }) => {
  if (!target.dataset.narrows) return;
  const words = target.value.toLowerCase().split(/\s+/);
  for (const row of document.getElementById(target.dataset.narrows).children) {
    const text = row.textContent.toLowerCase();
    row.hidden = !row.querySelector(":checked") && !words.every((word) => text.includes(word));
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("[data-narrows]")) event.preventDefault();
});
document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-adds-row]")) {
    const table = target.closest("fieldset");
    const rows = table.querySelector(".rows");
    rows.append(table.querySelector("template").content.cloneNode(true));
    rows.lastElementChild.querySelector("input").focus();
  } else if (target.matches("[data-removes-row]")) {
    target.closest("fieldset").querySelector("[data-adds-row]").focus();
    target.closest(".cells").remove();
  } else if (target.matches("[data-copies]")) {
    getSelection().selectAllChildren(target.previousElementSibling);
    navigator.clipboard?.writeText(target.previousElementSibling.textContent).then(() => toast("Copied."));
  }
});
// Unfolds the group of an invalid field, because a browser cannot point into a folded one.
document.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
document.addEventListener("htmx:beforeOnLoad", ({ detail: { elt, xhr } }) => {
  if (xhr.getResponseHeader("HX-Redirect")) elt.classList.remove("is-edited");
});
addEventListener("beforeunload", (event) => {
  if (document.querySelector(".is-edited")) event.preventDefault();
});

document.addEventListener("htmx:confirm", (event) => {
  if (!event.target.matches("[data-uses-saved]") || !document.querySelector(".is-edited")) return;
  event.preventDefault();
  toast("Save your changes first. This uses what is saved.");
});

// Selects a secret's reference on focus, so that a new key replaces it and is not added to it.
document.addEventListener("focusin", ({ target }) => target.matches("input") && /^\$\{secret:[^}]*\}$/.test(target.value) && target.select());
// Hides a key as it is typed. A password field would hide a reference too, and suggest no secrets.
document.addEventListener("input", ({ target }) => {
  if (target.name === "f.api_key") target.style.webkitTextSecurity = target.value.startsWith("$") ? "" : "disc";
});
