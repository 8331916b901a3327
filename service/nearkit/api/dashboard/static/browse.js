// The panel that pages through items.

import { alertLine, button, el, form, latest, put, table } from "./dom.js";
import { count, items } from "./format.js";
import { filterField, included, itemColumns } from "./items.js";
import { typed } from "./json.js";

const PAGE = 15;

export function browsePanel(context) {
  const { info, post } = context;
  const input = filterField();
  const alert = alertLine();
  const run = latest(alert);
  const list = el("div", { class: "scroll" });
  const status = el("span", { class: "soft grow", role: "status" });
  let shown = { filter: undefined, cursors: [undefined], next: null, total: 0 };

  async function page(filter, cursors, known) {
    const [reply, total] = await Promise.all([
      post("scroll", { filter, cursor: cursors.at(-1), limit: PAGE, include: included(info) }),
      known ?? post("count", { filter }).then((counted) => counted.count),
    ]);
    return () => {
      shown = { filter, cursors, next: reply.cursor, total };
      const before = PAGE * (cursors.length - 1);
      const some = reply.items.length > 0;
      put(list, some && table(itemColumns(context, reply.items), reply.items));
      put(status, some ? `${count(before + 1)}–${count(before + reply.items.length)} of ${items(total)}` : "No items.");
      const focused = document.activeElement;
      previous.disabled = cursors.length === 1;
      next.disabled = !reply.cursor;
      if (focused.disabled) (focused === next ? previous : next).focus();
    };
  }

  const turn = (cursors) => run(() => page(shown.filter, cursors, shown.total));
  const previous = button("Previous", () => turn(shown.cursors.slice(0, -1)), { disabled: true });
  const next = button("Next", () => turn([...shown.cursors, shown.next]), { disabled: true });
  const apply = () => run(() => page(typed(input.value, "filter"), [undefined]));
  apply();

  return el(
    "section",
    { class: "card", "aria-label": "Browse" },
    el("h2", {}, "Browse"),
    form(apply, el("div", { class: "row fields" }, el("label", { class: "grow" }, "Filter", input), el("button", {}, "Apply"))),
    alert,
    list,
    el("div", { class: "row" }, status, previous, next),
  );
}
