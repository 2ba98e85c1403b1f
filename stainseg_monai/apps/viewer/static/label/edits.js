// What each tool does to the draft. A `stroke` is the pointer's path in slide coordinates; a click gives one point.

import { refusal } from "../shared/notices.js";
import { IGNORED, isNucleus } from "./draft.js";
import { area, centroid, contains, enclosed, innerPoint, merge, polygon, split } from "./geometry.js";

const MIN_NUCLEUS_UM2 = 2;
const MAX_NUCLEUS_UM2 = 2000; // the server learns no larger shape as a nucleus
const MERGED_GAP_UM = 3;

export const isInRegion = (box, ring) => ol.extent.containsCoordinate(box, centroid(ring));

export class Edits {
  #draft;
  #mpp;

  constructor(draft, mpp) {
    this.#draft = draft;
    this.#mpp = mpp;
  }

  /** The nuclei that a stroke touches, or else the areas marked as not to be judged. */
  touched(stroke) {
    const line = stroke.length > 1 && new ol.geom.LineString(stroke);
    const count = line ? Math.ceil((line.getLength() * this.#mpp) / 0.5) + 1 : 0;
    const points = line ? Array.from({ length: count + 1 }, (_, step) => line.getCoordinateAt(step / count)) : stroke;
    const extent = ol.extent.boundingExtent(stroke);
    const shapes = this.#draft.state.shapes.filter(({ ring }) => {
      const shape = ol.extent.intersects(extent, ol.extent.boundingExtent(ring)) && polygon(ring);
      return shape && points.some((point) => shape.intersectsCoordinate(point));
    });
    return shapes.some(isNucleus) ? shapes.filter(isNucleus) : shapes;
  }

  add(stroke, kind) {
    this.#draft.edit([], [{ ring: this.#nucleusRing(stroke), kind }]);
  }

  /** The new outline replaces the `selected` nucleus, or else the one that it lies over. */
  redraw(stroke, selected) {
    const ring = this.#nucleusRing(stroke);
    const centre = centroid(ring);
    const distance = (shape) => Math.hypot(...centroid(shape.ring).map((value, axis) => value - centre[axis]));
    const overlaps = (shape) => contains(shape.ring, centre) || contains(ring, innerPoint(shape.ring));
    const old =
      selected ??
      this.#draft.state.shapes
        .filter(isNucleus)
        .filter(overlaps)
        .sort((a, b) => distance(a) - distance(b))[0];
    if (!old) throw refusal("No outline lies there to be redrawn. For a new nucleus, use Add.");
    this.#draft.edit([old], [{ ring, kind: old.kind }]);
  }

  split(stroke) {
    const cuts = this.touched(stroke)
      .filter(isNucleus)
      .map((shape) => ({
        shape,
        rings: split(shape.ring, stroke).filter((ring) => this.#um2(ring) >= MIN_NUCLEUS_UM2),
      }))
      .filter(({ rings }) => rings.length > 1);
    if (!cuts.length) throw refusal("To split a nucleus, draw a line right across it, from outside to outside.");
    const parts = cuts.flatMap(({ shape, rings }) => rings.map((ring) => ({ ring, kind: shape.kind })));
    this.#draft.edit(
      cuts.map(({ shape }) => shape),
      parts,
    );
  }

  /** The merged nucleus has the type of its largest part. */
  merge(shapes) {
    const parts = shapes.filter(isNucleus).sort((a, b) => area(b.ring) - area(a.ring));
    if (parts.length < 2) throw refusal("To merge nuclei, drag from one into the other.");
    const ring = merge(
      parts.map((part) => part.ring),
      MERGED_GAP_UM / this.#mpp,
    );
    if (!ring) throw refusal("These outlines lie too far apart to merge. Delete one, and redraw the other.");
    this.#draft.edit(parts, [{ ring: this.#checkSize(ring), kind: parts[0].kind }]);
  }

  remove(shapes) {
    if (shapes.length) this.#draft.edit(shapes, []);
  }

  retype(shapes, kind) {
    const changed = shapes.filter((shape) => isNucleus(shape) && shape.kind !== kind);
    if (changed.length)
      this.#draft.edit(
        changed,
        changed.map(({ ring }) => ({ ring, kind })),
      );
  }

  ignore(stroke) {
    const ring = enclosed(stroke);
    if (!ring) throw refusal("Hold the button down, and draw around what cannot be judged.");
    this.#draft.edit([], [{ ring, kind: IGNORED }]);
  }

  #um2(ring) {
    return area(ring) * this.#mpp ** 2;
  }

  #checkSize(ring) {
    if (this.#um2(ring) > MAX_NUCLEUS_UM2) throw refusal("That outline is too large for one nucleus.");
    return ring;
  }

  #nucleusRing(stroke) {
    const ring = enclosed(stroke);
    if (!ring || this.#um2(ring) < MIN_NUCLEUS_UM2) throw refusal("Hold the button down, and draw around the nucleus.");
    if (!isInRegion(this.#draft.state.box, ring)) {
      throw refusal("The centre of that nucleus lies outside the region, so it needs no outline.");
    }
    return this.#checkSize(ring);
  }
}
