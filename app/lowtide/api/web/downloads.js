// A job's files, to download.

import { artifactPath } from "./api.js";
import { element, fill } from "./dom.js";
import { Problem, request } from "./http.js";
import { currentKey } from "./key.js";
import { announce, showFault } from "./notices.js";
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
  // A link can't carry a key. Without one, the browser streams the file to the disk by itself.
  const onclick = async (event) => {
    if (!currentKey()) return;
    event.preventDefault();
    if (link.ariaBusy) return;
    link.ariaBusy = true;
    announce(`Downloading ${name}.`);
    await fetched(path, (text) => fill(note, text)).then((blob) => save(blob, name), showFault);
    fill(note, PURPOSES.get(name));
    link.ariaBusy = null;
  };
  const text = element("span.name", {}, name);
  const link = element("a", { href: path, download: name, onclick }, text, note);
  return element("li", {}, link);
}

async function fetched(path, say) {
  const response = await request(path);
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
    const detail = "The server went away, or the browser has no room for the file. Try it again.";
    throw new Problem({ title: "The download was cut off", detail });
  }
}

function save(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_SECONDS * 1000);
}
