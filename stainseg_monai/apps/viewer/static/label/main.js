// The page of the Label server: the viewer, with tools to correct nuclei and to train on the corrections.

import { recall } from "../shared/address.js";
import { byId, onKey } from "../shared/dom.js";
import { refusal, reporting } from "../shared/notices.js";
import { request } from "../shared/requests.js";
import { createMap } from "../shared/slide_map.js";
import { pickSlide } from "../shared/slide_picker.js";
import { addStains } from "../shared/stains.js";
import * as client from "./client.js";
import { Draft } from "./draft.js";
import { Edits } from "./edits.js";
import { DraftLayers } from "./layers.js";
import { Regions } from "./regions.js";
import { addTools } from "./tools.js";
import { addTraining } from "./training.js";

/** Fill a list with the server's choices. The browser remembers the one taken; at first it is the server's default. */
function offer(id, choices, onChange = () => {}) {
  const [list, key] = [byId(id), `stainseg ${id}`];
  list.append(
    ...Object.keys(choices).map((name) => Object.assign(new Option(name), { title: choices[name].description })),
  );
  if (Object.hasOwn(choices, localStorage.getItem(key))) list.value = localStorage.getItem(key);
  list.onchange = () => onChange(localStorage.setItem(key, list.value));
  return list.value;
}

function addUndo(draft) {
  const keys = { undo: ["Ctrl+z"], redo: ["Ctrl+y", "Ctrl+Shift+z"] };
  for (const [step, names] of Object.entries(keys)) {
    byId(step).onclick = () => draft[step]();
    names.forEach((name) => onKey(name, () => draft[step]()));
  }
  const showState = () => ([byId("undo").disabled, byId("redo").disabled] = [!draft.canUndo, !draft.canRedo]);
  draft.addEventListener("change", showState);
  showState();
}

reporting(async () => {
  const [info, images] = await Promise.all([client.info(), client.images()]);
  const slides = Object.entries(images).map(([name, { labels }]) => ({
    name,
    caption: labels.final ? `${name} ✓` : name,
  }));
  if (!slides.length) throw refusal("The studies folder holds no slide. Put some there, and reload this page.");
  const model = offer("model", info.models, () => location.reload());
  offer("strategy", info.strategies);
  addTraining(model, info);

  const hasPlace = recall("x") !== null;
  const slide = await request("viewer/slide", { slide: pickSlide(slides) });
  const map = createMap(slide);
  addStains(map, slide);
  const { colours } = info.models[model];
  const draft = new Draft(slide.identity);
  const layers = new DraftLayers(map, slide, draft, colours);
  const regions = new Regions(map, slide, draft, layers, model);
  const pickTool = addTools(map, draft, new Edits(draft, slide.mpp), layers, colours, async (corners) => {
    await regions.startDrawn(corners);
    pickTool("Select");
  });
  addUndo(draft);
  byId("draw-region").onclick = () => pickTool("Region");
  onKey("b", () => pickTool("Region"));
  byId("show-nuclei").onchange = ({ target }) => layers.showShapes(target.checked);
  onKey("o", () => byId("show-nuclei").click());
  await regions.resume(hasPlace);
})();
