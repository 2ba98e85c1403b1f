// The whole slide in a corner, with the view marked on it. OpenLayers' own overview zooms along with the map.

import { element } from "./dom.js";
import { url } from "./requests.js";
import { flip, flipBox } from "./slide_map.js";

export function addOverview(map, slide, tiles, query) {
  const [left, top, right, bottom] = slide.scanned;
  const scale = Math.min(180, innerWidth / 4) / Math.max(right - left, bottom - top);
  const place = (node, [x0, y0, x1, y1]) => {
    const box = { left: x0 - left, top: y0 - top, width: x1 - x0, height: y1 - y0 };
    for (const [name, length] of Object.entries(box)) node.style[name] = `${length * scale}px`;
  };
  const marker = element("div");
  const frame = element("div", { className: "overview", ariaLabel: "Overview" }, marker);
  Object.assign(frame.style, { width: `${(right - left) * scale}px`, height: `${(bottom - top) * scale}px` });
  if (tiles?.is_whole) {
    const factor = tiles.factors.at(-1);
    const picture = element("img", { src: url("viewer/tile", { ...query, factor, column: 0, row: 0 }), alt: "" });
    place(picture, [0, 0, tiles.side * factor, tiles.side * factor]);
    frame.prepend(picture);
  }
  frame.onpointerdown = frame.onpointermove = ({ buttons, offsetX, offsetY }) => {
    if (buttons) map.getView().setCenter(flip([left + offsetX / scale, top + offsetY / scale]));
  };
  map.on("postrender", () => {
    place(marker, flipBox(ol.extent.getIntersection(map.getView().calculateExtent(), flipBox(slide.scanned))));
  });
  map.addControl(new ol.control.Control({ element: frame }));
}
