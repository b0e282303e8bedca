// A job's report.html, in a frame whose scripts can reach neither this page nor its key.

import { artifactPath, getJob } from "./api.js";
import { byId, element, fill } from "./dom.js";
import { request } from "./http.js";

export async function showWholeReport({ id }, signal) {
  fill(byId("report-name"), "Report");
  fill(byId("report-whole"));
  byId("report-back").href = `#/jobs/${id}`;
  const job = await getJob(id, signal);
  fill(byId("report-name"), job.graph_name);
  await showReportIn(byId("report-whole"), job, signal);
}

/** The page fetches it, since a frame's own request could carry no key. */
export async function showReportIn(place, job, signal) {
  const html = await (await request(artifactPath(job, "report.html"), { signal })).text();
  const frame = element("iframe.report", {
    title: `Report for ${job.graph_name}`,
    sandbox: "allow-scripts",
    src: "web/frame.html",
  });
  // An opaque origin has no name to address it by.
  const handOver = () => frame.contentWindow.postMessage(html, "*");
  frame.addEventListener("load", handOver, { once: true });
  signal.addEventListener("abort", () => frame.remove());
  fill(place, frame);
}
