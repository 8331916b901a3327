// For sets of 2-d points: draw one, and see the hits laid over it.

import { button, el, put, svg } from "./dom.js";
import { distance } from "./format.js";
import { ARROWS, bounds, dots, frame, upright } from "./plane.js";

const SIZE = 320;
const MARGIN = 28;
const POINTS = 120;
const PEN_STEP = 16;

const gap = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

/** Points at even steps along the strokes, so that drawing slowly gives no part more weight. */
function evenly(strokes) {
  const segments = strokes.flatMap((stroke) => stroke.slice(1).map((end, at) => [stroke[at], end]));
  const step = segments.reduce((sum, [a, b]) => sum + gap(a, b), 0) / POINTS;
  const points = strokes.map((stroke) => stroke[0]);
  let ahead = step;
  for (const [a, b] of step ? segments : []) {
    const length = gap(a, b);
    for (; ahead <= length; ahead += step) points.push(a.map((x, axis) => x + ((b[axis] - x) * ahead) / length));
    ahead -= length;
  }
  return points;
}

export function drawingPad({ info, post }, onDrawn) {
  const turned = (points) => points.map((point) => upright(info, point));
  const picture = svg("g");
  const pen = svg("circle", { class: "pen", r: 6, cx: SIZE / 2, cy: SIZE / 2 });
  const fit = el("input", { type: "checkbox", onchange: () => finish() });
  const decider = el("span", { class: "from", hidden: true });
  let strokes = [];
  let stroke = null;
  let penAt = [SIZE / 2, SIZE / 2];

  // The pad covers the region that stored shapes lie in.
  const region = post("scroll", { limit: 30, include: ["value"] }).catch(() => ({ items: [] })).then(({ items }) => {
    const shapes = items.length ? items.map((item) => turned(item.value)) : [[[-1, -1], [1, 1]]];
    const boxes = shapes.map(bounds);
    const usual = { size: median(boxes.map((box) => box.size)), middle: [0, 1].map((axis) => median(boxes.map((box) => box.middle[axis]))) };
    fit.checked = usual.size > 0.6 * bounds(shapes.flat()).size; // they have been brought to one size and place
    return { usual, invert: frame(shapes.flat(), SIZE, SIZE, MARGIN).invert };
  });

  async function finish() {
    const { usual, invert } = await region;
    if (!strokes.length) return;
    let points = evenly(strokes).map(invert);
    const drawn = bounds(points);
    if (fit.checked && drawn.size) {
      points = points.map((point) => point.map((x, axis) => usual.middle[axis] + ((x - drawn.middle[axis]) * usual.size) / drawn.size));
    }
    const digits = Math.min(15, Math.max(0, 4 - Math.floor(Math.log10(usual.size || 1))));
    onDrawn(turned(points).map((point) => point.map((x) => Number(x.toFixed(digits)))));
  }

  function sketch() {
    const line = (points) => svg("path", { class: "points ink", d: `M${points.join("L")}h0` });
    put(picture, strokes.length ? strokes.map(line) : svg("text", { class: "hint", x: SIZE / 2, y: SIZE / 2 }, "Draw a shape here"));
    decider.hidden = true;
  }

  function extend(point, adding) {
    if (!stroke) strokes = [...(adding ? strokes : []), (stroke = [])];
    stroke.push(point);
    sketch();
  }

  function lift() {
    if (!stroke) return;
    stroke = null;
    finish();
  }

  function pointed(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(canvas.getScreenCTM().inverse());
    return [x, y].map((at) => Math.min(SIZE, Math.max(0, at)));
  }

  function onkeydown(event) {
    if (event.key in ARROWS) {
      penAt = penAt.map((at, axis) => Math.min(SIZE, Math.max(0, at + PEN_STEP * ARROWS[event.key][axis])));
      pen.setAttribute("cx", penAt[0]);
      pen.setAttribute("cy", penAt[1]);
    } else if (event.key === " ") extend(penAt, event.shiftKey);
    else if (event.key === "Enter") lift();
    else return;
    event.preventDefault();
  }

  const canvas = svg(
    "svg",
    {
      class: "plot pad",
      viewBox: `0 0 ${SIZE} ${SIZE}`,
      tabindex: 0,
      role: "application",
      "aria-label": "Drawing pad. Arrow keys move the pen, Space adds a corner, Enter searches.",
      onkeydown,
      onpointerdown(event) {
        if (event.button) return;
        canvas.setPointerCapture(event.pointerId);
        stroke = null;
        extend(pointed(event), event.shiftKey);
      },
      onpointermove: (event) => stroke && canvas.hasPointerCapture(event.pointerId) && extend(pointed(event)),
      onpointerup: lift,
      onpointercancel: lift,
    },
    picture,
    pen,
  );

  function show(query, hits, chosen) {
    if (stroke) return; // the user has begun another
    const hit = hits[chosen];
    const others = hits.slice(0, 4).filter((other) => other !== hit).map((other) => turned(other.value));
    const [asked, found] = [turned(query), turned(hit?.value ?? [])];
    const { place } = frame([asked, found, ...others].flat(), SIZE, SIZE, MARGIN);
    const pair = hit?.witness && [place(asked[hit.witness[0]]), place(found[hit.witness[1]])];
    const ends = pair?.map(([cx, cy]) => svg("circle", { cx, cy, r: 6 }));
    put(
      picture,
      others.map((points) => dots(points, place, "runner")),
      dots(found, place, "match"),
      dots(asked, place, "ink"),
      pair && svg("g", { class: "witness" }, svg("path", { d: `M${pair.join("L")}` }), ends),
    );
    decider.hidden = !pair;
    if (pair) put(decider, `the pair that decides: ${distance(info, hit.distance)}`);
  }

  function clear() {
    [strokes, stroke] = [[], null];
    sketch();
  }

  sketch();
  const legend = [["ink", "your shape"], ["match", "the chosen hit"], ["runner", "other near shapes"]];
  const side = el(
    "div",
    { class: "stack" },
    el("div", { class: "row legend" }, legend.map(([kind, text]) => el("span", { class: kind }, text)), decider),
    el("p", { class: "soft" }, "Hold Shift to add a stroke. By keyboard: arrows move, Space adds a corner, Enter searches."),
    el("label", { class: "inline" }, fit, "Fit to the stored shapes"),
    el("div", { class: "row" }, button("Clear", clear)),
  );
  return { element: el("div", { class: "drawing" }, canvas, side), show };
}
