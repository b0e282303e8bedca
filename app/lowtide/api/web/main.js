// Shows the view that the address names, so that reloading, going back and links all work.

import { byId } from "./dom.js";
import { showHistory } from "./history.js";
import { showJob } from "./job.js";
import { showNewJob } from "./new-job.js";
import { clearFault, showFault } from "./notices.js";
import { showWholeReport } from "./report.js";
import { showUploads } from "./upload-list.js";

// The first whose path matches is shown.
const VIEWS = [
  { name: "history", title: "History", path: /^\/history$/, show: showHistory },
  { name: "uploads", title: "Uploads", path: /^\/uploads$/, show: showUploads },
  { name: "report", title: "Report", path: /^\/jobs\/(?<id>\w+)\/report$/, show: showWholeReport },
  { name: "job", title: "Job", path: /^\/jobs\/(?<id>\w+)$/, show: showJob },
  { name: "new", title: "New job", path: /^/, show: showNewJob },
];

let visit = new AbortController();

/** Whatever the last view was still doing is aborted. */
function showAddress() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [path, query] = location.hash.slice(1).split("?");
  const view = VIEWS.find((each) => each.path.test(path));
  const parameters = Object.fromEntries(new URLSearchParams(query));
  clearFault();
  reveal(view);
  view.show({ ...parameters, ...view.path.exec(path).groups }, signal).catch((error) => {
    if (!signal.aborted) showFault(error, navigate);
  });
  return byId(`${view.name}-view`);
}

function reveal(view) {
  document.title = `${view.title} · lowtide`;
  for (const { name } of VIEWS) byId(`${name}-view`).hidden = name !== view.name;
  for (const link of document.querySelectorAll("[data-view]")) {
    link.ariaCurrent = link.dataset.view === view.name ? "page" : null;
  }
}

function navigate() {
  const section = showAddress();
  if (section.contains(document.activeElement)) return;
  scrollTo(0, 0);
  section.querySelector("h1").focus({ preventScroll: true });
}

addEventListener("hashchange", navigate);
showAddress();
