// The outlines of one view. All of a colour are one geometry, since thousands of features are slow to build and draw.

import { flip } from "../shared/slide_map.js";

const THIN_FROM_UM_PER_PIXEL = 0.5;

export class Outlines {
  #ids;
  #rings;

  /** `answer` is the server's. A result without outlines gives `centres`, which are shown as dots. */
  constructor(answer, colourOf) {
    this.#ids = answer.ids;
    this.#rings = answer.rings ?? answer.centres.map((centre) => [centre]);
    const byColour = new Map();
    this.#rings.forEach((ring, index) => {
      const colour = colourOf(index);
      if (!byColour.has(colour)) byColour.set(colour, { flat: [], ends: [] });
      const { flat, ends } = byColour.get(colour);
      for (const point of ring) flat.push(point[0], -point[1]);
      ends.push(flat.length);
    });
    const features = [...byColour].map(([colour, { flat, ends }]) => {
      const geometry = answer.rings
        ? new ol.geom.MultiLineString(flat, "XY", ends)
        : new ol.geom.MultiPoint(flat, "XY");
      return new ol.Feature({ geometry, colour });
    });
    this.source = new ol.source.Vector({ features, useSpatialIndex: false });
  }

  /** The `id` and `geometry` of the nucleus under a point of the map, or else of one within `tolerance` of it. */
  at(coordinate, tolerance) {
    const around = ol.extent.buffer([...coordinate, ...coordinate], tolerance);
    const near = this.#rings
      .map((ring, index) => {
        const geometry = ring.length > 1 ? new ol.geom.Polygon([ring.map(flip)]) : new ol.geom.Point(flip(ring[0]));
        return { id: this.#ids[index], geometry };
      })
      .filter(({ geometry }) => geometry.intersectsExtent(around));
    return near.find(({ geometry }) => geometry.intersectsCoordinate(coordinate)) ?? near[0];
  }
}

export const outlineStyle = (mpp) => (feature, resolution) => {
  const color = feature.get("colour");
  const width = resolution * mpp > THIN_FROM_UM_PER_PIXEL ? 1 : 2;
  const dot = new ol.style.Circle({ radius: 2 * width, fill: new ol.style.Fill({ color }) });
  return new ol.style.Style({ stroke: new ol.style.Stroke({ color, width }), image: dot });
};
