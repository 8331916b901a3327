// The panel with a 2-d map of a sample, on which the hits are marked.

import { alertLine, el, latest, put, svg } from "./dom.js";
import { cellText, clipped, count, idText, items, payload, valueText } from "./format.js";
import { stringify } from "./json.js";
import { ARROWS, frame } from "./plane.js";
import { sampleOf } from "./sample.js";

const [WIDTH, HEIGHT, MARGIN] = [560, 480, 22];
const COLORS = 9;

/** The payload fields whose values repeat, each with its commonest values; the most telling first. */
function categories(sample) {
  const fields = new Map();
  for (const [name, value] of sample.flatMap((item) => Object.entries(item.payload ?? {}))) {
    if (typeof value === "object") continue;
    if (!fields.has(name)) fields.set(name, new Map());
    fields.get(name).set(cellText(value), (fields.get(name).get(cellText(value)) ?? 0) + 1);
  }
  const commonest = (counts) => [...counts].sort((a, b) => b[1] - a[1]).slice(0, COLORS).map(([text]) => text).sort();
  return [...fields]
    .filter(([, counts]) => counts.size > 1 && counts.size <= Math.min(30, sample.length / 2))
    .sort((a, b) => a[1].size - b[1].size)
    .map(([name, counts]) => ({ name, values: commonest(counts), more: counts.size > COLORS }));
}

/** The nearest of the dots that lie in a direction. */
function toward(dots, from, [dx, dy]) {
  const cost = ({ xy }) => {
    const [x, y] = [xy[0] - from.xy[0], xy[1] - from.xy[1]];
    return x * dx + y * dy > 0 ? x * dx + y * dy + 2 * Math.abs(x * dy - y * dx) : Infinity;
  };
  return dots.reduce((best, dot) => (cost(dot) < cost(best) ? dot : best), from);
}

export function mapPanel(context) {
  const alert = alertLine();
  const run = latest(alert);
  const about = el("p", { class: "soft" }, "Laying out a sample…");
  const caption = el("p", { class: "caption", role: "status" });
  const legend = el("div", { class: "row legend" });
  const colorBy = el("select", { onchange: () => draw() });
  const chooser = el("label", { class: "inline", hidden: true }, "Color by", colorBy);
  let [sample, fields, hits, origin, dots, current] = [[], [], [], null, [], null];

  function point(dot) {
    current?.node.classList.remove("current");
    (current = dot).node.classList.add("current");
    const { id, value } = dot.item;
    put(caption, el("span", { class: "field mono" }, idText(id)), typeof value === "string" && el("span", { class: "field" }, valueText(value)), payload(dot.item.payload));
  }

  function onkeydown(event) {
    if (event.key in ARROWS && dots.length) point(current ? toward(dots, current, ARROWS[event.key]) : dots.at(-1));
    else if (event.key === "Enter" && current) context.emit("similar", current.item.id);
    else return;
    event.preventDefault();
  }

  const label = "Map. Arrow keys move between items, Enter finds more like one.";
  const plot = svg("svg", { class: "plot map", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, tabindex: 0, role: "application", "aria-label": label, onkeydown });

  function draw() {
    const field = fields[colorBy.selectedIndex];
    const marked = new Set(hits.map((hit) => stringify(hit.id)));
    const all = [...sample.filter((item) => !marked.has(stringify(item.id))), ...hits.toReversed()];
    const { place } = frame([...all.map((item) => item.at), ...(origin ? [origin] : [])], WIDTH, HEIGHT, MARGIN);
    current = null;
    dots = all.map((item) => {
      const hit = marked.has(stringify(item.id));
      const value = field && Object.hasOwn(item.payload ?? {}, field.name) ? cellText(item.payload[field.name]) : null;
      const dot = { item, xy: place(item.at) };
      dot.node = svg("circle", {
        class: `dot c${field ? field.values.indexOf(value) : 0}${hit ? " hit" : ""}`,
        cx: dot.xy[0],
        cy: dot.xy[1],
        r: hit ? 5.5 : 3.6,
        onpointerenter: () => point(dot),
        onclick: () => context.emit("similar", item.id),
      });
      return dot;
    });
    const from = origin && place(origin);
    const spokes = from && hits.map((hit) => svg("path", { class: "spoke", d: `M${from}L${place(hit.at)}` }));
    put(plot, dots.map((dot) => dot.node), spokes, from && svg("circle", { class: "origin", cx: from[0], cy: from[1], r: 8 }));
    put(
      legend,
      field?.values.map((text, at) => el("span", { class: `c${at}` }, clipped(text, 30))),
      field?.more && el("span", {}, "others"),
      from && el("span", { class: "from" }, "query"),
      hits.length > 0 && el("span", { class: "hit" }, "hits"),
    );
  }

  const loaded = sampleOf(context).then((map) => {
    plot.toggleAttribute("hidden", !map);
    if (!map) return void put(about, "There are no items to show.");
    [sample, fields] = [map.items, categories(map.items)];
    put(colorBy, [...fields.map((field) => clipped(field.name, 30)), "nothing"].map((name) => el("option", {}, name)));
    chooser.hidden = !fields.length;
    const whole = map.among ? `the first ${items(map.among)}` : items(Math.max(context.info.count, sample.length));
    put(about, `${count(sample.length)} of ${whole}, ${map.how}.`);
    draw();
    return map;
  });
  run(() => loaded.then(() => () => {}));
  context.on("hits", (search) =>
    run(async () => {
      const located = await (await loaded)?.locate(search.hits, search.query);
      return () => {
        if (located) [hits, origin] = located;
        draw();
      };
    }),
  );

  const title = el("div", { class: "row" }, el("h2", { class: "grow" }, "Map"), chooser);
  return el("section", { class: "card half", "aria-label": "Map" }, title, about, alert, plot, legend, caption);
}
