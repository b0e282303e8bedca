// The form for a new job. It keeps its files and fields while other views are shown.

import { findUpload, getJob, submitJob } from "./api.js";
import { codePanel } from "./code-panel.js";
import { byId, element, fill } from "./dom.js";
import { acceptDrops } from "./dropping.js";
import { FileSlot, GONE } from "./file-slot.js";
import { request } from "./http.js";
import { findingsView, inspect, sweepInspections } from "./inspection.js";
import { announce, detailOf, problemNotice, showFault } from "./notices.js";
import * as options from "./options.js";
import { showReadings } from "./readings.js";
import { bytes, counted } from "./words.js";

const EXAMPLE = {
  name: "attention.onnx",
  options: { memory: "process", dims: { batch: 2, sequence: 1024 }, budget: "50%" },
};
// A guess by the file's name, which holds until a worker has read the file.
const NO_MODEL = /\.(csv|json)(\.gz)?$/i;
const TYPING_SECONDS = 0.8;

const form = byId("request");
const graph = new FileSlot(byId("graph-slot"), "graphs", changeGraph);
const inputs = new FileSlot(byId("inputs-slot"), "tensors", changeInputs);
const code = codePanel(() => ({
  graphName: graph.name ?? "model.onnx",
  inputsName: inputs.name,
  options: options.readOptions(),
}));

let inspecting = new AbortController();
/** Resolves to the `sizing` that the last inspection was for, and to any `problem` that it met. */
let discovery = Promise.resolve({});
/** Stands for the files on the form, and is replaced when they change. */
let draft = { wereSizesAsked: false };
/** What the last inspection found, or null if the form has changed since. */
let findings = null;
/** The example's budget is for the example alone. One that the user typed is for any file. */
let hasExampleBudget = false;
let typing;
let isSubmitting = false;

/** With `from`, the form takes that job's files and options. */
export async function showNewJob({ from }, signal) {
  if (from) await copyJob(await getJob(from, signal), signal);
  else await sweepInspections(signal); // So any key is asked for now, not in mid-task.
  refresh();
  await FileSlot.forgetDeleted([graph, inputs], signal);
}

async function copyJob(job, signal) {
  const storedGraph = await findUpload("graphs", job.graph_id, signal);
  const storedInputs = job.inputs_id && (await findUpload("tensors", job.inputs_id, signal));
  graph.hold(storedGraph);
  inputs.hold(storedInputs);
  options.writeOptions(job.options);
  startOver(job.options.dims);
  if (!storedGraph) graph.complain(GONE);
  if (job.inputs_id && !storedInputs) inputs.complain(GONE);
  history.replaceState(null, "", "#/");
}

async function tryExample() {
  const content = await (await request(`web/${EXAMPLE.name}`)).blob();
  inputs.hold(null);
  graph.send(new File([content], EXAMPLE.name));
  options.writeOptions(EXAMPLE.options);
  hasExampleBudget = true;
  graph.focus();
  refresh();
}

function changeGraph() {
  if (hasExampleBudget) byId("budget").value = "";
  hasExampleBudget = false;
  startOver({});
}

function changeInputs() {
  startOver(options.typedSizes());
}

function startOver(dims) {
  options.writeSizes(dims);
  options.offerOptionsFor(NO_MODEL.test(graph.name) ? null : "onnx");
  fill(byId("refusal"));
  showFindings();
  draft = { wereSizesAsked: false };
  inspectAgain();
}

function refresh() {
  byId("example").hidden = graph.name !== null;
  options.adaptFields(inputs.name !== null);
  showReadings(options.readFields(), options.readAdvanced(), findings);
  code.refresh();
}

async function uploads() {
  const [storedGraph, storedInputs] = await Promise.all([graph.ready(), inputs.ready()]);
  return storedGraph && { graph_id: storedGraph.id, inputs_id: storedInputs?.id };
}

function inspectAgain() {
  inspecting.abort();
  inspecting = new AbortController();
  discovery = discover(inspecting.signal);
}

async function discover(signal) {
  findings = null;
  refresh();
  // Earlier findings stay, dimmed, so that nothing moves under the pointer.
  byId("findings").ariaBusy = true;
  const say = (text) =>
    byId("findings").querySelector(".findings") ?? showFindings(element("p.hint.busy", {}, text));
  const onStatus = ({ status }) =>
    say(status === "queued" ? "Waiting for a worker to read the file…" : "Reading the file…");
  const outcome = { sizing: sizingText() };
  try {
    const files = await uploads();
    if (!files || signal.aborted || !options.isSizingValid()) return {};
    say("Reading the file…");
    outcome.sizing = sizingText();
    findings = await inspect({ ...files, options: options.readSizing() }, { signal, onStatus });
    options.offerOptionsFor(findings.kind);
    showFindings(findingsView(findings));
    announce(`The peak is ${bytes(findings.peak_bytes)} as it stands.`);
  } catch (problem) {
    if (!signal.aborted) showObstacle((outcome.problem = problem));
  }
  refresh();
  return outcome;
}

function sizingText() {
  return JSON.stringify(options.readSizing());
}

/** Waits for a worker to say that the model lacks no size. Resolves to any problem in the way. */
async function sizingProblem(submitted) {
  if (NO_MODEL.test(graph.name) || (draft.wereSizesAsked && options.hasEverySize())) return null;
  for (let isRetry = false; draft === submitted && options.isSizingValid();) {
    const awaited = discovery;
    const { sizing, problem } = await awaited;
    if (awaited !== discovery) continue;
    // Any other fault of the file or of an option is the job's to report.
    const isUnread = problem && problem.status !== 422;
    const isLastWord = sizing === sizingText() && (isRetry || !isUnread);
    if (isLastWord) return isUnread || problem?.dimensions ? problem : null;
    isRetry = true;
    inspectAgain();
  }
  return null;
}

function showFindings(content) {
  fill(byId("findings"), content).ariaBusy = false;
}

function showObstacle(problem) {
  const { dimensions } = problem;
  if (dimensions?.length) {
    options.askForSizes(dimensions);
    draft.wereSizesAsked = true;
    showFindings();
    announce(`The model has ${counted(dimensions.length, "dynamic dimension")} to give sizes for.`);
  } else {
    showFindings(problemNotice(problem));
    announce(detailOf(problem));
  }
}

async function submit() {
  clearTimeout(typing);
  if (graph.name === null) {
    graph.complain({ title: "No file yet", detail: "Drop or choose a file to optimize." });
    return graph.focus();
  }
  const submitted = draft;
  const problem = await sizingProblem(submitted);
  const files = draft === submitted && (await uploads());
  if (draft !== submitted) return; // An upload has failed, or a file was changed meanwhile.
  const work = { ...files, options: options.readOptions() };
  if (!byId("more-options").validity.valid) byId("advanced").open = true;
  if (!form.reportValidity()) return;
  if (problem) throw problem;
  const job = await submitJob(work);
  if (draft === submitted) for (const slot of [graph, inputs]) slot.letGo();
  location.hash = `#/jobs/${job.id}`;
}

function showSubmitting(on) {
  isSubmitting = on;
  byId("submit").textContent = on ? "Starting…" : "Optimize";
  byId("submit").ariaDisabled = on; // `disabled` would drop the focus.
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (isSubmitting) return;
  showSubmitting(true);
  fill(byId("refusal"));
  await submit().catch((problem) => fill(byId("refusal"), problemNotice(problem)));
  showSubmitting(false);
};
form.oninput = refresh;
byId("budget").oninput = () => (hasExampleBudget = false);
byId("sizes").oninput = byId("more-options").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(inspectAgain, TYPING_SECONDS * 1000);
};
byId("example").querySelector("button").onclick = () => tryExample().catch(showFault);
fill(byId("draft-code"), code.element);
acceptDrops(graph, inputs);
refresh();
