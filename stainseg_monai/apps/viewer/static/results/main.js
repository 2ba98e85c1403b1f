// The page of `stainseg view`.

import { byId, element, formatNumber } from "../shared/dom.js";
import { notify, reporting } from "../shared/notices.js";
import { request } from "../shared/requests.js";
import { createMap } from "../shared/slide_map.js";
import { pickSlide } from "../shared/slide_picker.js";
import { addStains } from "../shared/stains.js";
import { addLeftOut } from "./left_out.js";
import { addNuclei } from "./nuclei.js";
import { addRegions } from "./regions.js";

function showFacts({ nuclei, tissue_mm2, mpp, flags, notices }) {
  const [count, area, scale] = [nuclei, tissue_mm2, mpp].map(formatNumber);
  byId("facts").append(`${count} nuclei in ${area} mm² of tissue, scanned at ${scale} µm per pixel`);
  byId("flags").append(...flags.map((text) => element("li", {}, text)));
  notices.forEach((text) => notify(text));
}

reporting(async () => {
  const result = await request("viewer/slide", { slide: pickSlide(await request("viewer/slides")) });
  showFacts(result);
  const map = createMap(result);
  addStains(map, result);
  if (result.has_nuclei) addNuclei(map, result);
  await Promise.all([addLeftOut(map, result), addRegions(map, result)]);
})();
