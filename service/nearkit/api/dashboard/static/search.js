// The panel that searches by a value, by a drawing or from a stored item.

import { alertLine, button, el, form, latest, put, table } from "./dom.js";
import { count, distance, idText, nameOf, percent, rounded } from "./format.js";
import { filterField, included, itemColumns } from "./items.js";
import { stringify, typed } from "./json.js";
import { drawingPad } from "./pad.js";
import { holdsShapes } from "./plane.js";

const takesText = (info) => nameOf(info.metric) === "levenshtein" && !info.set_distance;

function example(info) {
  const forms = { levenshtein: '"word"', jaccard: '["red", "round"]', haversine: "[48.86, 2.35]", hamming: "[1, 0, …]", tanimoto: "[1, 0, …]" };
  const one = forms[nameOf(info.metric)] ?? (info.dim === 2 ? "[0.1, 0.2]" : "[0.1, 0.2, …]");
  return takesText(info) ? "any text" : info.set_distance ? `[${one}, …]` : one;
}

function readQuery(info, text) {
  if (takesText(info)) return text;
  if (!text.trim()) throw new Error(`Type a value such as ${example(info)}, or choose “More like this” on an item.`);
  const bare = /^[-+\d\s.,eE]+$/.test(text);
  return typed(bare ? `[${text.trim().split(/[\s,]+/)}]` : text, "value");
}

function planLine({ explain, exact, hits }, id) {
  const quality = explain.expected_recall == null ? "approximate" : `expected recall ${percent(explain.expected_recall)}`;
  return [
    el("span", { class: "badge" }, `plan: ${explain.plan}`),
    el("span", { class: exact && "exact" }, exact ? "exact" : quality),
    el("span", { class: "soft" }, `${count(hits.length)} hit${hits.length === 1 ? "" : "s"}`, id !== undefined && ` like ${idText(id)}`,
      ` · ${count(explain.distances)} distances · ${rounded(Number(explain.took_ms.toPrecision(2)))} ms`),
  ];
}

export function searchPanel(context) {
  const { info, post, on, emit } = context;
  const value = el("input", { class: "mono", placeholder: example(info), spellcheck: "false" });
  const filter = filterField();
  const k = el("input", { type: "number", min: 1, max: 200, value: 10, required: true });
  const exact = el("input", { type: "checkbox" });
  const alert = alertLine();
  const run = latest(alert);
  const plan = el("div", { class: "row plan", role: "status" }, el("span", { class: "soft" }, "Search by a value, or click an item on the map."));
  const list = el("div", { class: "scroll hits" });
  let from; // the stored item whose value is in the field, until that is edited

  const pad = holdsShapes(info) && drawingPad(context, (points) => {
    from = undefined;
    value.value = stringify(points);
    search();
  });

  function showHits(query, hits) {
    const choose = (at) => {
      pad.show(query, hits, at);
      list.querySelectorAll("tbody tr").forEach((row, other) => row.classList.toggle("chosen", other === at));
    };
    // The panel is narrow, and numbers say less than a payload does.
    const crowded = !pad && info.dim && hits.some((hit) => Object.keys(hit.payload ?? {}).length);
    const columns = itemColumns(context, hits).filter(({ title }) => !(crowded && title === "Value"));
    const far = (hit, at) =>
      pad ? button(distance(info, hit.distance), () => choose(at), { class: "quiet", title: "Lay this shape over the query" }) : distance(info, hit.distance);
    columns.splice(1, 0, { title: "Distance", number: true, cell: far });
    const hadFocus = list.contains(document.activeElement);
    put(list, hits.length > 0 && table(columns, hits));
    list.scrollTop = 0;
    if (hadFocus) list.querySelector("button")?.focus({ preventScroll: true });
    if (pad) choose(0);
  }

  function search(id = from) {
    return run(async () => {
      const stored = id === undefined ? undefined : (await post("get", { ids: [id], include: ["value"] })).items[0]?.value;
      const query = id === undefined ? readQuery(info, value.value) : stored;
      const reply = await post("search", {
        ...(id === undefined ? { query } : { id }),
        k: Number(k.value),
        filter: typed(filter.value, "filter"),
        include: [...included(info), ...(pad ? ["witness"] : [])],
        exact: exact.checked,
        explain: true,
      });
      return () => {
        from = id;
        if (id !== undefined) value.value = takesText(info) ? query : stringify(query);
        put(plan, planLine(reply, id));
        showHits(query, reply.hits);
        emit("hits", { query, id, hits: reply.hits });
      };
    });
  }

  value.addEventListener("input", () => (from = undefined));
  on("similar", async (id) => {
    await search(id);
    plan.scrollIntoView({ block: "nearest" });
  });

  return el(
    "section",
    { class: "card half", "aria-label": "Search" },
    el("h2", {}, "Search"),
    pad && pad.element,
    form(
      () => search(),
      el("label", {}, "Value", value),
      el(
        "div",
        { class: "row fields" },
        el("label", { class: "grow" }, "Filter", filter),
        el("label", {}, "Hits", k),
        el("label", { class: "inline" }, exact, "Exact"),
        el("button", { class: "primary" }, "Search"),
      ),
    ),
    alert,
    plan,
    list,
  );
}
