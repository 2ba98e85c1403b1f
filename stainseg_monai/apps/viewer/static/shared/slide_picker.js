// The list of slides, and the button that copies the page's link.

import { openSlide, rememberSlide, slideInAddress } from "./address.js";
import { byId } from "./dom.js";
import { notify, reporting } from "./notices.js";

/** `slides` have a `name` and a `caption`. Returns the name of the one to show. */
export function pickSlide(slides) {
  const name = slideInAddress() ?? slides[0].name;
  const list = byId("slides");
  list.append(...slides.map((slide) => new Option(slide.caption, slide.name)));
  list.value = name;
  list.onchange = () => openSlide(list.value);
  rememberSlide(name);
  document.title = `${name} · stainseg`;
  byId("copy-link").onclick = reporting(async () => {
    await navigator.clipboard?.writeText(location.href);
    notify(navigator.clipboard ? "The link is copied." : `The link is ${location.href}`, "outcome", "done");
  });
  return name;
}
