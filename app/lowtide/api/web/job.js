// One job: its progress while it runs, and then what came of it.

import { adviceView } from "./advice.js";
import { findUpload, getJob, isLive } from "./api.js";
import { codePanel } from "./code-panel.js";
import { byId, element, fill, keepingFocus } from "./dom.js";
import { downloadsView } from "./downloads.js";
import { follow } from "./events.js";
import { findingsView } from "./inspection.js";
import { endingButton, statusBadge, statusOf } from "./job-controls.js";
import { announce, detailOf, problemNotice } from "./notices.js";
import { chosen } from "./options.js";
import { headline, outcomeView } from "./outcome.js";
import { progressView } from "./progress.js";
import { showReportIn } from "./report.js";
import { localName } from "./upload.js";
import { capitalized, duration, moment } from "./words.js";

const PARTS = ["job-facts", "job-actions", "job-state", "job-code", "job-report"];

export async function showJob({ id }, signal) {
  for (const part of PARTS) fill(byId(part));
  fill(byId("job-name"), "Job");
  let job = await getJob(id, signal);
  showHeading(job);
  if (job.type === "optimize") await showCode(job, signal);
  if (isLive(job)) job = await watch(job, signal);
  fill(byId("job-state"), endView(job));
  const cause = job.error && detailOf(job.error);
  announce([`${capitalized(statusOf(job))}.`, headline(job), cause].join(" "));
  if ("report.html" in job.artifacts) await showReport(job, signal);
}

async function watch(job, signal) {
  const progress = progressView(job);
  const onStatus = (latest) => {
    showHeading(latest);
    progress.onStatus(latest);
  };
  fill(byId("job-state"), progress.element);
  try {
    const ended = await follow(job, { signal, onStatus, onProgress: progress.onProgress });
    showHeading(ended);
    return ended;
  } finally {
    progress.remove();
  }
}

function showHeading(job) {
  document.title = `${capitalized(statusOf(job))}: ${job.graph_name} · lowtide`;
  fill(byId("job-name"), job.graph_name);
  const seconds = (new Date(job.finished_at) - new Date(job.started_at)) / 1000;
  const facts = [
    job.type !== "optimize" && `${capitalized(job.type)} job`,
    moment(job.created_at),
    job.cached
      ? "From the cache"
      : job.started_at && job.finished_at && `Took ${duration(seconds)}`,
  ];
  const spans = facts.filter(Boolean).map((fact) => element("span", {}, fact));
  fill(byId("job-facts"), statusBadge(job), spans);
  // A live job keeps its button, which may have the focus or be under a finger.
  if (!(isLive(job) && byId("job-actions").hasChildNodes())) showActions(job);
}

function showActions(job) {
  const again = element("a.button", { href: `#/?from=${job.id}` }, "Change and run again");
  const ending = endingButton(job, () => {
    if (!isLive(job)) location.replace("#/history");
  });
  const actions = [job.type === "optimize" && !isLive(job) && again, ending];
  keepingFocus(
    () => fill(byId("job-actions"), actions),
    () => byId("job-name"),
  );
}

async function showCode(job, signal) {
  const inputs = job.inputs_id && (await findUpload("tensors", job.inputs_id, signal));
  const request = {
    graphName: localName({ id: job.graph_id, name: job.graph_name }),
    inputsName: job.inputs_id && (inputs ? localName(inputs) : "sample.npz"),
    options: chosen(job.options),
  };
  fill(byId("job-code"), codePanel(() => request).element);
}

function endView(job) {
  if (job.status === "canceled") return element("p.card.empty", {}, "This job was canceled.");
  if (job.error) {
    const canSize = job.error.dimensions && job.type === "optimize";
    const fix = element("a.button.primary", { href: `#/?from=${job.id}` }, "Give the sizes");
    return problemNotice(job.error, canSize && fix);
  }
  const result = element("div.card", {}, element("h2", {}, "Result"), resultView(job));
  if (!Object.keys(job.artifacts).length) return result;
  return [element("div.columns", {}, result, downloadsView(job)), adviceView(job)];
}

function resultView(job) {
  if (job.result.planned) return outcomeView(job);
  if (job.type === "inspect") return findingsView(job.result);
  return element("pre", { tabindex: 0 }, JSON.stringify(job.result, null, 2));
}

async function showReport(job, signal) {
  const place = element("div");
  const whole = element("a.button", { href: `#/jobs/${job.id}/report` }, "Fill the window");
  fill(byId("job-report"), element("div.heading", {}, element("h2", {}, "Report"), whole), place);
  await showReportIn(place, job, signal);
}
