// The list of jobs, a page at a time. Its filter and its place are in the address.

import { isLive, listJobs } from "./api.js";
import { byId, element, fill, keepingFocus } from "./dom.js";
import { pause } from "./http.js";
import { isFormInspection, sweepInspections } from "./inspection.js";
import { endingButton, statusBadge } from "./job-controls.js";
import { showFault } from "./notices.js";
import { headline } from "./outcome.js";
import { bytes, capitalized, moment } from "./words.js";

const PAGE_SIZE = 20;
const REFRESH_SECONDS = { live: 2, settled: 15 };

const list = byId("jobs");
const heading = byId("history-view").querySelector("h1");

export async function showHistory({ status = "", cursor }, signal) {
  byId("status-filter").value = status;
  byId("no-jobs").hidden = true;
  fill(list);
  fill(byId("paging"));
  const refresh = async () => {
    const page = await listJobs({ status, cursor, limit: PAGE_SIZE }, signal);
    const jobs = page.items.filter((job) => !isFormInspection(job));
    if (jobs.length < page.items.length) await sweepInspections(signal);
    const place = [...list.children].findIndex((row) => row.contains(document.activeElement));
    const successor = () => (list.children[place] ?? list.lastChild)?.querySelector("a") ?? heading;
    keepingFocus(() => showRows(jobs, () => refresh().catch(showFault)), successor);
    showPaging(status, cursor, page.next_cursor);
    return jobs;
  };
  for (let jobs = await refresh(); ;) {
    await pause(REFRESH_SECONDS[jobs.some(isLive) ? "live" : "settled"], signal);
    if (!document.hidden) jobs = await refresh();
  }
}

/** Rows that have not changed stay where they are, and so does the focus. */
function showRows(jobs, onChange) {
  const stateOf = (job) => `${job.id} ${job.status}`;
  const states = jobs.map(stateOf);
  for (const old of [...list.children]) if (!states.includes(old.dataset.state)) old.remove();
  jobs.forEach((job, place) => {
    const present = list.children[place] ?? null;
    if (present?.dataset.state === stateOf(job)) return;
    list.insertBefore(element("li", { "data-state": stateOf(job) }, cells(job, onChange)), present);
  });
  byId("no-jobs").hidden = jobs.length > 0;
}

function cells(job, onChange) {
  const kind = job.type === "optimize" ? "" : `${capitalized(job.type)} job · `;
  return [
    element(
      "div",
      {},
      element("a.name", { href: `#/jobs/${job.id}` }, job.graph_name),
      element("span.hint", {}, kind, moment(job.created_at)),
    ),
    element("div.gist", {}, headline(job) || job.error?.title, budgetView(job)),
    statusBadge(job),
    endingButton(job, onChange),
  ];
}

/** A share has a size only once the job has its result. */
function budgetView({ type, options: { budget }, result }) {
  if (type !== "optimize" || !budget) return null;
  const [size, share] = typeof budget === "string" ? [result?.budget_bytes, budget] : [budget];
  const amounts = [typeof size === "number" && bytes(size), share].filter(Boolean);
  return element("span.hint", {}, `Budget ${amounts.join(" · ")}`);
}

function showPaging(status, cursor, nextCursor) {
  const link = (text, filters) => element("a.button", { href: address(filters) }, text);
  const links = [
    cursor && link("Newest", { status }),
    nextCursor && link("Older", { status, cursor: nextCursor }),
  ].filter(Boolean);
  const targets = (anchors) => Array.from(anchors, ({ href }) => href).join();
  if (targets(links) !== targets(byId("paging").children)) fill(byId("paging"), links);
}

function address(filters) {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  return `#/history?${query}`.replace(/\?$/, "");
}

byId("status-filter").onchange = ({ target }) =>
  (location.hash = address({ status: target.value }));
