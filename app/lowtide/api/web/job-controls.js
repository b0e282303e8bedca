// What a job has wherever it is shown: its status, and the button that cancels or deletes it.

import { cancelJob, deleteJob, isLive } from "./api.js";
import { agreed, button, byId, element } from "./dom.js";
import { announce, clearFault, showFault } from "./notices.js";
import { capitalized } from "./words.js";

/** A job that misses its budget succeeds, since it has a result. To its owner that is no success. */
export function statusOf({ status, result }) {
  return result?.budget_met === false ? "over budget" : status;
}

export function statusBadge(job) {
  return element("span.status", { "data-status": statusOf(job) }, capitalized(statusOf(job)));
}

export function endingButton(job, onDone) {
  const [verb, act] = isLive(job) ? ["Cancel", cancel] : ["Delete", remove];
  const press = () => {
    clearFault();
    act(job, onDone).catch(showFault);
  };
  return button(verb, press, { "aria-label": `${verb} the job for ${job.graph_name}` });
}

async function cancel(job, onDone) {
  await cancelJob(job.id);
  announce("The job is canceled.");
  onDone();
}

async function remove(job, onDone) {
  byId("delete-text").textContent =
    `The job for ${job.graph_name} will be removed with its files. This can't be undone.`;
  if (!(await agreed(byId("delete-dialog")))) return;
  await deleteJob(job.id);
  announce("The job is deleted.");
  onDone();
}
