// Show the original stain, the normalized one, or both with a divider to swipe.

import { recall, remember } from "./address.js";
import { byId, element, key, onKey, pressOne } from "./dom.js";
import { addOverview } from "./overview.js";
import { tileLayer } from "./slide_map.js";

const TITLES = { original: "Original", normalized: "Normalized", swipe: "Swipe" };

/** `slide.stains` describes the tiles of each stain that the server has. */
export function addStains(map, slide) {
  const stains = Object.keys(slide.stains);
  const query = (stain) => ({ slide: slide.name, stain });
  const layers = Object.fromEntries(
    stains.map((stain) => [stain, tileLayer(slide, slide.stains[stain], query(stain))]),
  );
  Object.values(layers).forEach((layer) => map.addLayer(layer));
  const whole = stains.find((stain) => slide.stains[stain].is_whole);
  addOverview(map, slide, slide.stains[whole], query(whole));

  const panel = byId("stain");
  if (stains.length < 2) {
    panel.append(stains.length ? `Showing the ${stains[0]} stain.` : "This result has no picture to show.");
    return;
  }
  const divider = addDivider(map, layers.normalized);
  const buttons = element("div", { className: "buttons" });
  panel.append(element("h2", {}, "Stain ", key("V")), buttons);
  let shown;
  const choices = Object.entries(TITLES).map(([value, title]) => ({ value, label: [title] }));
  const choose = pressOne(buttons, choices, (stain) => {
    remember({ stain: (shown = stain) });
    layers.original.setVisible(stain !== "normalized");
    layers.normalized.setVisible(stain !== "original");
    divider.hidden = stain !== "swipe";
    map.render();
  });
  choose(Object.hasOwn(TITLES, recall("stain")) ? recall("stain") : (whole ?? "original"));
  onKey("v", () => choose(shown === "original" ? "normalized" : "original"));
}

/** While the divider is shown, `layer` is drawn only to its right. */
function addDivider(map, layer) {
  const labels = [TITLES.original, TITLES.normalized].map((title) => element("span", {}, title));
  const divider = element("div", { className: "swipe" }, ...labels);
  let share;
  const moveTo = (wanted) => {
    share = Math.min(Math.max(wanted, 0.02), 0.98);
    divider.style.left = `${share * 100}%`;
    map.render();
  };
  moveTo(0.5);
  divider.onpointerdown = ({ pointerId }) => divider.setPointerCapture(pointerId);
  divider.onpointermove = (event) => event.buttons && moveTo(map.getEventPixel(event)[0] / map.getSize()[0]);
  map.addControl(new ol.control.Control({ element: divider }));

  layer.on("prerender", (event) => {
    event.context.save();
    if (divider.hidden) return;
    const [width, height] = map.getSize();
    const [left, top] = ol.render.getRenderPixel(event, [width * share, 0]);
    const [right, bottom] = ol.render.getRenderPixel(event, [width, height]);
    event.context.beginPath();
    event.context.rect(left, top, right - left, bottom - top);
    event.context.clip();
  });
  layer.on("postrender", ({ context }) => context.restore());
  return divider;
}
