// What to try after a job. Advice that changes options is a button that runs the job with them.

import { submitJob } from "./api.js";
import { button, element, fill } from "./dom.js";
import { problemNotice } from "./notices.js";
import { chosen } from "./options.js";

/** A result from an older version has its advice only in its report. */
export function adviceView(job) {
  const { advice = [] } = job.result;
  if (!advice.length) return null;
  const items = advice.map((each) =>
    element(
      "li",
      {},
      element("strong", {}, each.title),
      element("p", {}, each.reason),
      controls(job, each),
    ),
  );
  const list = element("ul.advice", { "aria-label": "What to try next" }, items);
  return element("div.card", {}, element("h2", {}, "What to try next"), list);
}

function controls(job, { options, needs_inputs }) {
  if (needs_inputs) return element("a.button", { href: `#/?from=${job.id}` }, "Add sample inputs");
  if (!Object.keys(options).length) return null;
  const refusal = element("div", { role: "alert" });
  const press = async () => {
    if (runner.ariaDisabled === "true") return;
    runner.ariaDisabled = true; // `disabled` would drop the focus.
    fill(refusal);
    await runAgain(job, options).catch((problem) => fill(refusal, problemNotice(problem)));
    runner.ariaDisabled = false;
  };
  const runner = button(`Run again with ${Object.entries(options).map(phrase).join(", ")}`, press);
  return [runner, refusal];
}

async function runAgain({ graph_id, inputs_id, labels, options }, change) {
  const work = { graph_id, inputs_id, labels, options: chosen({ ...options, ...change }) };
  location.hash = `#/jobs/${(await submitJob(work)).id}`;
}

const PHRASES = {
  memory: (kind) => (kind === "process" ? "the whole process" : "activations only"),
  freeze_shapes: () => "frozen shapes",
  time_limit: (seconds) => `a time limit of ${seconds} s`,
  accumulate: (count) => `${count} micro-batches`,
  stages: (count) => `${count} stages`,
  enable: (names) => `${names.join(", ")} enabled`,
  disable: (names) => (names.length ? `only ${names.join(", ")} disabled` : "no pass disabled"),
};

function phrase([name, value]) {
  return PHRASES[name]?.(value) ?? `${name.replaceAll("_", " ")} ${[value].flat().join(", ")}`;
}
