// Where a graph's memory goes before it is optimized: finding that out, and showing it.

import { cancelJob, deleteJob, isLive, submitJob } from "./api.js";
import { element } from "./dom.js";
import { follow } from "./events.js";
import { Problem } from "./http.js";
import { warningNotices } from "./notices.js";
import { bytes, counted } from "./words.js";

const SVG = "http://www.w3.org/2000/svg";

/** Runs an inspect job, and leaves no trace of it in the history. */
export async function inspect(work, { signal, onStatus }) {
  let job = await submitJob({ type: "inspect", ...work });
  try {
    job = await follow(job, { signal, onStatus });
  } finally {
    discard(job);
  }
  signal.throwIfAborted();
  if (job.result) return job.result;
  throw new Problem(job.error ?? { title: "Not inspected", detail: "The job was canceled." });
}

export function findingsView(findings) {
  const { peak_bytes, weight_bytes, steps, profile_bytes, peak, warnings } = findings;
  const weights = weight_bytes > 0 && `, besides ${bytes(weight_bytes)} of weights`;
  return element(
    "div.findings",
    {},
    element("span.hint", {}, "Peak as it stands (planned)"),
    element("strong.figure", {}, bytes(peak_bytes)),
    peak_bytes > 0 && profileChart(profile_bytes),
    element(
      "p.hint",
      {},
      `Live memory over ${counted(steps, "step")}`,
      weights,
      ". ",
      peak?.summary,
    ),
    warningNotices(warnings),
  );
}

function profileChart(profileBytes) {
  const top = Math.max(...profileBytes);
  const stairs = profileBytes.map((size) => `V${(100 - (98 * size) / top).toFixed(1)}h1`);
  const [chart, area] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  area.setAttribute("d", `M0 100${stairs.join("")}V100`);
  chart.setAttribute("viewBox", `0 0 ${profileBytes.length} 100`);
  chart.setAttribute("preserveAspectRatio", "none");
  chart.setAttribute("aria-hidden", "true");
  chart.append(area);
  return chart;
}

/** If this fails, the history has one job more, which is not worth a message. */
async function discard(job) {
  if (isLive(job)) await cancelJob(job.id).catch(() => {});
  await deleteJob(job.id).catch(() => {});
}
