// Modal dialogs.

import { createElement, setOptions } from "./dom.js";

/** Show `content` (nodes) in a modal dialog, and resolve to whether the user confirmed it. */
export function showDialog(title, content, { confirmLabel = "OK", cancellable = true } = {}) {
  const { promise, resolve } = Promise.withResolvers();
  const buttons = createElement("div", { className: "columns" });
  const form = createElement("form", { method: "dialog", className: "stack" }, createElement("h2", {}, title), ...content, buttons);
  const dialog = createElement("dialog", { ariaLabel: title }, form);
  if (cancellable) buttons.append(createElement("button", { type: "button", onclick: () => dialog.close() }, "Cancel"));
  buttons.append(createElement("button", { className: "primary", value: "confirm" }, confirmLabel));
  dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "confirm");
  });
  document.body.append(dialog);
  dialog.showModal();
  return promise;
}

/** Ask for one of `choices` (as for setOptions), or for an input with `properties`. Resolves to a string, or null if cancelled. */
export async function requestValue(title, label, { choices, ...properties }) {
  const input = createElement(choices ? "select" : "input", { required: true, ...properties });
  if (choices) setOptions(input, choices);
  return (await showDialog(title, [createElement("label", {}, label, input)])) ? input.value : null;
}
