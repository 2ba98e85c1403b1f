// Building the panel. Strings become text nodes, so a name from a user's file is never read as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function swatch(colour) {
  const node = element("span", { className: "swatch" });
  node.style.background = colour;
  return node;
}

export function checkbox(checked, onChange, ...label) {
  const input = element("input", { type: "checkbox", checked, onchange: () => onChange(input.checked) });
  return element("label", {}, input, ...label);
}

/** Buttons of which one is pressed. Each choice has a `value`, a `label` (a list of nodes), and perhaps a `title`. */
export function pressOne(parent, choices, onChoose) {
  const choose = (value) => {
    buttons.forEach((button, index) => (button.ariaPressed = choices[index].value === value));
    onChoose(value);
  };
  const buttons = choices.map(({ value, label, title = "" }) =>
    element("button", { title, onclick: () => choose(value) }, ...label),
  );
  parent.append(...buttons);
  return choose;
}

export const key = (name) => element("kbd", {}, name);

export const formatNumber = (value) =>
  value.toLocaleString("en", Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

/** Call `action` for a key such as "o", "Delete" or "Ctrl+z". On a Mac, Cmd counts as Ctrl. */
export function onKey(name, action) {
  addEventListener("keydown", (event) => {
    const isCommand = event.ctrlKey || event.metaKey;
    const pressed = `${isCommand ? "Ctrl+" : ""}${isCommand && event.shiftKey ? "Shift+" : ""}${event.key}`;
    if (pressed.toLowerCase() !== name.toLowerCase() || event.altKey) return;
    event.preventDefault();
    action();
  });
}
