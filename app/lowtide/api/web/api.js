// The routes that the page uses. Paths are relative, so a proxy may put any prefix before them.

import { request } from "./http.js";

export const isLive = (job) => job.status === "queued" || job.status === "running";

export const jobPath = (id) => `v1/jobs/${encodeURIComponent(id)}`;

/** Not the URL that the job lists, which knows nothing of a proxy's prefix. */
export const artifactPath = (job, name) =>
  `${jobPath(job.id)}/artifacts/${encodeURIComponent(name)}`;

export const getJob = (id, signal) => json(jobPath(id), { signal });

/** The request outlives the page, so a page that is being left can make it. */
export const cancelJob = (id) => json(`${jobPath(id)}/cancel`, { method: "POST", keepalive: true });

export const deleteJob = (id) => request(jobPath(id), { method: "DELETE" }).catch(nullIfMissing);

/** `collection` is "graphs" or "tensors". */
export const findUpload = (collection, id, signal) =>
  json(`v1/${collection}/${id}`, { signal }).catch(nullIfMissing);

/** All of them, each with its `collection`. */
export async function listUploads(collection, signal) {
  const uploads = [];
  for (let cursor = ""; cursor !== null;) {
    const page = await json(`v1/${collection}?limit=1000&cursor=${cursor}`, { signal });
    uploads.push(...page.items.map((upload) => ({ ...upload, collection })));
    cursor = page.next_cursor;
  }
  return uploads;
}

export const deleteUpload = (collection, id) =>
  request(`v1/${collection}/${id}`, { method: "DELETE" }).catch(nullIfMissing);

export const holdUpload = (collection, id, name) =>
  json(`v1/${collection}/${id}/holds/${name}`, { method: "PUT" }).catch(nullIfMissing);

/** It is sent even if the page is closing. */
export const releaseUpload = (collection, id, name) =>
  request(`v1/${collection}/${id}/holds/${name}`, { method: "DELETE", keepalive: true });

export const randomName = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function listJobs(filters, signal) {
  const given = Object.entries(filters).filter(([, value]) => value);
  return json(`v1/jobs?${new URLSearchParams(given)}`, { signal });
}

export function submitJob(work, signal) {
  const headers = {
    "Content-Type": "application/json",
    "Idempotency-Key": randomName(),
  };
  return json("v1/jobs", { method: "POST", headers, body: JSON.stringify(work), signal });
}

export function parseOptions(options, signal) {
  const headers = { "Content-Type": "application/json" };
  return json("v1/options", { method: "POST", headers, body: JSON.stringify({ options }), signal });
}

async function json(path, init) {
  return (await request(path, init)).json();
}

function nullIfMissing(error) {
  if (error.status === 404) return null;
  throw error;
}
