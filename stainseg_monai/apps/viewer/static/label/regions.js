// A region's way from being chosen, through the model's outlines, to being submitted.

import { openSlide, recall, remember } from "../shared/address.js";
import { byId, formatNumber, onKey } from "../shared/dom.js";
import { dismiss, notify, refusal, reporting } from "../shared/notices.js";
import { showBox } from "../shared/slide_map.js";
import * as client from "./client.js";
import { UNTYPED, isNucleus } from "./draft.js";
import { isInRegion } from "./edits.js";

const SUGGESTED_SIDE_UM = 128; // about a hundred nuclei, which fit a screen and take a few minutes
const SIDES_PX = [128, 2048];
const MIN_SIDE_UM = 16;

export class Regions {
  #map;
  #slide;
  #draft;
  #model;

  constructor(map, slide, draft, layers, model) {
    [this.#map, this.#slide, this.#draft, this.#model] = [map, slide, draft, model];
    const actions = {
      next: ["n", () => this.#next()],
      outline: ["l", () => this.#mayReplace() && this.#outline()],
      submit: ["Ctrl+Enter", () => this.#submit(layers)],
      discard: [null, () => this.#mayReplace() && draft.start(null)],
    };
    let isBusy = false;
    for (const [id, [key, action]] of Object.entries(actions)) {
      byId(id).onclick = reporting(async () => {
        if (isBusy) return; // or a double click would submit twice
        dismiss("outcome");
        try {
          isBusy = true;
          await action();
        } finally {
          isBusy = false;
        }
      });
      if (key) onKey(key, () => byId(id).click());
    }
    draft.addEventListener("change", () => this.#showState());
    this.#showState();
  }

  /** Go on with a region that was suggested from another slide's page, or with unsent work. */
  async resume(hasPlace) {
    const suggested = recall("region")?.split(",").map(Number);
    remember({ region: null });
    if (suggested) await this.#start(suggested);
    if (this.#draft.state.box && (suggested || !hasPlace)) showBox(this.#map, this.#draft.state.box);
  }

  /** Start on the rectangle between two corners. */
  async startDrawn(corners) {
    const drawn = ol.extent.getIntersection(ol.extent.boundingExtent(corners), this.#slide.scanned).map(Math.round);
    const sides = ol.extent.getSize(drawn);
    if (!(Math.min(...sides) * this.#slide.mpp >= MIN_SIDE_UM)) {
      throw refusal(`Drag a rectangle on the slide, at least ${MIN_SIDE_UM} µm each way.`);
    }
    if (sides[0] * sides[1] > SIDES_PX[1] ** 2) {
      throw refusal("That region holds too many nuclei to correct them all. Zoom in, and draw a smaller one.");
    }
    await this.#start(drawn);
  }

  #mayReplace() {
    return !this.#draft.state.isEdited || confirm("Your corrections to this region are not submitted. Give them up?");
  }

  async #next() {
    const side = Math.min(Math.max(Math.round(SUGGESTED_SIDE_UM / this.#slide.mpp), SIDES_PX[0]), SIDES_PX[1]);
    if (!this.#mayReplace()) return;
    const { slide, box } = await client.nextRegion(byId("strategy").value, this.#model, side);
    this.#draft.start(null);
    if (slide === this.#slide.name) await this.#start(box);
    else openSlide(slide, { region: box });
  }

  async #start(box) {
    if (!this.#mayReplace()) return;
    this.#draft.start(box);
    showBox(this.#map, box);
    await this.#outline();
  }

  async #outline() {
    const asked = this.#draft.state;
    byId("draft-state").textContent = "The model is outlining the nuclei…";
    const { outlines, type: types } = await client
      .infer(this.#model, this.#slide.name, asked.box)
      .finally(() => this.#showState());
    if (this.#draft.state !== asked) return; // the user has gone on meanwhile
    const round = (point) => point.map((value) => Math.round(value * 100) / 100);
    const nuclei = outlines.map((ring, index) => ({ ring: ring.map(round), kind: types?.[index] ?? UNTYPED }));
    const marked = asked.shapes.filter((shape) => !isNucleus(shape));
    this.#draft.change({ shapes: [...nuclei, ...marked], isEdited: marked.length > 0 });
  }

  async #submit(layers) {
    const sent = this.#draft.state;
    // A split or a merge at the edge can leave a nucleus whose centre is outside.
    const shapes = sent.shapes.filter((shape) => !isNucleus(shape) || isInRegion(sent.box, shape.ring));
    const count = shapes.filter(isNucleus).length;
    if (!count && !confirm("No nucleus is outlined. Teach the model that this region has none?")) return;
    await client.submit(this.#slide.name, sent.box, shapes);
    layers.addSubmitted(sent.box);
    if (this.#draft.state === sent) this.#draft.start(null);
    notify(`Submitted ${formatNumber(count)} nuclei. Go on to the next region, or start training.`, "outcome", "done");
  }

  #showState() {
    const { box, shapes } = this.#draft.state;
    for (const id of ["outline", "submit", "discard"]) byId(id).disabled = !box;
    const count = formatNumber(shapes.filter(isNucleus).length);
    byId("draft-state").textContent = box ? `${count} nuclei, not yet submitted. This browser keeps them.` : "";
  }
}
