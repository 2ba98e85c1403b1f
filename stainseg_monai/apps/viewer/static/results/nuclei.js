// The nuclei of the view: outlines when zoomed in, and else the density map.

import { recall, remember } from "../shared/address.js";
import { byId, onKey } from "../shared/dom.js";
import { reporting } from "../shared/notices.js";
import { request } from "../shared/requests.js";
import { flipBox, pictureSource } from "../shared/slide_map.js";
import { Colouring } from "./colouring.js";
import { addInspector } from "./inspector.js";
import { Outlines, outlineStyle } from "./outlines.js";

const COARSEST_UM_PER_PIXEL = 0.8;
const MARGIN_PIXELS = 30;
const REACH_UM = 25; // a nucleus whose centre is this far outside the view may still reach into it

export function addNuclei(map, result) {
  const outlines = new ol.layer.Vector({ zIndex: 3, renderOrder: null, style: outlineStyle(result.mpp) });
  const density = new ol.layer.Image({
    zIndex: 1,
    opacity: 0.55,
    extent: flipBox([0, 0, result.width, result.height]),
  });
  const colouring = new Colouring(result, () => update());
  const toggle = byId("show-nuclei");
  let loaded = { outlines: {}, density: {} };
  let latest = 0;

  async function fetchOutlines(query) {
    const view = map.getView();
    const needed = ol.extent.buffer(view.calculateExtent(), REACH_UM / result.mpp);
    const held = loaded.outlines;
    if (held.key === JSON.stringify(query) && ol.extent.containsExtent(held.extent, needed)) return held;
    const extent = ol.extent.buffer(needed, MARGIN_PIXELS * view.getResolution());
    const answer = await request("viewer/outlines", { ...query, box: flipBox(extent).map(Math.round) });
    if (!answer.ids) return {}; // too many to draw
    const shapes = new Outlines(answer, (index) => colouring.colourOf(answer, index));
    return { key: JSON.stringify(query), extent, shapes, source: shapes.source, answer };
  }

  async function fetchDensity(query) {
    if (loaded.density.key === JSON.stringify(query)) return loaded.density;
    const answer = await request("viewer/density", query);
    return { key: JSON.stringify(query), source: pictureSource(answer.picture, answer.size), answer };
  }

  function show(layer, state) {
    for (const each of [outlines, density]) each.setVisible(each === layer);
    byId("nuclei-state").textContent = state;
  }

  const update = reporting(async () => {
    const ticket = ++latest;
    remember({ nuclei: toggle.checked ? null : "off" });
    if (!toggle.checked) return show(null, "");
    const isNear = map.getView().getResolution() * result.mpp <= COARSEST_UM_PER_PIXEL;
    byId("nuclei").ariaBusy = true;
    if (!byId("nuclei-state").textContent) byId("nuclei-state").textContent = "Loading…";
    const near = isNear ? await fetchOutlines(colouring.query) : {};
    const chosen = near.source ? near : await fetchDensity(colouring.query);
    if (ticket !== latest) return;
    const layer = near.source ? outlines : density;
    loaded = { ...loaded, [near.source ? "outlines" : "density"]: chosen };
    layer.setSource(chosen.source);
    colouring.showScale(chosen.answer);
    const blending = !chosen.answer.range ? "Where types mix, their colours blend. " : "";
    show(layer, near.source ? "Click a nucleus for its measurements." : `${blending}Zoom in for outlines.`);
    map.once("rendercomplete", () => {
      if (ticket === latest) byId("nuclei").ariaBusy = false;
    });
    map.render();
  });

  map.addLayer(density);
  map.addLayer(outlines);
  addInspector(map, outlines, result, () => loaded.outlines.shapes);
  byId("nuclei").hidden = false;
  toggle.checked = recall("nuclei") !== "off";
  toggle.onchange = update;
  onKey("o", () => toggle.click());
  map.on("moveend", update);
}
