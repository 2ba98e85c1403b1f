// The tools for correcting: their buttons and keys, the selection, and the type in hand.

import { byId, element, key, onKey, pressOne, swatch } from "../shared/dom.js";
import { dismiss, refusal, reporting } from "../shared/notices.js";
import { flip } from "../shared/slide_map.js";
import { UNTYPED, isNucleus } from "./draft.js";
import { addPen } from "./strokes.js";

/** `colours` has each kind of nucleus, and `onBox` takes a region that was drawn. Returns a function that picks a tool. */
export function addTools(map, draft, edits, layers, colours, onBox) {
  let selection = [];
  let kind = UNTYPED;
  let active;
  const select = (shapes) => layers.highlight((selection = shapes));
  const editing = (action) =>
    reporting((argument) => {
      dismiss("outcome");
      if (!draft.state.box) throw refusal("Choose a region first: go to the next one, or draw one.");
      action(argument);
    });
  // Such a tool works on what it is dragged over, or at once on the selection.
  const onShapes = (action) => ({
    onShapes: editing(action),
    onStroke: editing((stroke) => action(edits.touched(stroke))),
  });
  const drawing = (action) => ({ onStroke: editing(action) });

  const tools = {
    Select: { key: "S", hint: "Drag to move the slide. Click a nucleus to select it; Shift adds more." },
    Add: {
      key: "A",
      hint: "Draw around a nucleus that has no outline.",
      ...drawing((stroke) => edits.add(stroke, kind)),
    },
    Delete: {
      key: "D",
      hint: "Click an outline, or drag over several.",
      ...onShapes((shapes) => edits.remove(shapes)),
    },
    Redraw: {
      key: "R",
      hint: "Draw a better outline over the old one.",
      ...drawing((stroke) => edits.redraw(stroke, selection.find(isNucleus))),
    },
    Split: { key: "X", hint: "Draw a line right across an outline.", ...drawing((stroke) => edits.split(stroke)) },
    Merge: { key: "M", hint: "Drag from one outline into the next.", ...onShapes((shapes) => edits.merge(shapes)) },
    Retype: {
      key: "T",
      hint: "Choose a type, then click nuclei or drag over them.",
      onStroke: editing((stroke) => edits.retype(edits.touched(stroke), kind)),
    },
    "Can't judge": {
      key: "I",
      hint: "Draw around what you cannot judge. Nothing is learnt there.",
      ...drawing((stroke) => edits.ignore(stroke)),
    },
    Region: { hint: "Drag a rectangle on the slide.", isBox: true, onStroke: reporting(onBox) },
  };
  const buttons = Object.entries(tools).filter(([, tool]) => tool.key);
  const choices = buttons.map(([name, tool]) => ({ value: name, label: [name, key(tool.key)], title: tool.hint }));
  const pick = pressOne(byId("tools"), choices, (name) => {
    if (selection.length && tools[name].onShapes) {
      tools[name].onShapes(selection);
      return pick("Select");
    }
    active = tools[name];
    byId("draw-region").ariaPressed = name === "Region";
    byId("tool-hint").textContent = active.onStroke ? `${active.hint} Right-drag moves the slide.` : active.hint;
    map.getViewport().style.cursor = active.onStroke ? "crosshair" : "";
  });
  buttons.forEach(([name, tool]) => onKey(tool.key, () => pick(name)));

  addTypes(colours, (chosen) => {
    kind = chosen;
    if (selection.length) edits.retype(selection, kind);
    else if (active !== tools.Add) pick("Retype");
  });
  pick("Select");

  addPen(map, () => active);
  map.on("click", ({ coordinate, originalEvent }) => {
    if (active.onStroke) return;
    const clicked = edits.touched([flip(coordinate)]).slice(-1);
    const kept = originalEvent.shiftKey ? selection : [];
    select([...kept, ...clicked].filter((shape) => !(kept.includes(shape) && clicked.includes(shape))));
  });
  draft.addEventListener("change", () => select([]));
  for (const name of ["Delete", "Backspace"]) onKey(name, () => edits.remove(selection));
  onKey("Escape", () => (select([]), pick("Select")));
  return pick;
}

/** The types have the keys from 1, and 0 is for a nucleus whose type cannot be told. */
function addTypes(colours, onChoose) {
  const types = Object.keys(colours).filter((kind) => kind !== UNTYPED);
  if (!types.length) return;
  const choices = [...types, UNTYPED].map((kind, index) => {
    const digit = kind === UNTYPED ? 0 : index + 1;
    const name = element("span", {}, kind === UNTYPED ? "unclear" : kind);
    if (digit < 10) onKey(`${digit}`, () => choose(kind));
    return { value: kind, label: [swatch(colours[kind]), name, digit < 10 ? key(`${digit}`) : ""] };
  });
  const choose = pressOne(byId("types"), choices, onChoose);
  choose(UNTYPED);
}
