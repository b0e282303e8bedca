// A hold keeps an upload on the server while it is on the form, and so has no job to keep it.

import { holdUpload, randomName, releaseUpload } from "./api.js";

// The server ends a hold after an hour, so a tab that crashes leaves nothing behind.
const RENEW_SECONDS = 600;

const taken = new Set();

export class Hold {
  name = randomName();

  #collection;
  #id;
  /** Requests go one at a time, so that no release overtakes what it is to end. */
  #last = Promise.resolve();

  constructor(collection) {
    this.#collection = collection;
  }

  get isTaken() {
    return taken.has(this);
  }

  /** Or renews it. Resolves to the upload, or to null if the server lacks it. */
  take(id = this.#id) {
    this.adopt(id);
    return this.#inTurn(() => holdUpload(this.#collection, id, this.name));
  }

  /** For a file that was sent with this hold's name. */
  adopt(id) {
    this.#id = id;
    taken.add(this);
  }

  /** The upload goes too, unless a job or another form needs it. */
  release() {
    if (taken.delete(this)) this.#inTurn(() => this.#end());
  }

  /** A page that is closing has no time to wait for its turn. */
  abandon() {
    if (taken.delete(this)) this.#end().catch(() => {});
  }

  #end() {
    return releaseUpload(this.#collection, this.#id, this.name);
  }

  #inTurn(send) {
    const sending = this.#last.then(send);
    this.#last = sending.catch(() => {}); // Unless someone waits for it, a failure is no news.
    return sending;
  }
}

setInterval(() => taken.forEach((hold) => hold.take()), RENEW_SECONDS * 1000);
addEventListener("pagehide", () => taken.forEach((hold) => hold.abandon()));
