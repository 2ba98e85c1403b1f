// MONAI Label's REST API, the same that QuPath's extension and other clients use.

import { request } from "../shared/requests.js";
import { asapXml } from "./asap.js";

const post = (path, query, body) =>
  request(path, query, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const info = () => request("info/");

export const images = async () => (await request("datastore/", { output: "all" })).objects;

/** The next region to correct: its slide, and its box as [left, top, right, bottom]. */
export async function nextRegion(strategy, model, side) {
  const {
    id,
    bbox: [x, y, width, height],
  } = await post(`activelearning/${strategy}`, {}, { model, patch_size: [side, side] });
  return { slide: id, box: [x, y, x + width, y + height] };
}

/** The model's `outlines` in a box, with each one's `type` if it gives any. */
export function infer(model, image, [left, top, right, bottom]) {
  const region = { location: [left, top], size: [right - left, bottom - top] };
  return post(`infer/wsi/${encodeURIComponent(model)}`, { image, output: "json" }, region);
}

export function submit(image, box, shapes) {
  const body = new FormData();
  body.append("label", new Blob([asapXml(box, shapes)]), "label.xml");
  return request("datastore/label", { image, tag: "final" }, { method: "PUT", body });
}

export const train = (model) => post(`train/${encodeURIComponent(model)}`, {}, {});

export const restore = (model, round) => post(`train/${encodeURIComponent(model)}`, {}, { restore: round });

export const stopTraining = () => request("train/", {}, { method: "DELETE" });
