// Building the page. Strings only ever become text nodes.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return put(node, ...children);
}

/** Replaces a node's children. Lists are flattened; false and null are left out. */
export function put(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return node;
}

export const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (label, onclick, attributes = {}) =>
  el("button", { type: "button", onclick, ...attributes }, label);

export function form(submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return el("form", { class: "stack", onsubmit }, children);
}

/** Each column is {title, cell(row, position), number?, unseen?}. */
export function table(columns, rows) {
  const kind = (column) => ({ class: column.number && "number" });
  const title = (column) => el("span", { class: column.unseen && "unseen" }, column.title);
  const head = columns.map((column) => el("th", { scope: "col", ...kind(column) }, title(column)));
  const body = rows.map((row, at) => el("tr", {}, columns.map((c) => el("td", kind(c), c.cell(row, at)))));
  return el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body));
}

/**
 * Returns `run(work)` for one part of the page. `work` resolves to a function that shows its result, which
 * is called unless newer work has begun. A failure is written into `alert`.
 */
export function latest(alert) {
  let newest = 0;
  return async (work) => {
    const mine = ++newest;
    try {
      const show = await work();
      if (mine !== newest) return;
      alert.textContent = "";
      show();
    } catch (error) {
      if (mine === newest) alert.textContent = error.message;
    }
  };
}

export const alertLine = () => el("p", { class: "error", role: "alert" });
