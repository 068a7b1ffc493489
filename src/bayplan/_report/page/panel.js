// The panel that describes one node. A page has one, however many plans it has.

class Panel {
  constructor() {
    this.root = element("dialog", { className: "detail", tabIndex: -1 });
    document.body.append(this.root);
    addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || !this.root.open) return;
      event.preventDefault(); // In the search field, Escape would clear the text too.
      this.close();
    });
  }

  open(plan, node, opener) {
    this.tile?.classList.remove("shown");
    [this.tile, this.opener] = [node.tile, opener];
    this.tile.classList.add("shown");
    const lines = (texts, className) => texts.map((text) => element("div", { className }, text));
    this.root.replaceChildren(
      button("close", () => this.close(), "Close"),
      element("h3", {}, node.name),
      ...lines(plans.length > 1 ? [plan.title] : [], "faint"),
      element("b", {}, node.marks.map((mark) => mark.text).join(", ")),
      ...lines(node.taints, "caution"),
      this.resources(plan, node),
      element("ul", {}, node.pods.map((pod) => this.pod(plan, pod))),
      ...lines(node.labels.map((label) => plan.labels[label]), "faint"),
    );
    this.root.setAttribute("aria-label", node.name);
    this.root.show();
    this.root.scrollTop = 0;
    this.root.focus();
  }

  close() {
    this.root.close();
    this.tile.classList.remove("shown");
    (this.opener.isConnected ? this.opener : this.tile).focus();
  }

  resources(plan, node) {
    const rows = plan.resources.flatMap((name, index) => {
      const [used, size] = [node.requested[index], node.allocatable[index]];
      const figures = [plan.use(node, index), percent(used, size)];
      const cells = figures.map((text) => element("td", { className: "number" }, text));
      return used || size ? element("tr", {}, element("th", {}, name), cells) : [];
    });
    return element("table", {}, rows);
  }

  // Requests go under the name, since a column for each resource would leave the name no room.
  pod(plan, pod) {
    const requests = plan.resources.flatMap((name, index) =>
      name !== "pods" && pod.size[index] ? `${spelt(name, pod.size[index])} ${name}` : [],
    );
    const name = element("div", { className: "key" }, pod.name);
    name.style.setProperty("--series", plan.colourOf(pod));
    const find = () => {
      this.close();
      plan.goTo(pod.workload);
    };
    const workload = pod.workload === pod.name ? [] : [", in ", button("link", find, pod.workload)];
    return element("li", {}, name, element("small", { className: "faint" }, requests.join(", ") || "no requests", workload));
  }
}
