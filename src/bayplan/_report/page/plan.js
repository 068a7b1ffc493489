// Draws each bay plan from the data in its first element: see bay_plan.py.
// The plans of a page share their colours, their resource and what is sought, so they can be compared.

const COLOURS = 8;
const LABELLED_UP_TO = 120;
const ROOMY_UP_TO = 1200;
const MATCHES_LISTED = 20;
const MARKS_IN_LEGEND = 10;

class Plan {
  constructor(root) {
    const [data, notes] = JSON.parse(root.firstElementChild.textContent);
    this.root = root;
    this.title = root.previousElementSibling.textContent;
    this.resources = data.resources;
    this.workloads = data.workloads;
    this.pending = data.pending;
    this.labels = data.labels;
    this.nodes = data.nodes.sort((a, b) => byName(a.name, b.name));
    this.named = new Map(this.nodes.map((node) => [node.name, node]));
    const namespaces = data.workloads.map((name) => name.split("/")[0]);
    for (const node of this.nodes) {
      node.pods = node.pods
        .sort((a, b) => a[3] - b[3] || a[1] - b[1])
        .map(([name, workload, size, isNew]) => ({
          name: `${namespaces[workload]}/${name}`,
          workload: data.workloads[workload],
          size: data.sizes[size],
          isNew,
        }));
      node.requested = this.resources.map((_, index) => sum(node.pods, (pod) => pod.size[index]));
      node.marks = [];
    }
    // A mark is a line on a tile and a word to find it by. The answer's own marks lead the legend.
    this.marks = new Map();
    const mark = (node, text, style) => {
      this.marks.set(text, style);
      node?.marks.push({ text, style });
    };
    for (const [name, { text, tone }] of notes) mark(this.named.get(name), text, `noted ${tone}-note`);
    this.keyed = new Set([...this.marks.keys()].slice(0, MARKS_IN_LEGEND)).add("launched").add("tainted").add("cordoned");
    for (const node of this.nodes) {
      if (node.launched) mark(node, "launched", "noted launched");
      if (node.tainted) mark(node, "tainted", "tainted");
      if (node.cordoned) mark(node, "cordoned", "cordoned");
    }
    this.pods = this.nodes.flatMap((node) => node.pods);
    this.anyNew = this.pods.some((pod) => pod.isNew);
    this.labelled = this.nodes.length <= LABELLED_UP_TO;
  }

  // All that can be sought.
  names() {
    const ofNodes = this.nodes.flatMap((node) => [node.name, ...node.taints]);
    return ofNodes.concat(this.workloads, this.pending, this.labels, [...this.marks.keys()], this.pods.map((pod) => pod.name));
  }

  draw() {
    this.root.classList.add(this.labelled ? "labelled" : this.nodes.length <= ROOMY_UP_TO ? "roomy" : "dense");
    this.matches = element("p", { className: "matches" });
    this.root.append(this.legend(), this.controls(), this.matches, this.bays());
  }

  legend() {
    const key = (name, style, colour, isSought) => {
      const toggle = () => find(this.search.value === name ? "" : name);
      const made = isSought ? button(`key ${style}`, toggle, name) : element("span", { className: "key" }, name);
      if (colour) made.style.setProperty("--series", colour);
      return made;
    };
    const used = new Set(this.pods.map((pod) => this.colourOf(pod)));
    const greys = this.anyNew
      ? [["others just placed", "var(--faint)"], ["already running", "var(--settled)"]]
      : [["others", "var(--settled)"]];
    const keys = (entries, isSought) =>
      entries.filter(([, colour]) => used.has(colour)).map(([name, colour]) => key(name, "", colour, isSought));
    const marks = [...this.marks].filter(([text]) => this.keyed.has(text)).map(([text, style]) => key(text, style, "", true));
    return element("p", { className: "legend" }, keys([...palette], true), keys(greys, false), marks);
  }

  controls() {
    const fill = () => {
      const name = this.measure.value;
      for (const plan of plans) if (plan.resources.includes(name)) plan.measure.value = name;
      find(this.search.value);
    };
    this.measure = element("select", { onchange: fill }, this.resources.map((name) => element("option", {}, name)));
    this.search = element("input", {
      type: "search",
      placeholder: "a node, label, taint, workload or pod",
      oninput: () => {
        clearTimeout(typing);
        typing = setTimeout(() => find(this.search.value), 120);
      },
      onkeydown: (event) => {
        if (event.key !== "Enter") return;
        event.preventDefault();
        find(this.search.value);
        this.matches.querySelector("button")?.click();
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
    this.cells = [];
    const zones = grouped(this.nodes, (node) => node.zone).map(([zone]) => zone);
    const pools = grouped(this.nodes, (node) => node.pool).map(([pool, nodes]) => {
      const cells = grouped(nodes, (node) => node.zone).map(([zone, members]) => {
        const caption = element("span", { className: "faint" });
        const tiles = element("div", { className: "tiles" }, members.map((node) => this.tile(node)));
        this.cells.push({ caption, tiles, members });
        const cell = element("div", { className: "cell" }, element("b", {}, zone || "no zone"), caption, tiles);
        if (zones.length <= 4) cell.style.setProperty("--column", zones.indexOf(zone) + 1);
        return cell;
      });
      const row = element("div", { className: "zones" }, cells);
      row.style.setProperty("--columns", Math.min(zones.length, 4));
      return element("div", { className: "pool" }, element("h3", {}, pool || "no pool"), row);
    });
    return element("div", { onkeydown: (event) => this.move(event) }, pools);
  }

  tile(node) {
    const notes = node.marks.filter((mark) => mark.style.startsWith("noted")).map((mark) => mark.text);
    const label = element("span", {}, node.name, notes.length ? [" ", element("b", {}, notes.join(", "))] : []);
    node.fill = element("i");
    node.tile = button(
      `node ${node.marks.map((mark) => mark.style).join(" ")}`,
      () => panel.open(this, node, node.tile),
      this.labelled ? label : [],
      node.fill,
    );
    node.tile.tabIndex = -1;
    return node.tile;
  }

  // The tiles are one stop for Tab. The arrow keys move among them, or among the matches.
  move(event) {
    const tiles = this.found.map((node) => node.tile);
    const columns = getComputedStyle(event.target.parentNode).gridTemplateColumns.split(" ").length;
    const row = tiles.length < this.nodes.length ? 1 : Math.min(columns, event.target.parentNode.children.length);
    const steps = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: row, ArrowUp: -row, End: Infinity, Home: -Infinity };
    if (!(event.key in steps) || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.stopAt(tiles[Math.max(0, Math.min(tiles.indexOf(event.target) + steps[event.key], tiles.length - 1))]);
    this.stop?.focus();
  }

  stopAt(tile) {
    if (this.stop) this.stop.tabIndex = -1;
    this.stop = tile;
    if (tile) tile.tabIndex = 0;
  }

  goTo(name) {
    find(name);
    this.search.focus();
    this.root.scrollIntoView();
  }

  colourOf(pod) {
    if (this.anyNew && !pod.isNew) return "var(--settled)";
    return palette.get(pod.workload) ?? (this.anyNew ? "var(--faint)" : "var(--settled)");
  }

  // `sought` is the set of names that were found, if there is a query.
  paint(sought, how) {
    const index = this.measure.selectedIndex;
    const resource = this.resources[index];
    const isSought = (pod) => sought.has(pod.workload) || sought.has(pod.name);
    const emphasis = (pod) => (isSought(pod) ? (palette.get(pod.workload) ?? "var(--ink)") : "var(--rule)");
    for (const node of this.nodes) {
      const marks = node.marks.map((mark) => mark.text);
      const own = [node.name, ...marks, ...node.taints, ...node.labels.map((label) => this.labels[label])];
      node.podsFound = sought ? sum(node.pods, isSought) : 0;
      node.isFound = !sought || node.podsFound > 0 || own.some((name) => sought.has(name));
      node.tile.classList.toggle("dimmed", !node.isFound);
      node.tile.classList.toggle("match", Boolean(sought) && node.isFound);
      const facts = [counted(node.pods.length, "pod"), `${this.use(node, index)} ${resource}`, ...marks];
      node.tile.title = `${node.name}: ${facts.join(", ")}`;
      node.fill.style.backgroundImage = this.stripes(node, index, node.podsFound ? emphasis : (pod) => this.colourOf(pod));
    }
    for (const { caption, tiles, members } of this.cells) {
      const [used, size] = ["requested", "allocatable"].map((field) => sum(members, (node) => node[field][index]));
      caption.textContent = ` ${counted(members.length, "node")}, ${resource} ${percent(used, size)}`;
      if (this.labelled || this.sortedBy === index) continue;
      members.sort((a, b) => this.rank(a, index) - this.rank(b, index) || byName(a.name, b.name));
      for (const node of members) tiles.append(node.tile);
    }
    this.sortedBy = index;
    this.found = this.cells.flatMap((cell) => cell.members).filter((node) => node.isFound);
    this.stopAt(this.found[0]?.tile);
    for (const key of this.root.querySelectorAll(".legend button")) {
      key.setAttribute("aria-pressed", key.textContent === this.search.value);
    }
    const [all, pods] = [counted(this.nodes.length, "node"), sum(this.found, (node) => node.podsFound)];
    this.status.value = sought
      ? `${pods ? `${counted(pods, "pod")} on ` : ""}${this.found.length.toLocaleString("en")} of ${all}, ${how}`
      : `${all}; click one for its pods, or use the arrow keys and Enter`;
    this.list(sought ? this.nodes.filter((node) => node.isFound) : [], MATCHES_LISTED);
  }

  list(nodes, limit) {
    const entry = (node) => {
      const pods = node.podsFound ? element("small", { className: "faint" }, ` ${counted(node.podsFound, "pod")}`) : [];
      return button("link", (event) => panel.open(this, node, event.currentTarget), node.name, pods);
    };
    const listAll = () => {
      this.list(nodes, Infinity);
      this.matches.children[limit].focus();
    };
    const more = nodes.length > limit ? [button("link", listAll, `and ${(nodes.length - limit).toLocaleString("en")} more`)] : [];
    this.matches.replaceChildren(...nodes.slice(0, limit).map(entry), ...more);
  }

  // Without names, nodes read best as a slope: the fullest first, and the marked ones apart.
  rank(node, index) {
    return 2 * node.marks.length - Math.min(node.requested[index] / (node.allocatable[index] || 1), 1);
  }

  // One gradient a node, with a hard stop for each pod, keeps 150,000 pods out of the DOM.
  stripes(node, index, colourOf) {
    const scale = 100 / Math.max(node.allocatable[index], node.requested[index], 1);
    const runs = [];
    let end = 0;
    for (const pod of node.pods) {
      if (!pod.size[index]) continue;
      const colour = colourOf(pod);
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
}

// The colours go to the workloads whose new pods take the most of the cluster, and then to the largest.
function choosePalette() {
  const taken = new Map();
  for (const plan of plans) {
    const totals = plan.resources.map((_, index) => sum(plan.nodes, (node) => node.allocatable[index]) || Infinity);
    for (const pod of plan.pods) {
      if (!taken.has(pod.workload)) taken.set(pod.workload, [0, 0]);
      taken.get(pod.workload)[pod.isNew] += Math.max(...pod.size.map((size, index) => size / totals[index]));
    }
  }
  const largest = [...taken].sort(([, a], [, b]) => b[1] - a[1] || b[0] - a[0]).slice(0, COLOURS);
  return new Map(largest.map(([workload], place) => [workload, `var(--colour-${place})`]));
}

// The strictest reading that finds anything wins, so that `deploy/web` leaves out `deploy/web-api`.
function lookUp(query) {
  names ??= [...new Set(plans.flatMap((plan) => plan.names()))].map((name) => [name, name.toLowerCase()]);
  const [afterSlash, afterEquals, part] = [`/${query}`, `=${query}`, query.replace(/^\*|\*$/g, "")];
  const readings = [
    [(name) => name === query, "by the whole name"],
    [(name) => name.endsWith(afterSlash) || name.endsWith(afterEquals), "by the whole name"],
    [(name) => name.includes(part), "by part of a name"],
  ];
  for (const [fits, how] of readings) {
    const found = names.filter(([, lowered]) => fits(lowered));
    if (found.length) return [new Set(found.map(([name]) => name)), how];
  }
  return [new Set(), "as no name holds this"];
}

function find(text) {
  clearTimeout(typing);
  const query = text.trim().toLowerCase();
  const result = query ? lookUp(query) : [];
  for (const plan of plans) {
    if (plan.search.value !== text) plan.search.value = text;
    plan.paint(...result);
  }
}

// In the report's tables, a workload or a node leads to the first plan that has it.
function linkNames() {
  const homes = new Map();
  for (const plan of plans) {
    for (const name of [...plan.workloads, ...plan.named.keys()]) if (!homes.has(name)) homes.set(name, plan);
  }
  for (const cell of document.querySelectorAll(".scroll td:not(.number)")) {
    const name = cell.textContent;
    if (homes.has(name)) cell.append(button("link", () => homes.get(name).goTo(name), [...cell.childNodes]));
  }
}

let names, typing;
const plans = [...document.querySelectorAll(".plan")].map((root) => new Plan(root));
const palette = choosePalette();
const panel = new Panel();
for (const plan of plans) plan.draw();
find("");
linkNames();
