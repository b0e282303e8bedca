// What an optimize job gained, at a glance. The report has the rest.

import { element } from "./dom.js";
import { warningNotices } from "./notices.js";
import { bytes, capitalized, change, duration } from "./words.js";

// A free alternative that takes no more than this is as good, here as in the report.
const CLEARLY_MORE = 1.1;

/** One line, or none for a job that has no such result. */
export function headline(job) {
  if (!job.result?.planned) return "";
  const { before, after } = leadingFigure(job);
  return `${bytes(before)} → ${bytes(after)}, ${change(before, after)}`;
}

export function outcomeView(job) {
  const { name, before, after } = leadingFigure(job);
  const most = Math.max(before, after, 1);
  return element(
    "div.outcome",
    {},
    element("span.hint", {}, name),
    element("strong.figure", {}, capitalized(change(before, after))),
    element("div.bars", {}, bar("Before", before, most), bar("After", after, most)),
    element("ul.verdicts", {}, verdicts(job.result)),
    containerView(job.result),
    freeAlternativesView(job.result),
    warningNotices(job.result.warnings),
  );
}

/** The figure that the job set out to lower, as the report chooses it. */
function leadingFigure({ result: { kind, planned, measured }, options }) {
  const figure = (name, { before, after }, field) => ({
    name,
    before: before[field],
    after: after[field],
  });
  if (kind === "cost_graph") return figure("Peak memory (planned)", planned, "peak_bytes");
  if (measured && options.memory === "process") {
    return figure("Private memory (measured in onnxruntime)", measured, "private_bytes");
  }
  if (measured && options.target === "onnxruntime") {
    return figure("Activation memory (measured in onnxruntime)", measured, "activation_bytes");
  }
  return figure("Arena (planned)", planned, "arena_bytes");
}

function bar(moment, size, most) {
  const filled = element(`span.bar.${moment.toLowerCase()}`);
  filled.style.width = `${(100 * size) / most}%`;
  return element(
    "div",
    {},
    element("span.hint", {}, moment),
    element("span", {}, filled),
    element("span", {}, bytes(size)),
  );
}

/** A result from an older version has neither figure. */
function containerView({ measured, estimated_process_bytes: estimated }) {
  const [own, idle] = [measured?.after.private_bytes, measured?.idle_bytes];
  if (!(own && idle)) return null;
  const parts = `${bytes(own)} of private memory, and ${bytes(idle)} for the idle runtime.`;
  const prospect = () =>
    `Most of it is weights. Choose “The whole process” to take the ${bytes(own)} to about ` +
    `${bytes(estimated)}.`;
  return element(
    "div.aside",
    {},
    element("strong", {}, `A container must allow ${bytes(own + idle)}`),
    element("span.hint", {}, parts),
    typeof estimated === "number" && element("p.notice", {}, prospect()),
  );
}

function freeAlternativesView({ measured }) {
  const alternatives = measured?.free_alternatives ?? [];
  if (!alternatives.length) return null;
  const row = (cell, texts) => element("tr", {}, texts.map((text) => element(cell, {}, text)));
  const rows = alternatives.map(({ name, private_bytes, latency_seconds }) =>
    row("td", [name, bytes(private_bytes), duration(latency_seconds)]),
  );
  const [best] = [...alternatives].sort((a, b) => a.private_bytes - b.private_bytes);
  const isAsGood = best.private_bytes <= CLEARLY_MORE * measured.after.private_bytes;
  return element(
    "div.aside",
    {},
    element(
      "table",
      {},
      element("caption", {}, "Free alternatives"),
      row("th", ["The original with", "Memory", "Latency"]),
      rows,
    ),
    isAsGood && element("p.notice", {}, `The original with ${best.name} is as good.`),
  );
}

function verdicts({ verification, budget_bytes, budget_met, measured, planned }) {
  const verdict = (tone, text) => element(`li.${tone}`, {}, text);
  const latency = (moment) => duration(measured[moment].latency_seconds);
  const overhead = `${(100 * planned.after.overhead).toFixed(1)}%`;
  return [
    verification.status === "passed"
      ? verdict("good", "Verified")
      : verdict("poor", `Not verified. ${verification.reason ?? ""}`),
    budget_met === true && verdict("good", `Within the budget of ${bytes(budget_bytes)}`),
    budget_met === false &&
      verdict("poor", `Over the budget of ${bytes(budget_bytes)}: this is the best plan found`),
    measured?.ceiling && verdict("plain", `A ceiling over ${measured.ceiling.ranges.join(", ")}`),
    measured && verdict("plain", `Latency ${latency("before")} → ${latency("after")}`),
    !measured && planned.after.overhead > 0 && verdict("plain", `${overhead} more computation`),
  ];
}
