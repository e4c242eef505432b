// Building pages. A string only ever becomes a text node, so nothing that a user or a model wrote can be markup.

const SVG_TAGS = new Set(["svg", "g", "line", "polyline", "circle", "text", "title"]);
const isShown = (child) => child !== null && child !== undefined && child !== false && child !== "";

/** An element, from "tag.class", optional attributes, and children. `on…` attributes are listeners. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => node.style.setProperty(...pair));
    else if (value === "" || isShown(value)) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(isShown));
  return node;
}

export const href = (page, ...ids) => ["#", page, ...ids.map(encodeURIComponent)].join("/");
export const link = (page, id, text = id) => h("a", { href: href(page, id) }, text);
export const badge = (word) => h(`span.badge.${word}`, word);
export const card = (title, ...children) => h("section.card", title && h("h2", title), children);
export const empty = (title, ...advice) => h("div.state", h("h2", title), h("p", advice));
export const loading = (text = "Loading") => h("div.state.loading", { role: "status" }, text);
export const problem = (error) => h("p.error.text", { role: "alert" }, error.message);
export const tile = (label, value, note) => h("div.card", h("span.dim", label), h("b", value ?? "–"), h("span.dim", note));

export function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => isShown(value));
  return h("dl", known.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

/** `columns` has a function for each heading. One whose heading starts with "#" holds numbers. */
export function table(rows, columns) {
  const entries = Object.entries(columns).map(([name, cell]) => [name.replace(/^#/, ""), name.startsWith("#") ? ".number" : "", cell]);
  const body = rows.map((row, index) => h("tr", entries.map(([, kind, cell]) => h(`td${kind}`, [cell(row, index) ?? "–"]))));
  return h("div.scroll", h("table", h("thead", h("tr", entries.map(([name, kind]) => h(`th${kind}`, name)))), h("tbody", body)));
}

/** A button that is disabled while its action runs, and shows the action's error in `outlet`. */
export function action(label, outlet, run, kind = "") {
  const onclick = async () => {
    button.disabled = true;
    fill(outlet);
    await run().catch((error) => fill(outlet, problem(error)));
    button.disabled = false;
  };
  const button = h(`button.${kind}`, { type: "button", onclick }, label);
  return button;
}
