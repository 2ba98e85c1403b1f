// The pointer as a pen. The right or middle button, or a held Space, still moves the slide.

import { flip } from "../shared/slide_map.js";

const STYLE = [
  { "stroke-color": "#000", "stroke-width": 4 },
  { "stroke-color": "#fff", "stroke-width": 2 },
];

/**
 * `activeTool()` gives the tool in hand. If it has `onStroke`, that is called with each finished stroke, in slide
 * coordinates. If it `isBox`, the stroke is shown as a rectangle.
 */
export function addPen(map, activeTool) {
  const trail = new ol.Feature();
  map.addLayer(new ol.layer.Vector({ source: new ol.source.Vector({ features: [trail] }), style: STYLE, zIndex: 9 }));
  let points = null;
  let isSpaceHeld = false;
  for (const type of ["keydown", "keyup"]) {
    addEventListener(type, (event) => {
      if (event.key === "Escape") trail.setGeometry((points = null));
      if (event.key !== " " || !map.getViewport().matches(":hover")) return;
      isSpaceHeld = type === "keydown";
      event.preventDefault();
    });
  }
  addEventListener("keyup", ({ key }) => key === " " && (isSpaceHeld = false));

  const pen = new ol.interaction.Pointer({
    handleDownEvent({ originalEvent, coordinate }) {
      points = activeTool().onStroke && originalEvent.button === 0 && !isSpaceHeld ? [coordinate] : null;
      return points !== null;
    },
    handleDragEvent({ coordinate }) {
      if (!points) return;
      points = activeTool().isBox ? [points[0], coordinate] : [...points, coordinate];
      const box = activeTool().isBox && ol.geom.Polygon.fromExtent(ol.extent.boundingExtent(points));
      trail.setGeometry(box || new ol.geom.LineString(points));
    },
    handleUpEvent() {
      trail.setGeometry(null);
      if (points) activeTool().onStroke?.(points.map(flip));
      return false;
    },
  });
  map.addInteraction(pen);
  map.addInteraction(new ol.interaction.DragPan({ condition: ({ originalEvent }) => originalEvent.button > 0 }));
  map.getViewport().oncontextmenu = (event) => event.preventDefault();
}
