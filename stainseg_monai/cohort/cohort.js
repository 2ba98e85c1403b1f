// Sorts and filters the table of results. Without scripts, the page shows every row in natural order.
const body = document.querySelector("#results tbody");
const rows = [...body.rows];
const headings = [...document.querySelectorAll("#results thead th")];
const [form, search, flag, order, shown] = ["form", "#search", "#flag", "#order", "#shown"].map(
  (selector) => document.querySelector(selector),
);
const natural = new Intl.Collator("en", { numeric: true }).compare;

function compareText(a, b) {
  const difference = Number(a) - Number(b); // a manifest's column may hold numbers
  return Number.isNaN(difference) ? natural(a, b) : difference;
}

function sortBy(column, direction) {
  const value = (row) => row.cells[column].dataset.value ?? row.cells[column].textContent.trim();
  const filled = rows.filter((row) => value(row) !== "");
  filled.sort((a, b) => direction * compareText(value(a), value(b)));
  body.append(...filled, ...rows.filter((row) => value(row) === "")); // empty cells come last either way
  headings.forEach((heading) => heading.removeAttribute("aria-sort"));
  headings[column].setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  order.value = `${column},${direction}`;
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const flags = [...row.querySelectorAll(".flags b")].map((badge) => badge.textContent);
    const text = `${row.dataset.search} ${flags.join(" ")}`.toLowerCase();
    const hasFlag = flag.value === "*" ? flags.length > 0 : !flag.value || flags.includes(flag.value);
    row.hidden = !(hasFlag && words.every((word) => text.includes(word)));
  }
  const count = rows.filter((row) => !row.hidden).length;
  shown.textContent = count < rows.length ? `Showing ${count} of ${rows.length}; the totals above count all.` : "";
}

headings.forEach((heading, column) => {
  const label = heading.textContent.trim();
  order.append(new Option(`${label} ▲`, `${column},1`), new Option(`${label} ▼`, `${column},-1`));
  heading.addEventListener("click", () => sortBy(column, heading.ariaSort === "ascending" ? -1 : 1));
});
headings[0].setAttribute("aria-sort", "ascending");
order.addEventListener("change", () => sortBy(...order.value.split(",").map(Number)));
form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
form.hidden = false;
