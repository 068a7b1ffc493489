// Tables get a filter, and give up their columns where those do not fit.

// A row stays if it holds every word that is typed.
function addFilter(root) {
  const rows = [...root.querySelectorAll("tbody tr")];
  const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());
  const count = element("output", { className: "faint" }, counted(rows.length, "row"));
  const oninput = (event) => {
    const words = event.target.value.toLowerCase().split(/\s+/);
    rows.forEach((row, i) => (row.hidden = !words.every((word) => texts[i].includes(word))));
    count.value = counted(rows.filter((row) => !row.hidden).length, "row");
  };
  const field = element("label", {}, "Filter ", element("input", { type: "search", oninput }));
  root.before(element("div", { className: "controls" }, field, count));
}

// A table that is too wide becomes a card for each row, in which every value has its heading.
function fitTables() {
  const frames = [...document.querySelectorAll(".scroll")].filter((frame) => !frame.closest("details:not([open])"));
  for (const frame of frames) frame.classList.remove("cards");
  for (const frame of frames.filter((each) => each.scrollWidth > each.clientWidth)) {
    const table = frame.firstElementChild;
    const headings = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent);
    for (const row of table.tBodies[0].rows) {
      headings.forEach((heading, i) => heading && (row.cells[i].dataset.heading = heading));
    }
    frame.classList.add("cards");
  }
}

document.querySelectorAll(".filtered").forEach(addFilter);
fitTables();
addEventListener("resize", fitTables);
addEventListener("toggle", fitTables, { capture: true });
