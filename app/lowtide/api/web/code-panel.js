// The panel that shows a request as code, to copy.

import { button, element } from "./dom.js";
import { currentKey } from "./key.js";
import { announce } from "./notices.js";
import { curlSnippet, pythonSnippet } from "./snippets.js";

const LANGUAGES = { curl: curlSnippet, Python: pythonSnippet };
const CONFIRMATION_SECONDS = 2;

/** `readRequest` gives the `graphName`, `inputsName` and `options` as they then stand. */
export function codePanel(readRequest) {
  const serviceUrl = new URL(".", location).href.slice(0, -1);
  const blocks = Object.keys(LANGUAGES).map((language) => [language, element("code")]);
  const refresh = () => {
    const request = { serviceUrl, hasKey: Boolean(currentKey()), ...readRequest() };
    for (const [language, code] of blocks) code.textContent = LANGUAGES[language](request);
  };
  const panel = element(
    "details.card.code",
    { ontoggle: refresh },
    element("summary", {}, "The same request as curl or Python"),
    element("div.columns", {}, blocks.map(snippetView)),
  );
  return { element: panel, refresh };
}

function snippetView([language, code]) {
  const copier = button("Copy", () => copy(code, copier), { "aria-label": `Copy as ${language}` });
  return element(
    "figure.snippet",
    { "aria-label": language },
    element("figcaption", {}, language, copier),
    element("pre", { tabindex: 0 }, code),
  );
}

async function copy(code, copier) {
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    // A page that is served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(code);
    isCopied = document.execCommand("copy");
  }
  copier.textContent = isCopied ? "Copied" : "Selected";
  announce(copier.textContent);
  setTimeout(() => (copier.textContent = "Copy"), CONFIRMATION_SECONDS * 1000);
}
