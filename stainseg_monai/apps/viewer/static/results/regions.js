// The regions that were analysed: drawn with their names, and listed with their counts.

import { byId, checkbox, element, formatNumber } from "../shared/dom.js";
import { request } from "../shared/requests.js";
import { flipBox, showBox } from "../shared/slide_map.js";

const STYLE = [
  { "stroke-color": "#fff", "stroke-width": 4 },
  {
    "stroke-color": "#111",
    "stroke-width": 2,
    "text-value": ["get", "name"],
    "text-font": "600 14px system-ui, sans-serif",
    "text-fill-color": "#111",
    "text-stroke-color": "#fff",
    "text-stroke-width": 4,
  },
];

export async function addRegions(map, result) {
  if (!result.has_regions) return;
  const regions = await request("viewer/regions", { slide: result.name });
  const features = regions.map(({ name, geometry }) => {
    const shape = new ol.format.GeoJSON().readGeometry(geometry);
    shape.scale(1, -1, [0, 0]);
    return new ol.Feature({ geometry: shape, name });
  });
  const layer = new ol.layer.Vector({ source: new ol.source.Vector({ features }), style: STYLE, zIndex: 4 });
  map.addLayer(layer);

  const rows = regions.map(({ name, kind, nuclei }, index) => {
    const onclick = () => showBox(map, flipBox(features[index].getGeometry().getExtent()));
    const link = element("button", { className: "link", onclick }, kind && kind !== name ? `${name} (${kind})` : name);
    const count = element("span", { className: "count" }, nuclei === null ? "" : `${formatNumber(nuclei)} nuclei`);
    return element("li", { className: "row" }, link, count);
  });
  const heading = element(
    "h2",
    {},
    checkbox(true, (isShown) => layer.setVisible(isShown), "Regions"),
  );
  byId("regions").append(heading, element("ul", {}, ...rows));
  byId("regions").hidden = false;
}
