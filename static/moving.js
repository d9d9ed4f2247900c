// Going to another request in place. Loading a page would lose the keys that are pressed meanwhile.

let wanted = null;
let isUnderWay = false;

export const isMoving = () => isUnderWay;

export async function moveTo(address) {
  const selected = document.getElementById("selected");
  const { pathname, search } = new URL(address);
  [wanted, isUnderWay] = [pathname, true];
  selected.classList.add("is-leaving");
  await htmx.ajax("GET", pathname + search, { source: "#mover", target: "#mover", swap: "keyed" }).catch(() => {});
  if (!document.getElementById(`card-${pathname.split("/").pop()}`)) return location.assign(address);
  history.replaceState(null, "", address);
  selected.classList.remove("is-leaving");
  selected.scrollTo(0, 0);
  isUnderWay = false;
  document.dispatchEvent(new Event("moved"));
}

// News that was asked for before a move is of the card that has been left.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const path = new URL(detail.xhr.responseURL).pathname;
  if (wanted && detail.requestConfig.verb === "get" && path.startsWith("/inbox") && path !== wanted) detail.shouldSwap = false;
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("#queue li:not(#attention) > a:not(.button), #steps [data-key], [data-moves]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || innerWidth <= 900) return;
  event.preventDefault();
  if (!isUnderWay) moveTo(link.href);
});
