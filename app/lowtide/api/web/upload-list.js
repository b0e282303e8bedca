// The list of uploads: what the server stores, why, and a button to delete each.

import { deleteUpload, listUploads } from "./api.js";
import { button, byId, element, fill, keepingFocus } from "./dom.js";
import { agreedToDelete } from "./job-controls.js";
import { announce, clearFault, showFault } from "./notices.js";
import { bytes, capitalized, counted, moment } from "./words.js";

const KINDS = { graphs: "Graph", tensors: "Inputs" };
const PAGE_SIZE = 100;

const list = byId("uploads");
const heading = byId("uploads-view").querySelector("h1");

export async function showUploads(_, signal) {
  for (const part of ["uploads", "uploads-total", "more-uploads"]) fill(byId(part));
  byId("no-uploads").hidden = true;
  const lists = await Promise.all(Object.keys(KINDS).map((each) => listUploads(each, signal)));
  const uploads = lists.flat().sort((a, b) => new Date(b.created_at) - new Date(a.created_at));

  const showMore = () => {
    const first = list.children.length;
    list.append(...uploads.slice(first, first + PAGE_SIZE).map((each) => row(each, forget)));
    keepingFocus(showTotals, () => list.children[first].querySelector("button"));
  };
  const forget = (upload, item) => {
    if (!item.isConnected) return;
    const neighbour = item.nextSibling ?? item.previousSibling;
    uploads.splice(uploads.indexOf(upload), 1);
    keepingFocus(
      () => item.remove(),
      () => neighbour?.querySelector("button") ?? heading,
    );
    showTotals();
  };
  const showTotals = () => {
    const totalBytes = uploads.reduce((sum, { size_bytes }) => sum + size_bytes, 0);
    fill(byId("uploads-total"), `${counted(uploads.length, "file")}, ${bytes(totalBytes)}`);
    fill(byId("more-uploads"), uploads.length > list.children.length && button("Older", showMore));
    byId("no-uploads").hidden = uploads.length > 0;
  };
  showMore();
}

function row(upload, onDeleted) {
  const press = () => {
    clearFault();
    remove(upload, () => onDeleted(upload, item)).catch(showFault);
  };
  const item = element(
    "li",
    {},
    element(
      "div",
      {},
      element("span.name", {}, upload.name),
      element("span.hint", {}, `${KINDS[upload.collection]} · ${moment(upload.created_at)}`),
    ),
    element("span.gist", {}, reasons(upload)),
    element("span.gist.size", {}, bytes(upload.size_bytes)),
    button("Delete", press, { "aria-label": `Delete the upload ${upload.name}` }),
  );
  return item;
}

function reasons({ jobs, held, kept }) {
  const all = [jobs && `used by ${counted(jobs, "job")}`, held && "on a form", kept && "kept for reuse"];
  return capitalized(all.filter(Boolean).join(", "));
}

async function remove({ collection, id, name, jobs, held }, onDone) {
  const text = [
    `${name} will be removed from the server.`,
    jobs && "Its jobs keep their results, but need the file to run again.",
    held && "A form that is open has it.",
  ];
  if (!(await agreedToDelete("upload", text))) return;
  await deleteUpload(collection, id);
  announce("The upload is deleted.");
  onDone();
}
