// The totals of a table of approvals follow its ticks.

const totals = [...document.querySelectorAll("[data-total]")];
const heading = (cell) => cell.closest("table").tHead.rows[0].cells[cell.cellIndex].textContent.slice(0, -2);

function add() {
  const table = totals[0].closest("table");
  const rows = [...table.querySelectorAll("[name=item]:checked")].map((box) => box.closest("tr"));
  const currency = [...table.tHead.rows[0].cells].find((cell) => heading(cell) === "currency");
  for (const total of totals) {
    const sums = new Map();
    for (const { cells } of rows) {
      const unit = currency ? cells[currency.cellIndex].textContent : "";
      sums.set(unit, (sums.get(unit) ?? 0) + Number(cells[total.cellIndex].textContent));
    }
    const shown = [...sums].map(([unit, sum]) => `${sum.toLocaleString("en", { maximumFractionDigits: 6 })} ${unit}`.trim());
    total.textContent = shown.join(" + ") || "0";
  }
  document.querySelector("[data-ticked-totals]").textContent = totals.map((total) => `${heading(total)}: ${total.textContent}`).join(" · ");
}

if (totals.length) {
  document.addEventListener("change", () => totals[0].isConnected && add());
  add();
}
