// A live job's stages, as they come.

import { element, fill } from "./dom.js";
import { announce } from "./notices.js";
import { capitalized, duration } from "./words.js";

// Any other stage is shown under its own name.
const STAGE_TITLES = {
  read: "Reading the file",
  size: "Working out shapes",
  gradient: "Adding the backward pass",
  inline: "Inlining functions",
  effects: "Finding random operators",
  baseline: "Measuring it as it stands",
  recall: "Looking for an earlier plan",
  simplify: "Simplifying",
  chunk: "Splitting large operators",
  measure: "Measuring candidates",
  pin: "Pinning the order",
  verify: "Verifying",
  fuse: "Fusing kernels",
  order: "Ordering",
  recompute: "Searching for values to recompute",
  pack: "Packing the arena",
  validate: "Checking the plan",
  save: "Saving the model",
  write: "Writing the results",
};

export function progressView(job) {
  const [title, clock, stages] = [element("h2"), element("span.hint"), element("ol.stages")];
  const bar = element("progress", { "aria-label": "The job is under way" });
  const note = element(
    "p.hint",
    {},
    "You can leave this page. The job goes on, and is in the history.",
  );
  const card = element("div.card", {}, element("div.heading", {}, title, clock), bar, stages, note);
  let since;
  let current;

  const tick = () => {
    const seconds = Math.floor((Date.now() - since) / 1000);
    fill(clock, seconds > 0 && duration(seconds));
  };

  const onStatus = ({ status, attempts, started_at, created_at }) => {
    const attempt = attempts > 1 ? `, attempt ${attempts}` : "";
    fill(title, status === "queued" ? "Waiting for a worker" : `Working${attempt}`);
    announce(title.textContent);
    fill(stages);
    [since, current] = [new Date(started_at ?? created_at), null];
    tick();
  };

  const onProgress = ({ stage, message }) => {
    if (stage !== current?.stage) {
      const name = STAGE_TITLES[stage] ?? capitalized(stage.replaceAll("_", " "));
      current = { stage, detail: element("span.hint") };
      stages.append(element("li", {}, element("span", {}, name), current.detail));
      announce(name);
    }
    if (message) fill(current.detail, message);
  };

  const timer = setInterval(tick, 1000);
  const remove = () => {
    clearInterval(timer);
    card.remove();
  };
  onStatus(job);
  return { element: card, onStatus, onProgress, remove };
}
