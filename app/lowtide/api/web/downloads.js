// A job's files, to download.

import { artifactPath } from "./api.js";
import { element, fill } from "./dom.js";
import { request } from "./http.js";
import { currentKey } from "./key.js";
import { announce, problemNotice } from "./notices.js";
import { bytes } from "./words.js";

const [MODEL, WEIGHTS] = ["model.onnx", "model.onnx.data"];
const PURPOSES = new Map([
  [MODEL, "The model"],
  [WEIGHTS, "Its weights"],
  ["outputs.npz", "The outputs of the run"],
  ["report.html", "The report, in one file"],
  ["plan.json", "The schedule and the offsets"],
  ["plan.csv", "The buffers, as a table"],
  ["result.json", "Every figure"],
]);
const KEEP_SECONDS = 60;

export function downloadsView(job) {
  const names = new Set([...PURPOSES.keys(), ...Object.keys(job.artifacts)]);
  const rows = [...names].filter((name) => name in job.artifacts).map((name) => row(job, name));
  return element(
    "div.card",
    {},
    element("h2", {}, "Files"),
    WEIGHTS in job.artifacts && bothFilesNotice(),
    element("ul.downloads", {}, rows),
  );
}

/** A browser numbers a second download of one name, and the model would then read the first. */
function bothFilesNotice() {
  const rule = `${WEIGHTS} must stay beside ${MODEL}, under exactly that name.`;
  const title = element("strong", {}, "The model is two files");
  return element("div.notice", {}, title, element("p", {}, `Download both. ${rule}`));
}

function row(job, name) {
  const path = artifactPath(job, name);
  const note = element("span.hint", {}, PURPOSES.get(name));
  const failure = element("div", { role: "alert" });
  const onclick = async (event) => {
    event.preventDefault();
    if (link.ariaBusy) return;
    link.ariaBusy = true;
    announce(`Downloading ${name}.`);
    fill(failure);
    await download(path, name, (text) => fill(note, text)).catch(({ detail, message, status }) =>
      fill(failure, problemNotice({ title: "The download failed", detail, message, status })),
    );
    fill(note, PURPOSES.get(name));
    link.ariaBusy = null;
  };
  const text = element("span.name", {}, name);
  const link = element("a", { href: path, download: name, onclick }, text, note);
  return element("li", {}, link, failure);
}

/** A link can't carry a key, and tells the page nothing if it fails. So the page asks first. */
async function download(path, name, say) {
  const response = await request(path);
  if (currentKey()) {
    const href = URL.createObjectURL(await blobOf(response, say));
    save(href, name);
    setTimeout(() => URL.revokeObjectURL(href), KEEP_SECONDS * 1000);
  } else {
    await response.body.cancel(); // The browser streams it to the disk, however large it is.
    save(path, name);
  }
}

async function blobOf(response, say) {
  let received = 0;
  const counter = new TransformStream({
    transform(chunk, output) {
      say(`Downloading: ${bytes((received += chunk.length))}`);
      output.enqueue(chunk);
    },
  });
  // A blob has the page's origin, so a report must not keep a type that a browser would render.
  const headers = { "Content-Type": "application/octet-stream" };
  try {
    return await new Response(response.body.pipeThrough(counter), { headers }).blob();
  } catch {
    throw new Error("The server went away, or the browser has no room for the file. Try it again.");
  }
}

function save(href, name) {
  element("a", { href, download: name }).click();
}
