// How settings, numbers, ids, values and payloads are shown.

import { el } from "./dom.js";
import { stringify } from "./json.js";

export const nameOf = (choice) => choice?.type ?? choice;
export const count = (n) => n.toLocaleString("en");
export const items = (n) => `${count(n)} item${n === 1 ? "" : "s"}`;
export const percent = (share) => (share == null ? "–" : `${Math.floor(1000 * share + 1e-6) / 10}%`);
export const rounded = (x) => x.toLocaleString("en", { maximumSignificantDigits: Math.abs(x) < 1e4 ? 4 : 7 });
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, n)) / 3));
  return `${Number((n / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function distanceName(info) {
  const metric = nameOf(info.metric) + (info.dim ? `, dim ${info.dim}` : "");
  return info.set_distance ? `${nameOf(info.set_distance)} over ${metric}` : metric;
}

export function distance(info, d) {
  if (nameOf(info.metric) !== "haversine") return rounded(d);
  return d < 1000 ? `${rounded(d)} m` : `${rounded(d / 1000)} km`;
}

export const indexState = (info) =>
  info.active_index + (info.pending ? `, ${count(info.pending)} pending` : info.building ? ", building" : "");

/** Quoted where it could be taken for an integer, since 7 and "7" are different ids. */
export const idText = (id) => (typeof id === "string" && /^(-?\d*|".*)$/s.test(id) ? stringify(id) : String(id));

export function valueText(value) {
  if (!Array.isArray(value)) return clipped(String(value), 80);
  if (Array.isArray(value[0])) return `${count(value.length)} points`;
  const part = (x) => (typeof x === "number" && !Number.isInteger(x) ? Number(x.toPrecision(value.length > 4 ? 3 : 7)) : x);
  return clipped(value.slice(0, 4).map(part).join(", "), 80) + (value.length > 4 ? `, … (${count(value.length)})` : "");
}

export const cellText = (value) => (typeof value === "string" ? value : stringify(value));

/** The first fields in short; all of it on opening, if there is more. */
export function payload(fields) {
  const entries = Object.entries(fields ?? {}).map(([name, value]) => [name, cellText(value)]);
  const brief = entries
    .slice(0, 5)
    .map(([name, text]) => el("span", { class: "field" }, el("span", { class: "soft" }, clipped(name, 40)), clipped(text, 100)));
  if (entries.length <= 5 && entries.every(([name, text]) => name.length <= 40 && text.length <= 100)) {
    return el("span", { class: "payload" }, brief);
  }
  return el("details", { class: "payload" }, el("summary", {}, brief), el("pre", {}, stringify(fields, 2)));
}
