// Calls to the server. When it wants a key the user is asked, and the key is kept until the tab closes.

import { el, form } from "./dom.js";
import { parse, stringify } from "./json.js";

const STORED = "nearkit-key";
let asking = null;

function askForKey(refused) {
  const input = el("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[ -~]+" });
  const accept = () => {
    sessionStorage.setItem(STORED, input.value.trim());
    dialog.close("given");
  };
  const dialog = el(
    "dialog",
    { "aria-label": "API key" },
    form(
      accept,
      el("h2", {}, "This server needs a key"),
      el("p", { class: "soft" }, "The read-only key is enough. It is kept until you close this tab."),
      el("label", {}, "Key", input),
      refused && el("p", { class: "error", role: "alert" }, "The server refused that key."),
      el("button", { class: "primary" }, "Continue"),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      asking = null;
      resolve(dialog.returnValue === "given");
    });
  });
}

/** The response, whatever its status. Paths are relative, so that a proxy may add a prefix. */
export async function send(method, path, body) {
  for (;;) {
    const key = sessionStorage.getItem(STORED);
    const headers = { ...(key && { authorization: `Bearer ${key}` }), ...(body && { "content-type": "application/json" }) };
    const response = await fetch(path, { method, headers, body }).catch(() => {
      throw new Error("The server does not answer.");
    });
    if (response.status !== 401) return response;
    if (key === sessionStorage.getItem(STORED) && !(await (asking ??= askForKey(Boolean(key))))) return response;
  }
}

export async function call(method, path, body) {
  const response = await send(method, path, body && stringify(body));
  const text = await response.text();
  if (response.ok) return parse(text);
  const problem = response.headers.get("content-type")?.includes("problem+json");
  throw new Error(problem ? parse(text).detail : `The server answered ${response.status}.`);
}

export const collectionPath = (name) => `v1/collections/${encodeURIComponent(name)}`;
