// What a job has wherever it is shown: its status, and the button that cancels or deletes it.

import { cancelJob, deleteJob, findUpload, isLive } from "./api.js";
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

/** Sentences that are absent drop out. */
export function agreedToDelete(noun, sentences) {
  byId("delete-title").textContent = `Delete this ${noun}?`;
  byId("delete-text").textContent = [...sentences, "This can't be undone."].filter(Boolean).join(" ");
  return agreed(byId("delete-dialog"));
}

function fateOf({ name, kept }) {
  return kept
    ? `The upload ${name} is kept for reuse, and stays until you delete it under Uploads.`
    : `The upload ${name} goes too, unless another job or a form still uses it.`;
}

async function remove(job, onDone) {
  const uploads = await Promise.all([
    findUpload("graphs", job.graph_id),
    job.inputs_id && findUpload("tensors", job.inputs_id),
  ]);
  const fates = uploads.filter(Boolean).map(fateOf);
  const text = [`The job for ${job.graph_name} will be removed with its results.`, ...fates];
  if (!(await agreedToDelete("job", text))) return;
  await deleteJob(job.id);
  announce("The job is deleted.");
  onDone();
}
