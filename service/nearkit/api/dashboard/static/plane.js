// Drawing points of the plane.

import { svg } from "./dom.js";
import { nameOf } from "./format.js";

const onEarth = (info) => nameOf(info.metric) === "haversine";

export const isPlanar = (info) =>
  onEarth(info) || (info.dim === 2 && !["hamming", "tanimoto"].includes(nameOf(info.metric)));
export const holdsShapes = (info) => Boolean(info.set_distance) && isPlanar(info);

/** Between a stored point and [across, up], in either direction: a place's latitude comes first. */
export const upright = (info, [a, b]) => (onEarth(info) ? [b, a] : [a, b]);

export function bounds(points) {
  const low = [Infinity, Infinity];
  const high = [-Infinity, -Infinity];
  for (const point of points) {
    for (const axis of [0, 1]) {
      low[axis] = Math.min(low[axis], point[axis]);
      high[axis] = Math.max(high[axis], point[axis]);
    }
  }
  const span = [high[0] - low[0], high[1] - low[1]];
  return { span, size: Math.max(...span), middle: [low[0] + span[0] / 2, low[1] + span[1] / 2] };
}

/** The mapping that shows all the points in a picture, with one scale for both axes. */
export function frame(points, width, height, margin) {
  const { span, size, middle } = bounds(points);
  const scale = size ? Math.min((width - 2 * margin) / span[0], (height - 2 * margin) / span[1]) : 1;
  return {
    place: ([x, y]) => [width / 2 + scale * (x - middle[0]), height / 2 - scale * (y - middle[1])],
    invert: ([x, y]) => [middle[0] + (x - width / 2) / scale, middle[1] - (y - height / 2) / scale],
  };
}

/** As dots, since a set has no order. Of a large set, an even share. */
export function dots(points, place, kind, most = 2000) {
  const step = Math.ceil(points.length / most);
  const shown = points.filter((_, at) => at % step === 0).map(place);
  return svg("path", { class: `points ${kind}`, d: shown.map(([x, y]) => `M${x.toFixed(1)} ${y.toFixed(1)}h0`).join("") });
}

export function thumbnail(info, value) {
  const points = value.map((point) => upright(info, point));
  const picture = { class: "thumb", viewBox: "0 0 32 32", role: "img", "aria-label": `${value.length} points` };
  return svg("svg", picture, dots(points, frame(points, 32, 32, 2).place, "match", 200));
}

export const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
