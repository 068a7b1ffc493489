"use strict";
// Draws each bay plan from the data in its first element: see bay_plan.py.
// Names only ever become text nodes.

const COLOURS = 8;
const LABELLED_UP_TO = 120;
const ROOMY_UP_TO = 1200;
const byName = new Intl.Collator("en", { numeric: true }).compare;

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  for (const child of children.flat()) made.append(child);
  return made;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function spelt(resource, size) {
  if (resource === "cpu") return size > 0 && size < 1000 ? `${size}m` : `${size / 1000}`;
  if (/(memory|storage)$|^hugepages-/.test(resource)) {
    for (const [suffix, power] of [["Ti", 40], ["Gi", 30], ["Mi", 20], ["Ki", 10]]) {
      if (size >= 2 ** power) return `${+(size / 2 ** power).toFixed(2)}${suffix}`;
    }
  }
  return `${size}`;
}

function percent(part, whole) {
  return whole ? `${Math.round((100 * part) / whole)}%` : "none";
}

function sum(items, valueOf) {
  return items.reduce((total, item) => total + valueOf(item), 0);
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups].sort(([a], [b]) => byName(a, b));
}

class Plan {
  constructor(root) {
    const data = JSON.parse(root.firstElementChild.textContent);
    this.resources = data.resources;
    this.workloads = data.workloads;
    this.labels = data.labels;
    this.nodes = data.nodes.sort((a, b) => byName(a.name, b.name));
    for (const node of this.nodes) {
      node.pods = node.pods
        .map(([name, workload, size, isNew]) => ({ name, workload, size: data.sizes[size], isNew }))
        .sort((a, b) => a.isNew - b.isNew || a.workload - b.workload);
      node.requested = this.resources.map((_, index) => sum(node.pods, (pod) => pod.size[index]));
    }
    this.anyNew = this.nodes.some((node) => node.pods.some((pod) => pod.isNew));
    this.labelled = this.nodes.length <= LABELLED_UP_TO;
    this.cells = [];
    root.classList.add(this.labelled ? "labelled" : this.nodes.length <= ROOMY_UP_TO ? "roomy" : "dense");
    this.legend = element("p", { className: "legend" });
    this.detail = element("aside", { className: "detail", hidden: true });
    root.append(this.controls(), this.legend, this.bays(), this.detail);
    this.paint();
  }

  controls() {
    const options = this.resources.map((name) => element("option", {}, name));
    this.measure = element("select", { onchange: () => this.paint() }, options);
    this.search = element("input", {
      type: "search",
      placeholder: "a node, label, taint, workload or pod",
      oninput: () => {
        clearTimeout(this.typing);
        this.typing = setTimeout(() => this.paint(), 120);
      },
    });
    this.status = element("output", { className: "faint" });
    return element(
      "div",
      { className: "controls" },
      element("label", {}, "Filled by ", this.measure),
      element("label", {}, "Find ", this.search),
      this.status,
    );
  }

  bays() {
    const zones = grouped(this.nodes, (node) => node.zone).map(([zone]) => zone);
    const pools = grouped(this.nodes, (node) => node.pool).map(([pool, nodes]) => {
      const cells = grouped(nodes, (node) => node.zone).map(([zone, members]) => {
        const caption = element("span", { className: "faint" });
        this.cells.push({ caption, members });
        const tiles = element("div", { className: "tiles" }, members.map((node) => this.tile(node)));
        const cell = element("div", { className: "cell" }, element("b", {}, zone || "no zone"), caption, tiles);
        if (zones.length <= 4) cell.style.setProperty("--column", zones.indexOf(zone) + 1);
        return cell;
      });
      const row = element("div", { className: "zones" }, cells);
      row.style.setProperty("--columns", Math.min(zones.length, 4));
      return element("div", { className: "pool" }, element("h3", {}, pool || "no pool"), row);
    });
    return element("div", {}, pools);
  }

  tile(node) {
    const barred = node.taints.some((taint) => !taint.endsWith(":PreferNoSchedule"));
    node.mark = node.cordoned ? "cordoned" : barred ? "tainted" : "";
    node.fill = element("i");
    node.tile = element(
      "button",
      { className: `node ${node.mark}`, onclick: () => this.show(node) },
      this.labelled ? element("span", {}, node.name) : [],
      node.fill,
    );
    return node.tile;
  }

  paint() {
    const index = this.measure.selectedIndex;
    const resource = this.resources[index];
    const query = this.search.value.trim().toLowerCase();
    const has = (text) => text.toLowerCase().includes(query);
    const [workloads, labels] = [this.workloads.map(has), this.labels.map(has)];
    const sought = (pod) => workloads[pod.workload] || has(pod.name);
    const colours = this.palette(index);
    this.colourOf = (pod) => {
      if (query) return sought(pod) ? "var(--accent)" : "var(--settled)";
      if (this.anyNew && !pod.isNew) return "var(--settled)";
      return colours.get(pod.workload) ?? (this.anyNew ? "var(--faint)" : "var(--settled)");
    };
    let matches = 0;
    for (const node of this.nodes) {
      const found =
        !query || has(node.name) || node.labels.some((label) => labels[label]) ||
        node.taints.some(has) || node.pods.some(sought);
      matches += found;
      node.tile.classList.toggle("dimmed", !found);
      node.tile.title = `${node.name}: ${counted(node.pods.length, "pod")}, ${this.use(node, index)} ${resource}`;
      if (!this.labelled) node.tile.style.order = this.rank(node, index);
      node.fill.style.backgroundImage = this.stripes(node, index);
    }
    for (const { caption, members } of this.cells) {
      const [used, size] = ["requested", "allocatable"].map((field) => sum(members, (node) => node[field][index]));
      caption.textContent = ` ${counted(members.length, "node")}, ${resource} ${percent(used, size)}`;
    }
    const all = counted(this.nodes.length, "node");
    this.status.value = query ? `${matches.toLocaleString("en")} of ${all}` : `${all}; click one for its pods`;
    this.drawLegend(query ? new Map() : colours);
    if (this.shown) this.show(this.shown);
  }

  // Without names, nodes read best as a slope: the fullest first, and the tainted and cordoned ones apart.
  rank(node, index) {
    const fullness = Math.min(node.requested[index] / (node.allocatable[index] || 1), 1);
    return (node.mark ? 1000 : 0) - Math.round(999 * fullness);
  }

  // The workloads that take the most get the colours.
  palette(index) {
    const taken = new Map();
    for (const node of this.nodes) {
      for (const pod of node.pods) {
        if (pod.isNew || !this.anyNew) taken.set(pod.workload, (taken.get(pod.workload) ?? 0) + pod.size[index]);
      }
    }
    this.uncoloured = taken.size > COLOURS;
    const largest = [...taken].sort((a, b) => b[1] - a[1]).slice(0, COLOURS);
    return new Map(largest.map(([workload], place) => [workload, `var(--colour-${place})`]));
  }

  drawLegend(colours) {
    const entries = [...colours].map(([workload, colour]) => [this.workloads[workload], colour]);
    if (!colours.size) entries.push(...(this.search.value.trim() ? [["pods found", "var(--accent)"]] : []));
    else if (this.anyNew) {
      if (this.uncoloured) entries.push(["others just placed", "var(--faint)"]);
      if (this.nodes.some((node) => node.pods.some((pod) => !pod.isNew))) {
        entries.push(["already running", "var(--settled)"]);
      }
    } else if (this.uncoloured) entries.push(["others", "var(--settled)"]);
    const marks = ["tainted", "cordoned"]
      .filter((mark) => this.nodes.some((node) => node.mark === mark))
      .map((mark) => element("span", { className: `key ${mark}` }, mark));
    this.legend.replaceChildren(...entries.map(([name, colour]) => this.key(name, colour)), ...marks);
  }

  key(name, colour) {
    const key = element("span", { className: "key" }, name);
    key.style.setProperty("--series", colour);
    return key;
  }

  // One gradient a node, with a hard stop for each pod, keeps 150,000 pods out of the DOM.
  stripes(node, index) {
    const scale = 100 / Math.max(node.allocatable[index], node.requested[index], 1);
    const runs = [];
    let end = 0;
    for (const pod of node.pods) {
      if (!pod.size[index]) continue;
      const colour = this.colourOf(pod);
      end += pod.size[index] * scale;
      if (!this.labelled && runs.at(-1)?.colour === colour) runs.pop();
      runs.push({ colour, end: end.toFixed(2) });
    }
    const stops = runs.map(({ colour, end }) =>
      this.labelled ? `${colour} 0 calc(${end}% - 1px), transparent 0 ${end}%` : `${colour} 0 ${end}%`,
    );
    return stops.length ? `linear-gradient(to ${this.labelled ? "right" : "top"}, ${stops}, transparent 0)` : "none";
  }

  use(node, index) {
    const [used, size] = [node.requested[index], node.allocatable[index]];
    return `${spelt(this.resources[index], used)} of ${spelt(this.resources[index], size)}`;
  }

  show(node) {
    this.shown?.tile.classList.remove("shown");
    this.shown = node;
    this.detail.hidden = !node;
    if (!node) return;
    node.tile.classList.add("shown");
    const columns = [...this.resources.keys()].filter(
      (index) => this.resources[index] !== "pods" && (index < 2 || node.requested[index]),
    );
    const row = (cell, first, valueOf) =>
      element("tr", {}, element(cell, {}, first), columns.map((i) => element(cell, { className: "number" }, valueOf(i))));
    const pods = node.pods.map((pod) => {
      const name = `${this.workloads[pod.workload].split("/")[0]}/${pod.name}`;
      return row("td", this.key(name, this.colourOf(pod)), (i) => spelt(this.resources[i], pod.size[i]));
    });
    const lines = (texts, className) => texts.map((text) => element("div", { className }, text));
    this.detail.replaceChildren(
      element("button", { className: "close", onclick: () => this.show(null) }, "Close"),
      element("h3", {}, node.name),
      ...lines([...(node.cordoned ? ["cordoned"] : []), ...node.taints], "caution"),
      element(
        "table",
        {},
        row("th", counted(node.pods.length, "pod"), (i) => this.resources[i]),
        row("td", element("b", {}, "requested"), (i) => this.use(node, i)),
        pods,
      ),
      ...lines(node.labels.map((label) => this.labels[label]), "faint"),
    );
  }
}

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

document.querySelectorAll(".filtered").forEach(addFilter);
for (const root of document.querySelectorAll(".plan")) new Plan(root);
