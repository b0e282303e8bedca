// Files that are dropped anywhere on the page.

import { shellWord } from "./snippets.js";

const isSample = (file) => /\.npz$/i.test(file.name);
const hasFiles = (event) => event.dataTransfer.types.includes("Files");

/** Sample inputs go to one slot and a graph to the other, so both can be dropped together. */
export function acceptDrops(graphSlot, inputsSlot) {
  const highlight = (on) => document.body.classList.toggle("dragging", on);
  document.ondragover = (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    highlight(true);
  };
  document.ondragleave = (event) => highlight(event.relatedTarget !== null && hasFiles(event));
  document.ondrop = (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    highlight(false);
    location.hash = "#/";
    const files = [...event.dataTransfer.files];
    const [samples, graphs] = [files.filter(isSample), files.filter((file) => !isSample(file))];
    if (graphs.length > 1) return graphSlot.complain(severalFiles(graphs));
    if (graphs.length) graphSlot.send(graphs[0]);
    if (samples.length) inputsSlot.send(samples[0]);
  };
}

function severalFiles(files) {
  const names = files.length > 4 ? "*" : files.map(({ name }) => shellWord(name)).join(" ");
  return {
    title: "One file at a time",
    detail:
      "If these are a model and its external data, zip them together and drop the zip: " +
      `zip -0 model.zip ${names}`,
  };
}
