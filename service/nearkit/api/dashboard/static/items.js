// The columns that the tables of hits and of items share.

import { button, el } from "./dom.js";
import { clipped, idText, payload, valueText } from "./format.js";
import { holdsShapes, thumbnail } from "./plane.js";

/** Sets of long vectors run to megabytes, and a table has no use for them. */
export const included = (info) => (info.set_distance && info.dim > 4 ? ["payload"] : ["payload", "value"]);

export function itemColumns({ info, emit }, rows) {
  const value = ({ value }) =>
    holdsShapes(info) ? thumbnail(info, value) : el("span", { class: "mono value" }, valueText(value));
  const similar = ({ id }) =>
    button("More like this", () => emit("similar", id), { class: "quiet", "aria-label": `More like ${clipped(idText(id), 60)}` });
  return [
    { title: "Id", cell: ({ id }) => el("span", { class: "mono id" }, idText(id)) },
    rows.some((row) => "value" in row) && { title: "Value", cell: value },
    rows.some((row) => Object.keys(row.payload ?? {}).length) && { title: "Payload", cell: (row) => payload(row.payload) },
    { title: "Search", unseen: true, number: true, cell: similar },
  ].filter(Boolean);
}

export const filterField = () => el("input", { class: "mono", placeholder: '{"year": {"$gte": 2020}}', spellcheck: "false" });
