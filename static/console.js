import { remember } from "./keyed.js";
import "./cards.js";
import { afterAction, toast } from "./forms.js";
import { followKeys } from "./keys.js";
import { followFeed, followRun, refresh, refreshed } from "./live.js";
import "./picks.js";
import "./totals.js";
import { showTimes, tellZone } from "./times.js";

const title = document.title;
const tip = Object.assign(document.createElement("p"), { className: "tip", hidden: true });

// A wide flow scrolls, and is drawn anew with every change.
function showActiveNode() {
  const node = document.querySelector(".node:is(.attention, .bad, .running)");
  const graph = node?.closest(".graph:not([data-placed])");
  if (!graph) return;
  graph.dataset.placed = "yes";
  graph.scrollLeft += node.getBoundingClientRect().left - graph.getBoundingClientRect().left - graph.clientWidth / 3;
}

function decorate() {
  showActiveNode();
  const count = document.getElementById("pending")?.textContent;
  document.title = count ? `(${count}) ${title}` : title;
  showTimes();
}

function showValue({ target }) {
  const bar = target.closest?.("[data-hover]");
  tip.hidden = !bar;
  if (!bar) return;
  const box = bar.getBoundingClientRect();
  tip.textContent = bar.getAttribute("aria-label");
  const left = box.left + box.width / 2 - tip.offsetWidth / 2;
  tip.style.left = `${Math.max(4, Math.min(left, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${box.top - tip.offsetHeight - 6}px`;
}

document.addEventListener("htmx:configRequest", (event) => {
  // Signing in again, in another tab, changes it.
  event.detail.headers["X-CSRFToken"] = document.cookie.match(/loopwarden_csrf=(\w+)/)?.[1] ?? document.body.dataset.csrf;
});
document.addEventListener("htmx:beforeRequest", ({ detail: { elt, xhr } }) => {
  const form = elt.closest("form");
  // On the request itself: its element may have left the page by the time that it ends.
  xhr.addEventListener("loadend", () => {
    const succeeded = xhr.status >= 200 && xhr.status < 300;
    if (xhr.status === 401 && document.querySelector(".is-edited")) toast("You have been signed out. Sign in again in a new tab, and then save here.");
    else if (xhr.status === 401) location.reload();
    else if (elt.dataset.refresh) refreshed(elt, succeeded);
    else if (elt.matches("[data-previews]") && (succeeded || !xhr.status)) form.querySelector(".problem[role=alert]").hidden = true;
    else if (form) afterAction(form, xhr, succeeded);
  });
});
document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  document.getElementById(target.closest("[data-opens]")?.dataset.opens)?.showModal();
});
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
});
document.addEventListener("toggle", ({ target }) => {
  if (target.matches(".menu[open]")) target.querySelector("input:not([type=hidden]), textarea")?.focus();
}, true);
document.addEventListener("pointerover", showValue);
document.addEventListener("focusin", showValue);
document.addEventListener("patched", decorate);
document.addEventListener("htmx:afterSwap", showTimes);

document.querySelector("main").append(tip);
document.querySelector(".sections [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
remember(document);
htmx.process(document.body);
tellZone();
decorate();
followFeed();
const run = document.querySelector("[data-socket]");
if (run) followRun(run);
if (document.getElementById("queue")) followKeys();
setInterval(showTimes, 1000);
// Notifications are only hints, and a worker that dies sends none.
setInterval(() => document.hidden || refresh(), 10000);
