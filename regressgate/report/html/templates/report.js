"use strict";
// Builds, sorts and filters the tables. A cell's text goes in through textContent only.

const FIRST_ROWS = 20;
const MORE_ROWS = 500;
const LONGEST_NAME = 160;
const collator = new Intl.Collator("en", { numeric: true });

// A record has a name, a verdict and one key for each column. A missing key sorts last either way.
function sorted(records, column, direction) {
  return [...records].sort((one, other) => {
    const [a, b] = [one.keys[column], other.keys[column]];
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (column === 0 ? collator.compare(a, b) : a - b);
  });
}

// Calls `show` with the chosen records, now and whenever the reader sorts or filters within `scope`.
function connect(scope, records, noun, show) {
  const [search, verdict, count] = ["input", "select", "output"].map((tag) => scope.querySelector(tag));
  const headings = [...scope.querySelectorAll("th")];
  let ordered = records;

  function update() {
    const words = (search?.value ?? "").toLowerCase().split(/\s+/);
    const chosen = ordered.filter(
      (record) =>
        (!verdict?.value || record.verdict === verdict.value) &&
        words.every((word) => record.name.toLowerCase().includes(word)),
    );
    const shown = show(chosen);
    const all = `${chosen.length.toLocaleString("en")} ${chosen.length < records.length ? "matching " : ""}`;
    const part = shown < chosen.length ? `${shown.toLocaleString("en")} of ` : "";
    if (count) count.value = `${part}${all}${noun}${chosen.length === 1 ? "" : "s"}`;
  }

  // A heading goes from its natural order to the reverse, and then back to worst first.
  headings.forEach((heading, column) => {
    const orders = column === 0 ? ["ascending", "descending"] : ["descending", "ascending"];
    heading.querySelector("button")?.addEventListener("click", () => {
      const order = orders[orders.indexOf(heading.getAttribute("aria-sort")) + 1];
      for (const each of headings) each.removeAttribute("aria-sort");
      if (order) heading.setAttribute("aria-sort", order);
      ordered = order ? sorted(records, column, order === "ascending" ? 1 : -1) : records;
      update();
    });
  });
  if (search) {
    for (const name of new Set(records.map((record) => record.verdict))) if (name) verdict.add(new Option(name));
    search.addEventListener("input", update);
    verdict.addEventListener("change", update);
    search.parentElement.hidden = records.length === 0;
  }
  update();
  return update;
}

function tableRow({ verdict, cells }) {
  const row = document.createElement("tr");
  row.dataset.verdict = verdict;
  for (const text of cells) {
    const cell = row.insertCell();
    cell.textContent = text.length > LONGEST_NAME ? `${text.slice(0, 110)}...${text.slice(-47)}` : text;
    if (text.length > LONGEST_NAME) cell.title = text;
  }
  return row;
}

function build(workload) {
  if (!workload.open) return;
  const deferred = workload.querySelector("noscript");
  if (deferred) deferred.outerHTML = deferred.textContent;
  const data = workload.querySelector("script");
  if (!data) return;
  const { ops, sums } = JSON.parse(data.textContent);
  const record = ([verdict, cells, keys]) => ({ name: cells[0], verdict, cells, keys: [cells[0], ...keys] });
  const scope = document.createElement("div");
  scope.append(document.getElementById("rows").content.cloneNode(true));
  const more = scope.querySelector(".more");
  let limit = FIRST_ROWS;
  const update = connect(scope, ops.map(record), "op", (chosen) => {
    scope.querySelector("tbody").replaceChildren(...chosen.slice(0, limit).map(tableRow));
    more.hidden = chosen.length <= limit;
    return Math.min(limit, chosen.length);
  });
  more.addEventListener("click", () => {
    limit += MORE_ROWS;
    update();
  });
  scope.querySelector("tfoot").append(...sums.map(record).map(tableRow));
  data.nextElementSibling.remove(); // which says that JavaScript is needed
  data.replaceWith(scope);
}

function connectOverview(overview) {
  const body = overview.querySelector("tbody");
  const records = [...body.rows].map((row, rank) => {
    const link = row.querySelector("a");
    const { verdict, change } = row.dataset;
    const keys = [link.textContent, -rank, change ? Number(change) : null];
    return { name: link.textContent, verdict, keys, row, card: document.getElementById(link.hash.slice(1)) };
  });
  connect(overview, records, "workload", (chosen) => {
    const kept = new Set(chosen);
    for (const record of records) record.card.hidden = !kept.has(record);
    body.replaceChildren(...chosen.map((record) => record.row));
    return chosen.length;
  });
  // A second click on one link changes no hash.
  body.addEventListener("click", (event) => unfold(event.target.closest("a")?.hash));
}

function unfold(hash) {
  const workload = /^#w\d+$/.test(hash) && document.querySelector(hash);
  if (!workload) return;
  workload.hidden = false;
  workload.open = true;
  build(workload);
  workload.scrollIntoView();
}

for (const workload of document.querySelectorAll(".workload")) {
  build(workload);
  workload.addEventListener("toggle", () => build(workload));
}
const overview = document.getElementById("overview");
if (overview) connectOverview(overview);
addEventListener("hashchange", () => unfold(location.hash));
unfold(location.hash);
