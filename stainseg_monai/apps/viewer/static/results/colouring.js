// The choice of what the nuclei are coloured by and of which types are shown, with the legend.

import { recall, remember } from "../shared/address.js";
import { byId, checkbox, element, formatNumber, swatch } from "../shared/dom.js";

const PLAIN = "#00e676";
const UNITS = { um: "µm", um2: "µm²", deg: "°", px: "px" };

/** A column's name as a reader would say it: "area_um2" is "Area, µm²". */
export function title(column) {
  const words = column.split("_");
  const unit = Object.hasOwn(UNITS, words.at(-1)) ? `, ${UNITS[words.pop()]}` : "";
  return words.join(" ").replace(/^./, (letter) => letter.toUpperCase()) + unit;
}

export class Colouring {
  #result;
  #hidden = new Set(recall("hide")?.split(",").map(Number));
  #rampColours;

  constructor(result, onChange) {
    this.#result = result;
    const choices = [...(result.types.length ? ["type"] : []), "density", ...result.measurements];
    const list = byId("colour");
    list.append(...choices.map((name) => new Option(title(name), name)));
    list.value = choices.includes(recall("colour")) ? recall("colour") : choices[0];
    const changed = () => {
      remember({ colour: list.value, hide: this.query.hide || null });
      onChange();
    };
    list.onchange = changed;
    const typeRow = ({ name, colour, count }, code) => {
      const toggle = (isShown) => changed(this.#hidden[isShown ? "delete" : "add"](code));
      const total = element("span", { className: "count" }, formatNumber(count));
      return checkbox(!this.#hidden.has(code), toggle, swatch(colour), name, total);
    };
    byId("types").append(...result.types.map(typeRow));
    this.#rampColours = paintRamp(byId("scale").firstElementChild, result.ramp);
  }

  get query() {
    return { slide: this.#result.name, colour: byId("colour").value, hide: [...this.#hidden].join(",") };
  }

  /** The colour of the nucleus at `index` of the server's answer. */
  colourOf({ types, values, range }, index) {
    if (!values) return this.#result.types[types[index]]?.colour ?? PLAIN;
    if (values[index] === null) return "#888";
    const share = (values[index] - range[0]) / (range[1] - range[0]);
    return this.#rampColours[Math.round(Math.min(Math.max(share, 0), 1) * (this.#rampColours.length - 1))];
  }

  /** Label the colour scale for the server's answer, or hide it if that has no `range`. */
  showScale({ range }) {
    byId("scale").hidden = !range;
    if (!range) return;
    const { colour } = this.query;
    const name = colour === "density" || colour === "type" ? "Nuclei per mm²" : title(colour);
    const texts = [`${range[0] ? "≤ " : ""}${formatNumber(range[0])}`, name, `≥ ${formatNumber(range[1])}`];
    byId("scale")
      .querySelectorAll("span")
      .forEach((span, index) => (span.textContent = texts[index]));
  }
}

/** Returns 32 colours along the ramp, read back so that outlines and legend agree. */
function paintRamp(canvas, stops) {
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillStyle = context.createLinearGradient(0, 0, canvas.width, 0);
  stops.forEach((colour, index) => context.fillStyle.addColorStop(index / (stops.length - 1), colour));
  context.fillRect(0, 0, canvas.width, 1);
  return Array.from({ length: 32 }, (_, step) => {
    const [red, green, blue] = context.getImageData(Math.round((step / 31) * (canvas.width - 1)), 0, 1, 1).data;
    return `rgb(${red},${green},${blue})`;
  });
}
