// The page: the list of collections at "#", and one collection at "#name".

import { call, collectionPath } from "./api.js";
import { alertLine, el, latest, put, table } from "./dom.js";
import { bytes, count, distanceName, indexState, items, percent } from "./format.js";
import { stringify } from "./json.js";
import { PANELS } from "./panels.js";

const REFRESH_MS = 5000;
const APPROXIMATE = ["hnsw", "lsh"];

const main = document.querySelector("main");
const contents = document.querySelector("#contents");
const alert = alertLine();
const run = latest(alert);
const summary = el("div", { class: "stack" });
let shown = {};

const FACTS = [
  ["Items", (info) => count(info.count)],
  ["Index", indexState],
  ["Measured recall", (info) => (APPROXIMATE.includes(info.active_index) ? percent(info.measured_recall) : "exact")],
  ["Memory", (info) => bytes(info.memory_bytes)],
  ["Disk", (info) => bytes(info.disk_bytes)],
];

const opens = (info) => "count" in info;
const link = (info, attributes, ...more) => el("a", { href: `#${info.name}`, ...attributes }, info.name, more);

function overview(infos) {
  const title = el("h1", {}, "Collections");
  if (!infos.length) {
    const hint = el("pre", {}, "nearkit import NAME FILE --metric cosine");
    return [title, el("section", { class: "card" }, el("p", {}, "There are none yet. Load a file into one:"), hint)];
  }
  const distance = (info) => [opens(info) && distanceName(info), info.error && el("p", { class: "error" }, info.error)];
  const columns = [
    { title: "Name", cell: (info) => link(info) },
    { title: "Distance", cell: distance },
    ...FACTS.map(([title, fact]) => ({ title, number: title !== "Index", cell: (info) => opens(info) && fact(info) })),
  ];
  return [title, el("section", { class: "card scroll" }, table(columns, infos))];
}

function heading(name, info) {
  const title = el("h1", {}, name);
  if (!info || !opens(info)) return [title, el("p", { class: "error" }, info?.error ?? "There is no such collection.")];
  const facts = FACTS.map(([title, fact]) => el("div", {}, el("dt", {}, title), el("dd", {}, fact(info))));
  return [
    el("div", { class: "row" }, title, el("span", { class: "badge" }, distanceName(info)), el("dl", { class: "facts" }, facts)),
    info.error && el("p", { class: "error" }, info.error),
  ];
}

function panels(info) {
  const events = new EventTarget();
  const context = {
    info,
    post: (operation, body) => call("POST", `${collectionPath(info.name)}/${operation}`, body),
    emit: (event, detail) => events.dispatchEvent(new CustomEvent(event, { detail })),
    on: (event, listener) => events.addEventListener(event, ({ detail }) => listener(detail)),
  };
  return PANELS.map((panel) => panel(context));
}

/** Keeps the keyboard's place among the links. */
function redraw(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement.getAttribute("href");
  put(node, ...children);
  if (focused) [...node.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus();
}

async function load() {
  const { collections } = await call("GET", "v1/collections");
  return () => {
    const name = location.hash.slice(1);
    const info = collections.find((other) => other.name === name);
    // The panels hold what the user typed, so they stay for as long as the collection is the same.
    const page = stringify([name, info && opens(info) && distanceName(info)]);
    const figures = stringify([name, collections]);
    if (figures !== shown.figures) {
      const entry = (other) => link(other, { "aria-current": other === info && "page" }, el("small", {}, opens(other) ? items(other.count) : "damaged"));
      redraw(contents, collections.map(entry));
      redraw(summary, name ? heading(name, info) : overview(collections));
    }
    if (page !== shown.page) {
      put(main, alert, summary, info && opens(info) && panels(info));
      document.title = name ? `${name} · nearkit` : "nearkit";
      if (shown.page) main.focus({ preventScroll: true });
    }
    shown = { page, figures };
  };
}

async function refresh() {
  if (!document.hidden) await run(load);
  setTimeout(refresh, REFRESH_MS);
}

put(main, alert);
addEventListener("hashchange", () => run(load));
await run(load);
setTimeout(refresh, REFRESH_MS);
