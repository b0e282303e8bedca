// Following a job's server-sent events. EventSource can't send a key, so this reads the stream.

import { isLive, jobPath } from "./api.js";
import { pause, request } from "./http.js";

// The server writes a comment every 15 s, so a longer silence means a dead connection.
const MOST_SILENT_SECONDS = 40;

/** Resolves to the job as it ended. A stream that breaks is resumed after its last event. */
export async function follow(job, { signal, onStatus, onProgress }) {
  let lastId = "0";
  while (isLive(job)) {
    for await (const { event, data, id } of connection(job, lastId, signal)) {
      signal.throwIfAborted();
      lastId = id;
      if (event === "progress") onProgress?.(JSON.parse(data));
      if (event === "status") job = JSON.parse(data);
      if (event === "status" && isLive(job)) onStatus?.(job);
    }
    if (isLive(job)) await pause(1, signal);
  }
  return job;
}

async function* connection(job, lastId, signal) {
  try {
    const headers = { "Last-Event-ID": lastId };
    const { body } = await request(`${jobPath(job.id)}/events`, { headers, signal });
    yield* eventsOf(body.pipeThrough(new TextDecoderStream()).getReader());
  } catch (error) {
    const isBrokenStream = error instanceof TypeError;
    if (!isBrokenStream && error.status !== 429) throw error;
  }
}

async function* eventsOf(reader) {
  let unread = "";
  for (let text; (text = await nextText(reader)) !== undefined;) {
    const blocks = (unread + text).split(/\r?\n\r?\n/);
    unread = blocks.pop();
    yield* blocks.map(fieldsOf).filter((fields) => fields.data);
  }
}

async function nextText(reader) {
  const watchdog = setTimeout(() => reader.cancel(), MOST_SILENT_SECONDS * 1000);
  const { value } = await reader.read().finally(() => clearTimeout(watchdog));
  return value;
}

function fieldsOf(block) {
  // Not `.` nor the flag `m`, for which U+2028 in a tensor's name would end the line.
  const lines = block.split(/\r?\n/).map((line) => /^(\w+): ?(.*)$/s.exec(line));
  return Object.fromEntries(lines.filter(Boolean).map(([, name, value]) => [name, value]));
}
