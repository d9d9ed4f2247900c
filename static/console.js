import { remember } from "./keyed.js";
import { followFeed, followRun, refresh, refreshed } from "./live.js";
import { showTimes } from "./times.js";

const title = document.title;
let toastTimer;

function decorate() {
  const count = document.getElementById("pending")?.textContent;
  document.title = count ? `(${count}) ${title}` : title;
  showTimes();
}

function toast(message) {
  const element = document.getElementById("toast");
  element.textContent = message;
  element.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), 8000);
}

function afterAction(form, xhr, succeeded) {
  const problem = form.querySelector(".problem");
  const message = xhr.responseText || "The server did not answer, so this may not have gone through.";
  // After a conflict the form is about to be replaced, and its message with it.
  const inline = !succeeded && xhr.status !== 409 && problem;
  if (problem) problem.hidden = !inline;
  if (inline) problem.textContent = message;
  else if (!succeeded) toast(message);
  if (succeeded && form.matches("[data-resets]")) form.reset();
  if (succeeded) document.activeElement.blur();
  refresh();
}

document.addEventListener("htmx:configRequest", (event) => {
  event.detail.headers["X-CSRFToken"] = document.body.dataset.csrf;
});
document.addEventListener("htmx:beforeRequest", ({ detail: { elt, xhr } }) => {
  // On the request itself: its element may have left the page by the time that it ends.
  xhr.addEventListener("loadend", () => {
    const succeeded = xhr.status >= 200 && xhr.status < 300;
    if (xhr.status === 401) location.reload();
    else if (elt.dataset.refresh) refreshed(elt, succeeded);
    else if (elt.matches("form")) afterAction(elt, xhr, succeeded);
  });
});
document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submits-on-change] select")) target.form.submit();
});
document.addEventListener("input", ({ target }) => {
  if (!target.matches("[data-shows-changes] label > *")) return;
  const before = target.defaultValue ?? target.querySelector("[selected]")?.value ?? "";
  const was = target.parentElement.querySelector("del") ?? document.createElement("del");
  was.textContent = before === target.value ? "" : before || "not given";
  target.after(was);
});
document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
});
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
});
document.addEventListener("toggle", ({ target }) => {
  if (target.matches(".menu[open]")) target.querySelector("input, textarea")?.focus();
}, true);
document.addEventListener("patched", decorate);
document.addEventListener("htmx:afterSwap", showTimes);

remember(document);
htmx.process(document.body);
decorate();
followFeed();
const run = document.querySelector("[data-socket]");
if (run) followRun(run);
setInterval(showTimes, 1000);
// Notifications are only hints, and a worker that dies sends none.
setInterval(() => document.hidden || refresh(), 10000);
