// The OpenLayers map of a slide. Its coordinates are level-0 pixels, with y negated because a map's y points up.

import { recall, remember } from "./address.js";
import { notify, reporting } from "./notices.js";
import { request, url } from "./requests.js";

const FINEST_UM_PER_PIXEL = 0.03;

/** Slide coordinates to the map's, or back. */
export const flip = ([x, y]) => [x, -y];

/** [left, top, right, bottom] on the slide to an extent of the map, or back. */
export const flipBox = ([left, top, right, bottom]) => [left, -bottom, right, -top];

/** Zoom to a box of the slide, clear of the overview. */
export function showBox(map, box) {
  const overviewWidth = map.getViewport().querySelector(".overview")?.offsetWidth ?? 0;
  map.getView().fit(flipBox(box), { padding: [24, 24 + overviewWidth, 24, 24] });
}

/** `slide` has `width`, `height`, `mpp` and the box that was `scanned`. */
export function createMap(slide) {
  const extent = flipBox([0, 0, slide.width, slide.height]);
  const projection = new ol.proj.Projection({
    code: "slide",
    units: "pixels",
    extent,
    metersPerUnit: slide.mpp * 1e-6,
    getPointResolution: (resolution) => resolution,
  });
  const view = new ol.View({
    projection,
    extent,
    constrainOnlyCenter: true,
    enableRotation: false,
    minResolution: FINEST_UM_PER_PIXEL / slide.mpp,
    maxResolution: Math.max(slide.width, slide.height) / 200,
  });
  const map = new ol.Map({
    target: "map",
    view,
    keyboardEventTarget: document,
    interactions: ol.interaction.defaults.defaults({ doubleClickZoom: false, shiftDragZoom: false }),
    controls: [
      new ol.control.Zoom(),
      new ol.control.ZoomToExtent({ extent: flipBox(slide.scanned), label: "▢", tipLabel: "Whole slide" }),
      new ol.control.ScaleLine({ minWidth: 80 }),
    ],
  });
  followAddress(map, slide);
  return map;
}

function followAddress(map, slide) {
  const view = map.getView();
  const [x, y, scale] = ["x", "y", "scale"].map((name) => parseFloat(recall(name)));
  if (Number.isFinite(x + y) && scale > 0) {
    view.setResolution(scale / slide.mpp);
    view.setCenter(flip([x, y]));
  } else {
    showBox(map, slide.scanned);
  }
  map.on("moveend", () => {
    const [x, y] = flip(view.getCenter()).map(Math.round);
    remember({ x, y, scale: Number((view.getResolution() * slide.mpp).toPrecision(4)) });
  });
}

/** A layer of one stain's tiles. `tiles` is the server's description of them, and `query` names the slide and stain. */
export function tileLayer(slide, tiles, query) {
  const extent = flipBox([0, 0, slide.width, slide.height]);
  const resolutions = tiles.factors.toReversed();
  const tileQuery = ([level, column, row]) => ({ ...query, factor: resolutions[level], column, row });
  const source = new ol.source.TileImage({
    tileGrid: new ol.tilegrid.TileGrid({ extent, resolutions, tileSize: tiles.side }),
    tileUrlFunction: (tile) => url("viewer/tile", tileQuery(tile)),
    transition: 0,
  });
  // An image's error event carries no reason, so the server is asked for it.
  source.once(
    "tileloaderror",
    reporting(({ tile }) => request("viewer/tile", tileQuery(tile.getTileCoord()))),
  );
  if (!tiles.is_whole)
    notify("This large slide is stored without a pyramid, so its own pixels show only when zoomed in.");
  return new ol.layer.Tile({ source, extent, maxResolution: tiles.is_whole ? Infinity : resolutions[0] * 1.5 });
}

/** A layer of one picture that covers the slide from its corner to `size`. */
export function pictureSource(picture, size, interpolate = true) {
  return new ol.source.ImageStatic({ url: picture, imageExtent: flipBox([0, 0, ...size]), interpolate });
}
