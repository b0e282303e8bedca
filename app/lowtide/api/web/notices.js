// Telling the user what happened: on the screen, and to a screen reader.

import { button, byId, element, fill } from "./dom.js";

const delays = new Map();

export function announce(text) {
  byId("announcer").textContent = text;
}

/** A problem document, or any error, with what can be done about it. */
export function problemNotice(problem, ...remedies) {
  return element(
    "div.notice.bad",
    { "data-status": problem.status },
    element("strong", {}, problem.title ?? "Something went wrong"),
    element("p", {}, detailOf(problem)),
    ...remedies,
  );
}

/** The server words two fixes for programs and terminals. The page has controls for both. */
export function detailOf({ status, detail, message, dimensions }) {
  if (status === 401) return "This service asks for an API key. Try again to enter yours.";
  if (!dimensions) return detail ?? message;
  const [cause] = detail.split(" Give the sizes to optimize for:");
  const fix = dimensions.length
    ? "Give the sizes to optimize for"
    : 'Give shapes under Advanced, as in {"shapes": {"x": [8, 512]}}';
  return `${cause} ${fix}, or add sample inputs.`;
}

/** They are out of date once there is a new key, wherever they are. */
export function clearUnauthorized() {
  for (const notice of document.querySelectorAll('.notice[data-status="401"]')) notice.remove();
}

export function warningNotices(warnings = []) {
  return warnings.map((warning) => element("p.notice", {}, warning));
}

/** Shows an error above the view. Work that the user has left behind is no fault. */
export function showFault(error, retry) {
  if (error.name === "AbortError") return;
  const notice = problemNotice(error, retry && button("Try again", retry));
  fill(byId("fault"), notice);
  notice.scrollIntoView({ block: "nearest" });
}

export function clearFault() {
  fill(byId("fault"));
}

/** Says why `waiter` is held up or, with no reason, that it no longer is. */
export function showDelay(waiter, reason) {
  if (reason) delays.set(waiter, reason);
  else delays.delete(waiter);
  const [text = ""] = delays.values();
  if (byId("delay").textContent !== text) byId("delay").textContent = text;
}
