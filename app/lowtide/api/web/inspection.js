// Where a graph's memory goes before it is optimized: finding that out, and showing it.

import { cancelJob, deleteJob, isLive, listJobs, submitJob } from "./api.js";
import { element } from "./dom.js";
import { follow } from "./events.js";
import { Problem } from "./http.js";
import { warningNotices } from "./notices.js";
import { bytes, counted } from "./words.js";

const SVG = "http://www.w3.org/2000/svg";
const [LABEL, FORM] = ["sent-by", "lowtide-form"];
// A form deletes its inspection as soon as it has read it.
const ABANDONED_SECONDS = 60;

/** A job that a form made for its own use, which is no part of the user's history. */
export const isFormInspection = (job) => job.type === "inspect" && job.labels[LABEL] === FORM;

/** Runs an inspect job, and leaves no trace of it in the history. */
export async function inspect(work, { signal, onStatus }) {
  let job = await submitJob({ type: "inspect", labels: { [LABEL]: FORM }, ...work });
  const abandon = ({ persisted }) => persisted || cancelJob(job.id).catch(() => {});
  addEventListener("pagehide", abandon);
  try {
    job = await follow(job, { signal, onStatus });
  } finally {
    removeEventListener("pagehide", abandon);
    discard(job);
  }
  signal.throwIfAborted();
  if (job.result) return job.result;
  throw new Problem(job.error ?? { title: "Not inspected", detail: "The job was canceled." });
}

/** Deletes those of pages that were reloaded or closed, and could only cancel them. */
export async function sweepInspections(signal) {
  const { items } = await listJobs({ type: "inspect", label: `${LABEL}=${FORM}` }, signal);
  const isAbandoned = ({ status, finished_at }) =>
    status === "canceled" ||
    (finished_at && Date.now() - new Date(finished_at) > ABANDONED_SECONDS * 1000);
  items.filter(isAbandoned).forEach(discard);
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

/** If this fails, a later sweep finds the job, so it is not worth a message. */
async function discard(job) {
  if (isLive(job)) await cancelJob(job.id).catch(() => {});
  await deleteJob(job.id).catch(() => {});
}
