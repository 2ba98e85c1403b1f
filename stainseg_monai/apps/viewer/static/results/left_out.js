// The tissue that was left out of the counts, as under ink or out of focus.

import { byId, checkbox, element, formatNumber, swatch } from "../shared/dom.js";
import { url } from "../shared/requests.js";
import { pictureSource } from "../shared/slide_map.js";

export function addLeftOut(map, { name, width, height, left_out: { kinds, is_mapped } }) {
  if (!kinds.length) return;
  const panel = byId("left-out");
  const rows = kinds.map(({ title, colour, mm2 }) => {
    const area = element("span", { className: "count" }, `${formatNumber(mm2)} mm²`);
    return element("div", { className: "row" }, ...(is_mapped ? [swatch(colour)] : []), title, area);
  });
  const heading = "Left out of the counts";
  if (is_mapped) {
    const source = pictureSource(url("viewer/left_out", { slide: name }), [width, height], false);
    const layer = new ol.layer.Image({ source, opacity: 0.45, zIndex: 2 });
    map.addLayer(layer);
    panel.append(
      element(
        "h2",
        {},
        checkbox(true, (isShown) => layer.setVisible(isShown), heading),
      ),
      ...rows,
    );
  } else {
    const hint = "This result does not record where. Run the slide again to see it.";
    panel.append(element("h2", {}, heading), ...rows, element("p", { className: "hint" }, hint));
  }
  panel.hidden = false;
}
