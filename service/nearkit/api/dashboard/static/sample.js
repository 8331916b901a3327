// A sample of a collection, with a position in the plane for each item.

import { nameOf } from "./format.js";
import { stringify } from "./json.js";
import { isPlanar, upright } from "./plane.js";
import { fitProjection } from "./projection.js";

const SCANNED = 10_000;

function chosenFrom(list, most) {
  let state = 1; // seeded, so that the map is the same on each visit
  const random = () => (state = (state * 48271) % 2147483647);
  return list.map((item) => [random(), item]).sort((a, b) => a[0] - b[0]).slice(0, most).map(([, item]) => item);
}

/** Ids come only in order. Past the first page they are guessed, which works for row numbers. */
async function sampleIds({ info, post }, most) {
  const page = await post("scroll", { limit: SCANNED, include: [] });
  const ids = page.items.map((item) => item.id);
  const span = typeof ids[0] === "number" && typeof ids.at(-1) === "number" ? ids.at(-1) - ids[0] + 1 : Infinity;
  if (!page.cursor || span > 4 * SCANNED) return { ids: chosenFrom(ids, most), among: page.cursor ? SCANNED : null };
  const whole = (span * Math.max(info.count, SCANNED)) / SCANNED;
  const guesses = Array.from({ length: 4 * most }, (_, at) => ids[0] + Math.floor(((at * 0.6180339887) % 1) * whole));
  const found = await post("get", { ids: [...new Set(guesses)], include: [] });
  return { ids: chosenFrom(found.items.map((item) => item.id), most), among: null };
}

async function byCoordinates({ info, post }, ids) {
  const { items } = await post("get", { ids });
  const middle = items.reduce((sum, item) => sum + item.value[0], 0) / items.length;
  const shrink = nameOf(info.metric) === "haversine" ? Math.max(0.2, Math.cos((middle * Math.PI) / 180)) : 1;
  const position = (value) => upright(info, value).map((x, axis) => (axis ? x : x * shrink));
  const placed = (some) => some.map((item) => ({ ...item, at: position(item.value) }));
  return { items: placed(items), how: "at their own coordinates", locate: async (hits, query) => [placed(hits), position(query)] };
}

async function byDistances({ info, post }, ids) {
  const [{ items }, { items: landmarks }] = await Promise.all([
    post("get", { ids, include: ["payload"] }),
    post("get", { ids: ids.slice(0, info.set_distance ? 12 : 24), include: ["value"], packed: true }),
  ]);
  // 1 − cos and −⟨x, y⟩ are squared distances already, but for terms that centering removes.
  const power = ["cosine", "dot"].includes(nameOf(info.metric)) ? 1 : 2;

  async function measure(queries, targets) {
    const filter = { $id: { $in: targets.map((item) => item.id) } };
    const { results } = await post("search/batch", { queries, filter, k: Math.max(1, targets.length), exact: true, include: [] });
    const tables = results.map(({ hits }) => new Map(hits.map((hit) => [stringify(hit.id), hit.distance ** power])));
    return targets.map((item) => tables.map((table) => table.get(stringify(item.id))));
  }

  async function withRows(some) {
    const rows = await measure(landmarks.map((item) => item.value), some);
    return some.map((item, at) => ({ ...item, row: rows[at] })).filter(({ row }) => !row.includes(undefined));
  }

  const sample = await withRows(items);
  const project = fitProjection(sample.map((item) => item.row));
  const placed = (some) => some.map((item) => ({ ...item, at: project(item.row) }));

  async function locate(hits, query) {
    const [found, own] = await Promise.all([withRows(hits), measure([query], landmarks)]);
    // Under a one-way distance, those from the query say nothing of those to it.
    const oneWay = ["directed_hausdorff", "maxsim"].includes(nameOf(info.set_distance));
    return [placed(found), oneWay || own.flat().includes(undefined) ? null : project(own.flat())];
  }
  return { items: placed(sample), how: "laid out by their distances", locate };
}

/** {items, among, how, locate(hits, query)}; null for an empty collection. */
export async function sampleOf(context) {
  const { info } = context;
  const { ids, among } = await sampleIds(context, info.set_distance && info.dim > 4 ? 200 : 800);
  if (!ids.length) return null;
  const literal = isPlanar(info) && !info.set_distance && !info.transform && !["cosine", "dot"].includes(nameOf(info.metric));
  return { among, ...(await (literal ? byCoordinates : byDistances)(context, ids)) };
}
