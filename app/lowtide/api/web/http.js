// Requests that carry the key, and outlast a busy or absent server. Each must be safe to repeat.

import { currentKey, replaceKey } from "./key.js";
import { showDelay } from "./notices.js";

const MOST_PAUSE_SECONDS = 5;
const MOST_TRIES_OVER_LIMIT = 6;
const OUTAGE_STATUSES = [0, 502, 503, 504];
const SILENCE = { title: "No answer", status: 0, detail: "The server is not answering." };

/** An RFC 9457 problem document, as an error. */
export class Problem extends Error {
  constructor({ type, title, status, detail, dimensions }) {
    super(detail);
    Object.assign(this, { type, title, status, detail, dimensions });
  }
}

export function request(path, { headers, signal, ...init } = {}) {
  const send = (credentials) =>
    fetch(path, { ...init, signal, cache: "no-store", headers: { ...headers, ...credentials } });
  return patiently(send, { signal });
}

/** The successful response of `send`, which is given the headers that carry the key. */
export async function patiently(send, { signal, mostTries = Infinity }) {
  try {
    for (let tries = 1; ; tries++) {
      const key = currentKey();
      const response = await send(key ? { Authorization: `Bearer ${key}` } : {}).catch(() => null);
      signal?.throwIfAborted();
      if (response?.ok) return response;
      const problem = await problemOf(response);
      if (problem.status === 401 && (await replaceKey(key, problem.detail))) continue;
      if (!isWorthRepeating(problem, tries, mostTries)) throw problem;
      showDelay(send, `${problem.detail} Trying again…`);
      const seconds = Number(response?.headers.get("Retry-After")) || tries / 2;
      await pause(Math.min(seconds, MOST_PAUSE_SECONDS), signal);
    }
  } finally {
    showDelay(send, null);
  }
}

export function pause(seconds, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const stop = () => reject(signal.reason);
    signal?.addEventListener("abort", stop);
    setTimeout(() => {
      signal?.removeEventListener("abort", stop);
      resolve();
    }, seconds * 1000);
  });
}

function isWorthRepeating({ status }, tries, mostTries) {
  if (status === 429) return tries < MOST_TRIES_OVER_LIMIT;
  return OUTAGE_STATUSES.includes(status) && tries < mostTries;
}

async function problemOf(response) {
  if (!response) return new Problem(SILENCE);
  const { status } = response;
  const document = await response.json().catch(() => null);
  if (typeof document?.detail === "string") return new Problem({ ...document, status });
  const detail = `Something between here and lowtide, such as a proxy, answered ${status}.`;
  return new Problem({ title: response.statusText || "Unexpected answer", status, detail });
}
