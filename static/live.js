// The page as an AG-UI client. Text is written in place; any other event refreshes fragments.

import { isOver } from "./access.js";
import { paint, printed } from "./terminal.js";

const REFUSED = 4401;
const lost = new Set();
const due = new Map();

// Fetches fragments again. Each has one request at a time, and one more if news came meanwhile.
export function refresh(source) {
  for (const element of document.querySelectorAll("[data-refresh]")) {
    if (source && element.dataset.refresh !== source) continue;
    const busy = due.has(element);
    due.set(element, busy);
    if (!busy) htmx.trigger(element, "refresh");
  }
}

export function refreshed(element, succeeded) {
  const pause = succeeded ? Number(element.dataset.every ?? 120) : 2000;
  report("requests", succeeded);
  setTimeout(() => {
    const again = due.get(element) || !succeeded;
    due.delete(element);
    if (again && !element.isConnected) refresh(element.dataset.refresh);
    else if (again && due.set(element, false)) htmx.trigger(element, "refresh");
  }, pause);
}

function report(what, isWorking) {
  if (isWorking) lost.delete(what);
  else lost.add(what);
  document.getElementById("offline").hidden = !lost.size || isOver() || !document.getElementById("signed-out").hidden;
}

function connect(source, address, onEvent, pause = 250) {
  const socket = new WebSocket(location.origin.replace(/^http/, "ws") + address());
  socket.onopen = () => {
    pause = 250;
    report(source, true);
    refresh(source);
  };
  socket.onmessage = (message) => onEvent(JSON.parse(message.data));
  socket.onclose = ({ code }) => {
    if (isOver() && source === "run") return;
    // The first drop may only be this page being left.
    if (pause > 250) report(source, false);
    if (pause > 250 || code === REFUSED) refresh(source);
    const longer = Math.min(pause * 2, 5000);
    setTimeout(() => connect(source, address, onEvent, longer), pause * (1 + Math.random()));
  };
}

export function followFeed() {
  connect("feed", () => "/ws/feed", () => refresh("feed"));
}

export function followRun(run) {
  const writing = document.getElementById("writing");
  const story = run.querySelector("[data-follows]");
  const scroller = () => (getComputedStyle(story).overflowY === "auto" ? story : null);
  const isAtEnd = () => story.scrollHeight - story.scrollTop - story.clientHeight < 60;
  // In a flow, what needs a person is at the top.
  const toEnd = () => story.querySelector("#flow") || scroller()?.scrollTo(0, story.scrollHeight);
  const draftOf = (id) => [...writing.children].find((draft) => draft.dataset.message === id);
  const hasEnded = (id) => story.querySelector(`[data-ended="${CSS.escape(id.split(":")[0])}"]`);
  let cursor = run.dataset.cursor;
  let wasAtEnd = true;

  connect("run", () => `${run.dataset.socket}?after=${cursor}`, (event) => {
    cursor = event.metadata?.cursor ?? cursor;
    if (/^(TEXT|REASONING)_MESSAGE_START$/.test(event.type)) {
      // After a lost connection the message starts again, from its first word.
      draftOf(event.messageId)?.remove();
      if (hasEnded(event.messageId)) return;
      const draft = writing.appendChild(document.createElement("p"));
      draft.dataset.message = event.messageId;
      draft.className = event.type.startsWith("TEXT") ? "draft" : "draft muted";
    } else if (/_MESSAGE_CONTENT$/.test(event.type)) {
      const follows = isAtEnd();
      draftOf(event.messageId)?.append(event.delta);
      if (follows) toEnd();
    } else if (event.name === "loopwarden.output") {
      const follows = isAtEnd();
      printed(event.value);
      if (follows) toEnd();
    } else {
      if (event.metadata?.dropped) draftOf(event.messageId)?.remove();
      refresh("run");
    }
  });

  document.addEventListener("patching", () => (wasAtEnd = isAtEnd()));
  document.addEventListener("patched", () => {
    paint();
    for (const draft of [...writing.children]) if (hasEnded(draft.dataset.message)) draft.remove();
    if (wasAtEnd && !document.activeElement.closest("form")) toEnd();
  });
  toEnd();
}
