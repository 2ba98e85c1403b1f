// The draft on the slide: its region, its shapes and the selection, and the regions that were submitted before.

import { flip, flipBox } from "../shared/slide_map.js";
import { IGNORED, UNTYPED } from "./draft.js";
import { polygon } from "./geometry.js";

const LABEL = { "text-font": "600 13px system-ui, sans-serif", "text-stroke-color": "#fff", "text-stroke-width": 3 };
const STYLES = {
  submitted: {
    "stroke-color": "#0a7d33",
    "stroke-width": 2,
    "text-value": "Submitted",
    ...LABEL,
  },
  outside: { "stroke-color": "#111", "stroke-width": 2, "fill-color": "#ffffff66" },
  shapes: [
    {
      filter: ["==", ["get", "kind"], IGNORED],
      style: {
        "stroke-color": "#222",
        "stroke-width": 2,
        "stroke-line-dash": [6, 5],
        "fill-color": "#88888899",
        "text-value": "Can't judge",
        ...LABEL,
      },
    },
    { else: true, style: { "stroke-color": ["get", "colour"], "stroke-width": 2 } },
  ],
  selection: { "stroke-color": "#fff", "stroke-width": 3, "fill-color": "#ffffff55" },
};

const boxShape = (box) => ol.geom.Polygon.fromExtent(flipBox(box));

export class DraftLayers {
  #layers = {};
  #features = new WeakMap();
  #colours;

  constructor(map, slide, draft, colours) {
    this.#colours = colours;
    for (const [name, style] of Object.entries(STYLES)) {
      map.addLayer((this.#layers[name] = new ol.layer.Vector({ source: new ol.source.Vector(), style, zIndex: 1 })));
    }
    slide.submitted.forEach((box) => this.addSubmitted(box));
    const show = () => {
      const { box, shapes } = draft.state;
      const outside = boxShape([0, 0, slide.width, slide.height]);
      if (box) outside.appendLinearRing(boxShape(box).getLinearRing(0));
      this.#fill("outside", box ? [new ol.Feature(outside)] : []);
      this.#fill(
        "shapes",
        shapes.map((shape) => this.#feature(shape)),
      );
    };
    draft.addEventListener("change", show);
    show();
  }

  addSubmitted(box) {
    this.#layers.submitted.getSource().addFeature(new ol.Feature(boxShape(box)));
  }

  highlight(shapes) {
    this.#fill(
      "selection",
      shapes.map((shape) => this.#feature(shape)),
    );
  }

  showShapes(isShown) {
    this.#layers.shapes.setVisible(isShown);
  }

  #feature(shape) {
    if (!this.#features.has(shape)) {
      const colour = this.#colours[shape.kind] ?? this.#colours[UNTYPED];
      this.#features.set(shape, new ol.Feature({ geometry: polygon(shape.ring.map(flip)), kind: shape.kind, colour }));
    }
    return this.#features.get(shape);
  }

  #fill(name, features) {
    const source = this.#layers[name].getSource();
    source.clear(true);
    source.addFeatures(features);
  }
}
