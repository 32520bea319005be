// Keyboard shortcuts, and the dialog that lists them.

import { showDialog } from "./dialogs.js";
import { selectTool } from "./direction.js";
import { bindClick, createElement, getElement } from "./dom.js";
import { stage } from "./player.js";
import { store } from "./store.js";
import { setSpan, snapToFrame } from "./timeline.js";

const TEXT_INPUTS = "textarea, input:not([type=checkbox])";
let pointerTarget = null;

/** Each entry is [keys, description, action]. An action is a function of the key's index, or the id of a button. */
const SHORTCUTS = [
  [["Space"], "Play or pause", "play"],
  [["ArrowLeft", "ArrowRight"], "Previous or next frame", (index) => seekTo(stage.time + (index ? 1 : -1) / getFrameRate())],
  [["Home", "End"], "First or last frame", (index) => seekTo(index * stage.duration)],
  [["/"], "Focus the prompt", () => getElement("prompt").focus()],
  [["G"], "Generate (Enter in the prompt)", "generate"],
  [["Shift+G"], "Generate the timeline", "generate-timeline"],
  [["1", "2", "3", "4"], "Keep a variation", (index) => getElement(`keep-${index + 1}`)?.click()],
  [["B"], "Add a block", "add-block"],
  [["I"], "Start the span at the playhead", () => setSpan(snapToFrame(stage.time), null)],
  [["O"], "End the span at the playhead", () => setSpan(null, snapToFrame(stage.time))],
  [["R"], "Regenerate the span", "regenerate-span"],
  [["P"], "Draw a path", "draw-path"],
  [["W"], "Add waypoints", "add-waypoint"],
  [["T"], "Add a hand or foot target", "add-target"],
  [["K"], "Pin the pose as a keyframe", "pin-pose"],
  [["M"], "Mirror", "mirror"],
  [["F"], "Frame the figures", () => stage.frameFigures()],
  [["D"], "Download", "download"],
  [["Ctrl+Z"], "Undo", "undo"],
  [["Ctrl+Shift+Z", "Ctrl+Y"], "Redo", "redo"],
  [["Escape"], "End the tool, or leave the text field", () => selectTool(null)],
  [["?"], "List the shortcuts", "shortcuts"],
  // The focused block or constraint handles these keys.
  [["Delete"], "Delete the focused block or constraint"],
  [["Alt+ArrowLeft", "Alt+ArrowRight"], "Reorder the focused block"],
  [["Shift+ArrowLeft", "Shift+ArrowRight"], "Resize the focused block"],
];

const getFrameRate = () => store.project.settings.fps ?? store.clip?.fps ?? store.info.model.fps;

function seekTo(seconds) {
  stage.pause();
  stage.seek(seconds);
}

export function initializeShortcuts() {
  addEventListener("keydown", handleKey);
  addEventListener("pointerdown", ({ target }) => (pointerTarget = target.closest("button")));
  bindClick("shortcuts", () => {
    const rows = SHORTCUTS.flatMap(([keys, description]) => [
      createElement("dt", {}, ...keys.flatMap((key) => [createElement("kbd", {}, key.replace("Arrow", "")), " "])),
      createElement("dd", {}, description),
    ]);
    showDialog("Keyboard shortcuts", [createElement("dl", {}, ...rows)], { confirmLabel: "Close", cancellable: false });
  });
}

function formatKey({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  const name = key === " " ? "Space" : key.replace(/^[a-z]$/, (letter) => letter.toUpperCase());
  const modifiers = [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", shiftKey && /^[A-Z]/.test(name) && "Shift"];
  return [...modifiers, name].filter(Boolean).join("+");
}

function handleKey(event) {
  if (event.defaultPrevented || !event.key || document.querySelector("dialog[open]")) return;
  const key = formatKey(event);
  const { target } = event;
  if (key === "Escape" && target.matches(`${TEXT_INPUTS}, select`)) target.blur();
  else if (target.matches(TEXT_INPUTS) || (target.matches("select") && !key.startsWith("Ctrl"))) return;
  // Space activates a control that was focused with the keyboard.
  if (key === "Space" && target.matches("button, input") && target !== pointerTarget) return;
  const [keys, , action] = SHORTCUTS.find(([candidates]) => candidates.includes(key)) ?? [];
  if (!action) return;
  event.preventDefault();
  if (event.repeat && !/^(Arrow|Ctrl)/.test(key)) return;
  if (typeof action === "string") getElement(action).click();
  else action(keys.indexOf(key));
}
