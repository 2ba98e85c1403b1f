// The unsent work on one slide, with undo. The browser stores it after every change, so it survives a reload.

import { notify } from "../shared/notices.js";

export const UNTYPED = "Nuclei";
export const IGNORED = "Ignore*";
const FORMAT = 1;
const NOTHING = { box: null, shapes: [], isEdited: false };

export const isNucleus = (shape) => shape.kind !== IGNORED;

/**
 * `state` is never changed in place. It has the region's `box`, its `shapes` (each a `ring` of slide coordinates and
 * a `kind`: a type, UNTYPED or IGNORED), and whether it `isEdited` by hand. A "change" event follows each new state.
 */
export class Draft extends EventTarget {
  #key;
  #past = [];
  #future = [];
  #isStored = true;

  /** `identity` tells the slide from any other that is served at this address on another day. */
  constructor(identity) {
    super();
    this.#key = `stainseg draft ${FORMAT} ${identity}`;
    const stored = () => JSON.parse(localStorage.getItem(this.#key)) ?? NOTHING;
    this.state = stored();
    // Another tab has changed this draft. Following it keeps this tab from writing over that work.
    addEventListener("storage", ({ key }) => {
      if (key !== this.#key) return;
      this.#past.push(this.state);
      this.#show(stored());
    });
    addEventListener("beforeunload", (event) => this.#isStored || event.preventDefault());
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  change(changes) {
    this.#past.push(this.state);
    this.#future = [];
    this.#store({ ...this.state, ...changes });
  }

  /** Take the shapes `removed` out, and put those `added` in, as one step. */
  edit(removed, added) {
    this.change({
      shapes: [...this.state.shapes.filter((shape) => !removed.includes(shape)), ...added],
      isEdited: true,
    });
  }

  start(box) {
    this.change({ ...NOTHING, box });
  }

  undo() {
    this.#step(this.#past, this.#future);
  }

  redo() {
    this.#step(this.#future, this.#past);
  }

  #step(from, to) {
    if (!from.length) return;
    to.push(this.state);
    this.#store(from.pop());
  }

  #store(state) {
    try {
      state.box ? localStorage.setItem(this.#key, JSON.stringify(state)) : localStorage.removeItem(this.#key);
      this.#isStored = true;
    } catch {
      this.#isStored = false;
      notify("The browser has no room to store this work. Submit it before you leave the page.");
    }
    this.#show(state);
  }

  #show(state) {
    this.state = state;
    this.dispatchEvent(new Event("change"));
  }
}
