// The API key: asking for it, keeping it and forgetting it.

import { agreed, byId, element, fill } from "./dom.js";
import { clearUnauthorized } from "./notices.js";

// Services behind one proxy share an origin, and so its storage.
const ENTRY = `lowtide-key:${location.pathname}`;
const STORES = ["sessionStorage", "localStorage"];

let key = STORES.map((name) => inStore(name, (store) => store.getItem(ENTRY))).find(Boolean);
let asking = null;

export function currentKey() {
  return key;
}

/** Resolves to whether there is another key to try. Requests that are refused together ask once. */
export async function replaceKey(refusedKey, refusal) {
  if (key !== refusedKey) return true;
  asking ??= ask(refusedKey && refusal).finally(() => (asking = null));
  return asking;
}

async function ask(refusal) {
  keep(undefined);
  fill(byId("key-refusal"), refusal && element("p.notice.bad", {}, refusal));
  const given = await agreed(byId("key-dialog"));
  const store = byId("remember-key").checked ? "localStorage" : "sessionStorage";
  if (given) {
    keep(byId("key").value.trim(), store);
    clearUnauthorized();
  }
  byId("key").value = "";
  return given;
}

function keep(newKey, storeName) {
  key = newKey;
  for (const name of STORES) inStore(name, (store) => store.removeItem(ENTRY));
  if (key) inStore(storeName, (store) => store.setItem(ENTRY, key));
  byId("forget-key").hidden = !key;
}

/** A browser may forbid storage. The key then lasts until the next reload. */
function inStore(name, use) {
  try {
    return use(window[name]);
  } catch {
    return undefined;
  }
}

byId("forget-key").hidden = !key;
byId("forget-key").onclick = () => {
  keep(undefined);
  location.reload(); // Nothing that the key has fetched stays on the page.
};
