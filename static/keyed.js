// An htmx swap that changes only what changed, so that selection, focus and typing survive.
// A `data-live` element is matched by its id, and so is each of its children, except one at its
// start that a script has added and marked `data-kept`.

const served = new WeakMap();

export function remember(root) {
  for (const region of root.querySelectorAll("[data-live]")) {
    for (const child of region.children) served.set(child, child.outerHTML);
  }
}

function adopt(element, previous) {
  for (const details of previous?.querySelectorAll("details[id]") ?? []) {
    const again = element.querySelector(`#${CSS.escape(details.id)}`);
    if (again) again.open = details.open;
  }
  // Buttons that appear under the pointer ignore it for a moment: see `.arrived` in the styles.
  element.classList.add("arrived");
  added.push(element);
  return element;
}

let added = [];

function patch(region, incoming, page) {
  const fresh = [...incoming.children];
  const current = new Map([...region.children].map((child) => [child.id, child]));
  let place = region.querySelector(":scope > :not([data-kept])");

  // A timeline is served as its last steps only. Those before them stay, unless there is a gap.
  if (region.dataset.continues && fresh.length) {
    const earlier = document.getElementById(region.dataset.continues);
    if (current.has(fresh[0].id)) place = current.get(fresh[0].id);
    else earlier.replaceWith(adopt(page.getElementById(earlier.id)));
  }
  const wanted = new Set(fresh.map((child) => child.id));
  for (let child = place, next; child; child = next) {
    next = child.nextElementSibling;
    if (wanted.has(child.id) || child.matches("[data-kept]")) continue;
    if (child === place) place = next;
    child.remove();
  }
  for (const child of fresh) {
    let kept = current.get(child.id);
    if (kept?.matches("[data-live]")) {
      patch(kept, child, page);
    } else if (kept && served.get(kept) !== served.get(child)) {
      if (kept === place) place = child;
      kept.replaceWith(adopt(child, kept));
      kept = child;
    }
    if (kept && kept === place) place = kept.nextElementSibling;
    else region.insertBefore(kept ?? adopt(child), place);
  }
}

htmx.defineExtension("keyed", {
  handleSwap(style, target, page) {
    if (style !== "keyed") return false;
    document.dispatchEvent(new Event("patching"));
    remember(page);
    added = [];
    const outermost = [...page.querySelectorAll("[data-live]")].filter(
      (region) => !region.parentElement?.closest("[data-live]"),
    );
    for (const incoming of outermost) {
      const region = document.getElementById(incoming.id);
      if (region) patch(region, incoming, page);
    }
    added.forEach((element) => htmx.process(element));
    document.dispatchEvent(new Event("patched"));
    return [];
  },
});
