"use strict";
// What the other scripts share. Names only ever become text nodes.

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

function button(className, onclick, ...children) {
  return element("button", { className, onclick }, ...children);
}
