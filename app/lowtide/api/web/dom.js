// Building elements. A string always becomes a text node, so no name can become markup.

export const byId = (id) => document.getElementById(id);

/** `element("p.hint", {title}, "text", child)`. Attributes and children that are absent drop out. */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made[name] = value;
    else if (isPresent(value)) made.setAttribute(name, value);
  }
  return fill(made, ...children);
}

export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat().filter(isPresent));
  return parent;
}

export function button(text, onclick, attributes = {}) {
  return element("button.button", { type: "button", onclick, ...attributes }, text);
}

/** Does something that may remove the focused element, without losing a keyboard user's place. */
export function keepingFocus(change, fallback) {
  const focused = document.activeElement;
  change();
  if (!focused.isConnected) fallback()?.focus({ preventScroll: true });
}

/** Shows a dialog, and resolves to whether its button with the value "yes" closed it. */
export function agreed(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}

function isPresent(value) {
  return value !== undefined && value !== null && value !== false;
}
