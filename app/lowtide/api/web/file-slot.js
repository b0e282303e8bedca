// A place for one file: its chooser, then its upload, then the stored file.

import { findUpload } from "./api.js";
import { button, element, fill, keepingFocus } from "./dom.js";
import { Hold } from "./hold.js";
import { announce, problemNotice } from "./notices.js";
import { localName, upload } from "./upload.js";
import { bytes } from "./words.js";

export const GONE = { title: "Choose the file again", detail: "The server no longer has it." };

export class FileSlot {
  /** The file's name on this computer, or null while the slot is empty. */
  name = null;

  /** Resolves to the upload on the server, or to null if there is none. It never rejects. */
  #stored = Promise.resolve(null);
  /** Null for an upload that was taken from a job. */
  #file = null;
  #hold;
  #collection;
  #onChange;
  #chooser;
  #input;
  #content = element("div");
  #complaint = element("div", { role: "alert" });
  #sending = new AbortController();

  constructor(root, collection, onChange) {
    this.#collection = collection;
    this.#hold = new Hold(collection);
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
    const isAgain = file.name === this.name;
    const earlier = this.#hold;
    if (!isAgain) earlier.release();
    this.#upload(file);
    this.#stored.then(() => earlier.release()); // The same file is then not sent twice.
    this.#onChange();
  }

  /** Resolves to the upload, which is then held, or to null. One that is gone is sent again. */
  async ready() {
    const awaited = this.#stored;
    const stored = await awaited;
    if (awaited !== this.#stored) return this.ready();
    if (!stored || (await this.#hold.take(stored.id))) return stored;
    if (awaited === this.#stored) this.#recover();
    return this.ready();
  }

  /** For when a job has the upload: it can then go with that job. */
  letGo() {
    this.#hold.release();
  }

  /** Empties those whose uploads were deleted. All at once, or one would send another's again. */
  static async forgetDeleted(slots, signal) {
    const asked = slots.map((slot) => slot.#stored);
    const isGone = async (slot) => {
      const stored = await slot.#stored;
      return stored && !(await findUpload(slot.#collection, stored.id, signal));
    };
    const verdicts = await Promise.all(slots.map(isGone));
    for (const slot of slots.filter((slot, n) => verdicts[n] && slot.#stored === asked[n])) {
      const wasInUse = slot.#hold.isTaken;
      slot.hold(null);
      if (wasInUse) slot.complain(GONE);
    }
  }

  #recover() {
    this.#hold.release();
    if (this.#file) return this.#upload(this.#file);
    this.hold(null);
    this.complain(GONE);
  }

  #upload(file) {
    const hold = (this.#hold = new Hold(this.#collection));
    this.#file = file;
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
    const sending = upload(this.#collection, file, { hold, signal, onProgress });
    this.#stored = sending.then(succeed, fail);
    this.#stored.then(() => signal.aborted && hold.release());
  }

  /** Takes an upload that a job has, or null for none. `ready` then holds it. */
  hold(stored) {
    this.#hold.release();
    this.#hold = new Hold(this.#collection);
    this.#file = null;
    if (!stored) this.#show(null);
    else
      this.#show(
        localName(stored),
        element("span.hint", {}, `${bytes(stored.size_bytes)}, uploaded`),
      );
    this.#stored = Promise.resolve(stored);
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
