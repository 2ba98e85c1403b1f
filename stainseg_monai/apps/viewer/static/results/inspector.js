// A click on a nucleus marks it and shows its measurements.

import { byId, element, formatNumber, onKey } from "../shared/dom.js";
import { reporting } from "../shared/notices.js";
import { request } from "../shared/requests.js";
import { title } from "./colouring.js";

const TOLERANCE_PIXELS = 6;

function text(column, value) {
  if (column === "on_border") return value ? "yes" : "no";
  return typeof value === "number" ? formatNumber(value) : value;
}

/** `outlines` is their layer, and `shown()` gives the `Outlines` that it holds. */
export function addInspector(map, outlines, result, shown) {
  const marked = new ol.source.Vector();
  const style = [
    { "stroke-color": "#000", "stroke-width": 5, "circle-radius": 7, "circle-fill-color": "#000" },
    { "stroke-color": "#fff", "stroke-width": 2.5, "circle-radius": 5, "circle-fill-color": "#fff" },
  ];
  const layer = new ol.layer.Vector({ source: marked, style, zIndex: 5 });
  map.addLayer(layer);
  outlines.on("change:visible", () => layer.setVisible(outlines.getVisible()));
  const panel = byId("nucleus");

  const inspect = reporting(async (nucleus) => {
    marked.clear();
    panel.hidden = true;
    if (!nucleus) return;
    const mark = new ol.Feature(nucleus.geometry);
    marked.addFeature(mark);
    const { id, type, type_confidence, ...measured } = await request("viewer/nucleus", {
      slide: result.name,
      id: nucleus.id,
    });
    if (!marked.hasFeature(mark)) return;
    const rows = Object.entries({ type, type_confidence, ...measured })
      .filter(([, value]) => value !== undefined)
      .map(([name, value]) => element("tr", {}, element("th", {}, title(name)), element("td", {}, text(name, value))));
    panel.replaceChildren(element("h2", {}, `Nucleus ${id}`), element("table", {}, ...rows));
    panel.hidden = false;
    panel.scrollIntoView({ block: "nearest" });
  });

  map.on("click", ({ coordinate }) => {
    if (outlines.getVisible()) inspect(shown()?.at(coordinate, TOLERANCE_PIXELS * map.getView().getResolution()));
  });
  onKey("Escape", () => inspect());
}
