// Sending a file to the server, unless it is there already.

import { listJobs } from "./api.js";
import { patiently, Problem } from "./http.js";

// A browser hashes only what it holds whole in memory.
const MOST_HASHED_BYTES = 512 * 2 ** 20;

const localNames = new Map();

/** The name on this computer, which the server may have had to tidy. */
export function localName({ id, name }) {
  return localNames.get(id) ?? name;
}

/** The upload is then under `hold`. */
export async function upload(collection, file, { hold, signal, onProgress }) {
  await checkReadable(file);
  const stored =
    (await alreadyStored(file, hold, signal)) ??
    (await sent(`v1/${collection}?hold=${hold.name}`, file, signal, onProgress));
  hold.adopt(stored.id);
  localNames.set(stored.id, file.name);
  return stored;
}

async function checkReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    const detail = `${file.name} can't be read. If it is a folder, zip it and drop the zip.`;
    throw new Problem({ title: "Unreadable file", detail });
  }
}

/** It always makes a request, so that a key is asked for before any of the file is sent. */
async function alreadyStored(file, hold, signal) {
  if (!crypto.subtle || file.size > MOST_HASHED_BYTES) {
    await listJobs({ limit: 1 }, signal);
    return null;
  }
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await file.arrayBuffer()));
  const id = Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
  signal.throwIfAborted();
  const stored = await hold.take(id);
  // Jobs are listed under the name that their graph was last sent with.
  return stored && localName(stored) === file.name ? stored : null;
}

async function sent(path, file, signal, onProgress) {
  const form = new FormData();
  form.append("file", file);
  const send = (headers) => post(path, form, headers, signal, onProgress);
  try {
    return await (await patiently(send, { signal, mostTries: 1 })).json();
  } catch (error) {
    if (error.status !== 0) throw error;
    const detail = "The server went away, or takes no file of this size.";
    throw new Problem({ title: "The upload was cut off", detail });
  }
}

/** As fetch would, but fetch says nothing of an upload's progress. */
function post(path, body, headers, signal, onProgress) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const xhr = new XMLHttpRequest();
    xhr.open("POST", path);
    for (const [name, value] of Object.entries(headers)) xhr.setRequestHeader(name, value);
    xhr.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    xhr.onload = () => resolve(new Response(xhr.response || null, { status: xhr.status }));
    xhr.onerror = xhr.onabort = reject;
    signal.addEventListener("abort", () => xhr.abort());
    xhr.send(body);
  });
}
