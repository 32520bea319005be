// DOM helpers. Text enters the page only as text nodes or property values, never as markup.

let dirtyInput = null;
addEventListener("input", (event) => (dirtyInput = event.target), true);
for (const type of ["change", "blur"]) addEventListener(type, () => (dirtyInput = null), true);

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Call `listener` on a click of `target` (an element or an id), except on the repeated clicks of a double click. */
export function bindClick(target, listener) {
  const element = typeof target === "string" ? getElement(target) : target;
  element.addEventListener("click", (event) => event.detail > 1 || listener(event));
  return element;
}

/** Set the value of `input`, unless it holds text that the user has not yet committed. */
export function setValue(input, value) {
  if (input.type === "checkbox") input.checked = value;
  else if (input !== dirtyInput) input.value = value ?? "";
}

/** Replace the options of `select`. Each entry is a value or a [value, label] pair. */
export function setOptions(select, entries) {
  const pairs = entries.map((entry) => (Array.isArray(entry) ? entry : [entry, entry]));
  select.replaceChildren(...pairs.map(([value, label]) => new Option(label, value)));
}

/** Replace the children of `parent`, and move the focus to the new element with the focused element's id. */
export function replaceChildren(parent, children) {
  const focusedId = parent.contains(document.activeElement) ? document.activeElement.id : "";
  parent.replaceChildren(...children);
  getElement(focusedId)?.focus({ preventScroll: true });
}

/** Track the drag that `startEvent` begins. `onEnd` receives whether the pointer moved; `onCancel` replaces it on an abort. */
export function trackDrag(startEvent, { onMove, onEnd, onCancel }) {
  if (startEvent.button !== 0) return;
  const controller = new AbortController();
  const options = { signal: controller.signal };
  let hasMoved = false;
  const handleMove = (event) => {
    hasMoved ||= Math.hypot(event.clientX - startEvent.clientX, event.clientY - startEvent.clientY) > 3;
    if (hasMoved) onMove(event);
  };
  const handleEnd = (event) => {
    controller.abort();
    if (event.type === "pointerup") onEnd?.(hasMoved);
    else onCancel?.();
  };
  addEventListener("pointermove", handleMove, options);
  addEventListener("pointerup", handleEnd, options);
  addEventListener("pointercancel", handleEnd, options);
}

export const roundToHundredths = (value) => Math.round(value * 100) / 100;

/** Return 128 random bits as text. Unlike crypto.randomUUID, this works without HTTPS. */
export const createId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
