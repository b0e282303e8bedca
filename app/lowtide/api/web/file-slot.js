// A place for one file: its chooser, then its upload, then the stored file.

import { button, element, fill, keepingFocus } from "./dom.js";
import { announce, problemNotice } from "./notices.js";
import { localName, upload } from "./upload.js";
import { bytes } from "./words.js";

export class FileSlot {
  /** The file's name on this computer, or null while the slot is empty. */
  name = null;
  /** Resolves to the upload on the server, or to null if there is none. It never rejects. */
  stored = Promise.resolve(null);

  #collection;
  #onChange;
  #chooser;
  #input;
  #content = element("div");
  #complaint = element("div", { role: "alert" });
  #sending = new AbortController();

  constructor(root, collection, onChange) {
    this.#collection = collection;
    this.#onChange = onChange;
    this.#chooser = root.querySelector("label");
    this.#input = root.querySelector("input");
    this.#input.onchange = () => {
      const [file] = this.#input.files;
      if (file) this.send(file);
      this.#input.value = ""; // So that the same file can be chosen again.
    };
    root.append(this.#content, this.#complaint);
  }

  send(file) {
    const bar = element("progress", { "aria-label": `Uploading ${file.name}` });
    const note = element("span.hint", {}, bytes(file.size));
    this.#show(file.name, note, bar);
    const { signal } = this.#sending;
    const onProgress = (share) => {
      bar.value = share;
      note.textContent = `Uploading: ${Math.floor(100 * share)}% of ${bytes(file.size)}`;
    };
    const succeed = (stored) => {
      bar.remove();
      note.textContent = `${bytes(file.size)}, uploaded`;
      announce(`${file.name} is uploaded.`);
      return stored;
    };
    const fail = (error) => {
      if (signal.aborted) return null;
      this.hold(null);
      const isFileAtFault = [413, 422].includes(error.status);
      this.complain(error, !isFileAtFault && button("Try again", () => this.send(file)));
      return null;
    };
    this.stored = upload(this.#collection, file, { signal, onProgress }).then(succeed, fail);
    this.#onChange();
  }

  /** Takes an upload that the server has already, or null for none. */
  hold(stored) {
    if (!stored) this.#show(null);
    else
      this.#show(
        localName(stored),
        element("span.hint", {}, `${bytes(stored.size_bytes)}, uploaded`),
      );
    this.stored = Promise.resolve(stored);
    this.#onChange();
  }

  complain(problem, ...remedies) {
    fill(this.#complaint, problemNotice(problem, ...remedies));
  }

  focus() {
    (this.#content.querySelector("button") ?? this.#input).focus();
  }

  #show(name, note, bar) {
    this.#sending.abort();
    this.#sending = new AbortController();
    this.name = name;
    const wasChoosing = document.activeElement === this.#input;
    const remove = button("Remove", () => this.hold(null), { "aria-label": `Remove ${name}` });
    const text = element("div", {}, element("strong.name", {}, name), note);
    const change = () => {
      this.#chooser.hidden = name !== null;
      fill(this.#content, name !== null && element("div.file", {}, text, remove, bar));
      fill(this.#complaint);
    };
    keepingFocus(change, () => this);
    if (wasChoosing) this.focus();
  }
}
