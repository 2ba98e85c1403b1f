// Messages over the slide. A later message on a topic replaces the earlier one.

import { byId, element } from "./dom.js";

const shown = new Map();

export function dismiss(topic) {
  shown.get(topic)?.remove();
}

export function notify(text, topic = text, kind = "") {
  dismiss(topic);
  const close = element("button", { className: "link", ariaLabel: "Close", onclick: () => dismiss(topic) }, "✕");
  shown.set(topic, element("div", { className: `notice ${kind}` }, element("span", {}, text), close));
  byId("notices").append(shown.get(topic));
}

/** `action`, with any failure shown to the user. */
export const reporting =
  (action) =>
  async (...parameters) => {
    try {
      return await action(...parameters);
    } catch (error) {
      notify(error.message, "outcome");
      if (!error.isRefusal) throw error;
    }
  };

/** An error that the user can act on, as opposed to a fault in the page. */
export const refusal = (message) => Object.assign(new Error(message), { isRefusal: true });
