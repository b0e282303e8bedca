// Under each field of the goal, what its text was understood as. The server does the parsing.

import { parseOptions } from "./api.js";
import { byId } from "./dom.js";
import { pause } from "./http.js";
import { bytes, counted, duration } from "./words.js";

const TYPING_SECONDS = 0.3;
const LEAST_LIKELY_BYTES = 1024;

/** `value` is the option as the server has parsed it. */
const WORDINGS = {
  budget: (value, subject) => (isShare(value) ? shareOf(value, subject) : sizeOf(value)),
  max_overhead: (value, { kind }) =>
    `Up to ${value} more ${kind === "cost_graph" ? "computation" : "latency"}.`,
  time_limit: (value) => `Up to ${duration(value)} of search.`,
};

const isShare = (budget) => typeof budget === "string";

/** Shows one option's reading in place of its field's hint. */
class Reading {
  #name;
  #hint;
  #emptyText;
  #given;
  #parsed = Promise.resolve({});
  #asking = new AbortController();

  constructor(name) {
    this.#name = name;
    this.#hint = byId(byId(name).getAttribute("aria-describedby"));
    this.#emptyText = this.#hint.textContent;
  }

  async show(given, subject, isOverruled) {
    if (given !== this.#given) this.#ask(given);
    const asked = this.#parsed;
    const { value, fault } = await asked;
    if (asked !== this.#parsed) return;
    const reading = fault ?? (value === undefined ? null : WORDINGS[this.#name](value, subject));
    const source = reading && isOverruled ? "From Advanced: " : "";
    const text = source + (reading ?? this.#emptyText);
    if (this.#hint.textContent !== text) this.#hint.textContent = text; // It is a live region.
    const isDoubtful = this.#name === "budget" && value < LEAST_LIKELY_BYTES;
    this.#hint.dataset.tone = fault ? "bad" : isDoubtful ? "poor" : reading ? "plain" : "";
    this.#hint.ariaBusy = false;
  }

  #ask(given) {
    this.#asking.abort();
    const { signal } = (this.#asking = new AbortController());
    this.#given = given;
    this.#hint.ariaBusy = true;
    this.#parsed = given === undefined ? Promise.resolve({}) : this.#parse(given, signal);
  }

  /** Each option goes alone, so that a fault in one hides no other's reading. */
  async #parse(given, signal) {
    try {
      await pause(TYPING_SECONDS, signal);
      return { value: (await parseOptions({ [this.#name]: given }, signal))[this.#name] };
    } catch ({ status, detail }) {
      return status === 422 ? { fault: detail.replace(`options.${this.#name}: `, "") } : {};
    }
  }
}

const readings = Object.keys(WORDINGS).map((name) => [name, new Reading(name)]);

/** `findings` are the graph's inspection, or null until there is one. */
export function showReadings(options, advanced, findings) {
  const subject = { ...findings, options };
  for (const [name, reading] of readings) {
    reading.show(options[name] ?? undefined, subject, name in advanced);
  }
}

function sizeOf(size) {
  if (size >= LEAST_LIKELY_BYTES) return `${bytes(size)}, or ${counted(size, "byte")}.`;
  return `Only ${counted(size, "byte")}. For more, write a unit or a sign: ${size} MiB, 50%.`;
}

/** Only a cost graph's baseline is known before the job. For the rest, the plan is a guide. */
function shareOf(share, { kind, peak_bytes, weight_bytes, options }) {
  const part = (whole) => bytes(Math.floor((parseFloat(share) / 100) * whole));
  if (!kind) return `${share} of what the graph takes as it stands, which is not known yet.`;
  const peak = `the planned peak of ${bytes(peak_bytes)}`;
  if (kind === "cost_graph") return `${part(peak_bytes)}: ${share} of ${peak}.`;
  if (kind === "buffers" || options.target === "arena") {
    const whole = "the arena that a plain pool takes, which the job works out";
    return `${share} of ${whole}. Going by ${peak}, that is ${part(peak_bytes)} or more.`;
  }
  const [whole, guide, guideBytes] =
    options.memory === "process"
      ? ["the process's memory", `${bytes(weight_bytes)} of weights and ${peak}`, weight_bytes]
      : ["the activation memory", peak, 0];
  const guess = `Going by ${guide}, that is roughly ${part(guideBytes + peak_bytes)}.`;
  return `${share} of ${whole}, which the job measures first. ${guess}`;
}
