// A request that changes while someone is reading it must be read again before it is decided.

const seen = new Map();
let drafts = [];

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

document.addEventListener("patching", () => {
  const fields = [...document.querySelectorAll(".card form.decide :is(textarea, input:not([type=hidden]))")];
  drafts = fields
    .filter((field) => field.value !== field.defaultValue)
    .map((field) => [field, field.closest(".card > *").id, field.closest("details")?.open]);
});

function afterNews() {
  for (const [old, part, wasOpen] of drafts.filter(([field]) => !field.isConnected)) {
    const again = document.getElementById(part)?.querySelector(`[name="${CSS.escape(old.name)}"]`);
    if (!again) continue;
    again.value = old.value;
    again.dispatchEvent(new Event("input", { bubbles: true }));
    if (wasOpen) again.closest("details").open = true;
  }
  for (const head of versions()) {
    const card = head.parentElement;
    const isNew = seen.has(head.id) && seen.get(head.id) !== head.dataset.version;
    if (!card.querySelector("form.decide")) card.querySelector(".changed")?.remove();
    else if (isNew && !card.classList.contains("was-sent")) warn(card, drafts.length > 0);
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
document.addEventListener("patched", () => {
  drafts = drafts.filter(([, part]) => !document.getElementById(part)?.closest(".was-sent"));
  afterNews();
});
afterNews();
