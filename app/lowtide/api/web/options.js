// The form's fields, as the options of a job, and back again.

import { byId, element, fill } from "./dom.js";
import defaults from "./option-defaults.js";

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

const TEXT = { read: (field) => field.value.trim(), write: (field, v) => (field.value = v ?? "") };
const CHECK = { read: (field) => field.checked, write: (field, on) => (field.checked = on) };
const FIELDS = {
  budget: TEXT,
  max_overhead: { ...TEXT, read: (field) => TEXT.read(field).replace(/^[\d.]+$/, "$&%") },
  time_limit: { ...TEXT, read: (field) => field.value && field.valueAsNumber },
  freeze_shapes: CHECK,
  portable: CHECK,
};

// The options `memory` and `target` are one choice here, since not every pair of them is valid.
const OBJECTIVES = {
  process: {
    options: { memory: "process" },
    about: "Weights, loading and activations in onnxruntime: what a container's limit is about.",
  },
  activations: { options: {}, about: "What a run takes in onnxruntime, on top of the weights." },
  arena: { options: { target: "arena" }, about: "One block of memory, for a runtime of your own." },
};

const SIZE_FIELD = {
  type: "text",
  pattern: String.raw`\s*\d+(\s*\.\.\s*\d+)?\s*`,
  placeholder: "8, or 1..32",
  title: "A size such as 8, or a range such as 1..32",
  required: "",
};
const readSize = ({ value }) => (value.includes("..") ? value.replace(/\s/g, "") : Number(value));

const sizeFields = new Map();

/** Without those that are at their defaults. */
export function chosen(options) {
  const isDefault = (name, value) => JSON.stringify(value) === JSON.stringify(defaults[name]);
  return Object.fromEntries(Object.entries(options).filter((entry) => !isDefault(...entry)));
}

export const readOptions = () => chosen(readFields());

/** All that is filled in, even with its default. */
export function readFields() {
  const everyday = Object.entries(FIELDS)
    .filter(([name]) => !byId(name).matches(":disabled"))
    .map(([name, { read }]) => [name, read(byId(name))])
    .filter(([, value]) => value !== "");
  const objective = byId("objective").matches(":enabled") && OBJECTIVES[readObjective()].options;
  return { ...objective, ...Object.fromEntries(everyday), ...readSizing() };
}

/** The chosen one, unless the advanced options name another or rule it out. */
function readObjective() {
  const [selected, advanced] = [byId("objective").value, readAdvanced()];
  if (advanced.memory === "process") return "process";
  const { memory, target, stages } = { ...OBJECTIVES[selected].options, ...advanced };
  return objectiveOf({ memory: stages > 1 ? "activations" : memory, target });
}

function objectiveOf({ memory, target }) {
  if (target === "arena") return "arena";
  return memory === "process" ? "process" : "activations";
}

/** The options that may bear on the graph's sizes: the dimensions, and the advanced ones. */
export function readSizing() {
  const filled = [...sizeFields].filter(([, field]) => field.value && field.validity.valid);
  const dims = Object.fromEntries(filled.map(([name, field]) => [name, readSize(field)]));
  const advanced = readAdvanced();
  if (isObject(advanced.dims)) return { ...advanced, dims: { ...dims, ...advanced.dims } };
  return { dims, ...advanced };
}

export function writeOptions(options) {
  const { dims = {}, memory, target, ...rest } = chosen(options);
  byId("objective").value = objectiveOf({ memory, target });
  for (const [name, { write }] of Object.entries(FIELDS)) write(byId(name), rest[name]);
  const advanced = Object.entries(rest).filter(([name]) => !(name in FIELDS));
  const text = advanced.length ? JSON.stringify(Object.fromEntries(advanced), null, 2) : "";
  byId("more-options").value = text;
  byId("advanced").open = Boolean(text);
  writeSizes(dims);
}

/** As they stand in their fields, right or wrong. */
export function typedSizes() {
  const sizes = [...sizeFields].map(([name, field]) => [name, field.value]);
  return Object.fromEntries(sizes.filter(([, text]) => text));
}

export function writeSizes(dims) {
  sizeFields.clear();
  fill(byId("size-fields"));
  askForSizes(Object.keys(dims));
  for (const [name, size] of Object.entries(dims)) sizeFields.get(name).value = size;
}

export function askForSizes(names) {
  for (const name of names.filter((name) => !sizeFields.has(name))) {
    const field = element("input", SIZE_FIELD);
    sizeFields.set(name, field);
    byId("size-fields").append(element("label.field", {}, element("span.name", {}, name), field));
  }
  byId("sizes").hidden = !sizeFields.size;
  byId("unnamed-hint").hidden = ![...sizeFields.keys()].some((name) => /\[\d+\]$/.test(name));
}

export function hasEverySize() {
  return [...sizeFields.values()].every((field) => field.value);
}

export function isSizingValid() {
  return [byId("more-options"), ...sizeFields.values()].every((field) => field.validity.valid);
}

export function offerOptionsFor(kind) {
  for (const fields of document.querySelectorAll(".for-onnx")) {
    fields.hidden = fields.disabled = kind !== "onnx";
  }
}

/** What an empty field means depends on the other fields. */
export function adaptFields(hasSample) {
  const { dims, shapes, constants } = readAdvanced();
  const hasOtherSizes = hasSample || dims || shapes || constants;
  for (const field of sizeFields.values()) field.required = !hasOtherSizes;
  byId("time_limit").placeholder = defaults.time_limit;
  byId("max_overhead").placeholder = byId("budget").value.trim() ? "No limit" : "10%";
  byId("objective-hint").textContent = objectiveHint(byId("objective"), readObjective());
}

function objectiveHint(field, objective) {
  if (objective === field.value) return OBJECTIVES[objective].about;
  const { text } = field.querySelector(`[value="${objective}"]`);
  return `The options under Advanced overrule this. The job will lower ${text.toLowerCase()}.`;
}

/** Text that is no JSON object counts as empty, and marks its field as invalid. */
export function readAdvanced() {
  const field = byId("more-options");
  try {
    const options = JSON.parse(field.value.trim() || "{}");
    if (!isObject(options)) throw new SyntaxError("it is not an object");
    field.setCustomValidity("");
    return options;
  } catch ({ message }) {
    field.setCustomValidity(`Write one JSON object, as in {"threads": 4}. Here, ${message}.`);
    return {};
  }
}
