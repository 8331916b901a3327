// For sets of 2-d points: draw one, and see the hits laid over it.

import { button, el, put, svg } from "./dom.js";
import { distance } from "./format.js";
import { stringify } from "./json.js";
import { ARROWS, clamped, holdsCurves, onEarth, pointerAt, shape, track, viewOf } from "./plane.js";
import { MARGIN, queryOf, readRegion, SIZE } from "./strokes.js";

const PEN_STEP = 16;
const SHAPES_SHOWN = 4;
const LEGEND = [["ink", "your shape"], ["match", "the chosen hit"], ["runner", "other near shapes"]];

const onPad = (point) => point.map((x) => clamped(x, 0, SIZE));

/** `onDrawn(points)` is called after each change to the drawing, with null if nothing is left of it. */
export function drawingPad(context, onDrawn) {
  const { info } = context;
  const [shapes, ink, witness] = [svg("g"), svg("g"), svg("g", { class: "witness" })];
  const pen = svg("circle", { class: "pen", r: 6, cx: SIZE / 2, cy: SIZE / 2 });
  const fit = el("input", { type: "checkbox", onchange: onFitChosen });
  const decider = el("span", { class: "from", hidden: true });
  const alert = el("p", { class: "error" });
  let strokes = [];
  let stroke = null; // the one being drawn
  let drawn = null; // the query made of the strokes
  let penAt = [SIZE / 2, SIZE / 2];
  let region = null;
  let fitIsChosen = false;

  function onFitChosen() {
    fitIsChosen = true;
    if (strokes.length) finish();
  }

  /** Resolves to null if the server fails, and the next stroke tries again. */
  async function loadRegion() {
    try {
      const found = await readRegion(context);
      if (!fitIsChosen) fit.checked = found.shareOnePlace;
      put(alert);
      return found;
    } catch (error) {
      put(alert, error.message);
      return (region = null);
    }
  }

  async function finish() {
    const found = strokes.length > 0 && (await (region ??= loadRegion()));
    drawn = found && strokes.length ? queryOf(holdsCurves(info) ? [strokes.flat()] : strokes, found, fit.checked) : null;
    onDrawn(drawn?.points ?? null);
  }

  function sketch() {
    const line = (points) => svg("path", { class: "points ink", d: `M${points.join("L")}h0` });
    const hint = svg("text", { class: "hint", x: SIZE / 2, y: SIZE / 2 }, `Draw a ${holdsCurves(info) ? "track" : "shape"} here`);
    put(ink, !strokes.length ? hint : holdsCurves(info) ? track(strokes.flat(), "ink") : strokes.map(line));
  }

  function hideHits() {
    put(shapes);
    put(witness);
    decider.hidden = true;
    sketch();
  }

  function extend(point) {
    if (!stroke) strokes.push((stroke = []));
    stroke.push(point);
    hideHits();
  }

  function lift() {
    if (!stroke) return;
    stroke = null;
    finish();
  }

  function keep(some) {
    [strokes, stroke] = [some, null];
    hideHits();
    finish();
  }

  function onkeydown(event) {
    if (event.key in ARROWS) {
      penAt = onPad(penAt.map((at, axis) => at + PEN_STEP * ARROWS[event.key][axis]));
      pen.setAttribute("cx", penAt[0]);
      pen.setAttribute("cy", penAt[1]);
    } else if (event.key === " ") extend(penAt);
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
      "aria-label": "Drawing pad. Arrow keys move the pen, Space adds a corner, Enter ends the stroke and searches.",
      onkeydown,
      // Only the first finger on the pad draws.
      onpointerdown(event) {
        if (event.button || !event.isPrimary) return;
        canvas.setPointerCapture(event.pointerId);
        stroke = null;
        extend(onPad(pointerAt(canvas, event)));
      },
      onpointermove(event) {
        if (stroke && event.isPrimary && canvas.hasPointerCapture(event.pointerId)) extend(onPad(pointerAt(canvas, event)));
      },
      onpointerup: (event) => event.isPrimary && lift(),
      onpointercancel: (event) => event.isPrimary && lift(),
      // Otherwise Chromium takes a quick stroke for the start of a scroll, in spite of `touch-action: none`, and
      // ignores the next tap as one that stops that scroll.
      ontouchmove: (event) => event.preventDefault(),
    },
    shapes,
    ink,
    witness,
    pen,
  );

  /** Hits are moved to a drawing, which stays as it was drawn. Any other query takes the drawing's place. */
  function show(query, hits, chosen) {
    if (stroke) return; // the user has begun another
    const hit = hits[chosen];
    const others = hits.slice(0, SHAPES_SHOWN).filter((other) => other !== hit).map((other) => other.value.parsed);
    const [asked, found] = [query.parsed, hit?.value.parsed ?? []];
    if (drawn && stringify(drawn.points) !== query.text) drawn = null;
    const { place } = drawn ?? viewOf(onEarth(info), [asked, found, ...others].flat(), SIZE, SIZE, MARGIN);
    if (!drawn) {
      strokes = [];
      put(ink, shape(info, asked, place, "ink"));
    }
    put(shapes, others.map((points) => shape(info, points, place, "runner")), shape(info, found, place, "match"));
    const pair = hit?.witness && [place(asked[hit.witness[0]]), place(found[hit.witness[1]])];
    put(witness, pair && [svg("path", { d: `M${pair.join("L")}` }), pair.map(([cx, cy]) => svg("circle", { cx, cy, r: 6 }))]);
    decider.hidden = !pair;
    const own = hit?.distances?.[info.field ?? "query"] ?? hit?.distance; // a fused hit's own is not that of the shapes
    if (pair) put(decider, `the pair that decides: ${distance(info, own)}`);
  }

  region = loadRegion();
  context.on("changed", () => (region = null));
  sketch();
  const side = el(
    "div",
    { class: "stack" },
    el("div", { class: "row" }, button("Undo", () => keep(strokes.slice(0, -1))), button("Clear", () => keep([]))),
    el("label", { class: "inline" }, fit, "Fit to the stored shapes"),
    el("div", { class: "row legend" }, LEGEND.map(([kind, text]) => el("span", { class: kind }, text)), decider),
    el("p", { class: "soft" }, "Each stroke adds to the drawing."),
    el("p", { class: "soft by-keyboard" }, "By keyboard: arrows move, Space adds a corner, Enter searches."),
    alert,
  );
  return { element: el("div", { class: "drawing" }, canvas, side), show, hideHits };
}
