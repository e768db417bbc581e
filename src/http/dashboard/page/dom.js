// Builds and updates the page. A string only ever becomes a text node, so nothing that the server sends is markup.

/** @typedef {Node | string | false | null} Child */

/**
 * @param {string} selector
 * @returns {HTMLElement}
 */
export function find(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * @param {string} name a tag and its classes, as in `span.badge.bad`
 * @param {Child[]} children
 * @returns {HTMLElement}
 */
export function make(name, ...children) {
  const [tag, ...classes] = name.split(".").filter(Boolean);
  const element = document.createElement(tag);
  if (classes.length > 0) element.classList.add(...classes);
  element.append(...children.flatMap((child) => child || []));
  return element;
}

/**
 * Makes `parent` hold `children`. What hasn't changed is left alone, so a refresh keeps the reader's selection.
 * @param {Node} parent
 * @param {Node[]} children
 */
export function update(parent, ...children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(child);
    else if (old.cloneNode().isEqualNode(child.cloneNode())) update(old, ...child.childNodes);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {string} name its cells' classes, joined by dots
 * @property {(item: T) => Child[]} cell
 */

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} items
 * @returns {HTMLElement}
 */
export function table(columns, items) {
  /** @type {(item: T, column: Column<T>) => HTMLElement} */
  const cell = (item, column) => {
    const element = make(`td.${column.name}`, ...column.cell(item));
    // A narrow screen has no row of titles, and shows each beside its cell.
    element.dataset.title = column.title;
    return element;
  };
  const titles = columns.map((column) => make(`th.${column.name}`, column.title));
  const rows = items.map((item) => make("tr", ...columns.map((column) => cell(item, column))));
  return make("table", make("thead", make("tr", ...titles)), make("tbody", ...rows));
}

/**
 * @param {string} label
 * @param {number} part from 0 to 1
 * @returns {HTMLElement}
 */
export function bar(label, part) {
  return Object.assign(make("progress"), { value: part, ariaLabel: label });
}

/**
 * A small plot, from zero to the highest value.
 * @param {number[]} values
 * @returns {SVGElement}
 */
export function plot(values) {
  /** @type {(name: string, attributes: Record<string, string>) => SVGElement} */
  const shape = (name, attributes) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", name);
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    return element;
  };
  const [series, top] = [values.length > 1 ? values : [0, 0], Math.max(...values, 0) || 1];
  const points = series.map((value, index) => `${index / (series.length - 1)},${1 - value / top}`).join(" ");
  const picture = shape("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" });
  picture.append(shape("polygon", { points: `0,1 ${points} 1,1` }), shape("polyline", { points }));
  return picture;
}
