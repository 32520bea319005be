// The Create panel: a prompt, its options, and the choice among variations.

import { bindClick, createElement, getElement, setOptions } from "./dom.js";
import { runJob } from "./jobs.js";
import { FIGURE_COLORS } from "./stage.js";
import { showStatus } from "./status.js";
import { store } from "./store.js";

const inputs = Object.fromEntries(["prompt", "seconds", "count", "seed"].map((id) => [id, getElement(id)]));
const getDraftKey = () => `mogic-draft-${store.project.id}`;

export function initializeCreatePanel() {
  const { examples, max_seconds, max_variations } = store.info;
  const example = getElement("example");
  inputs.seconds.max = max_seconds;
  setOptions(inputs.count, Array.from({ length: max_variations }, (_, index) => index + 1));
  setOptions(example, [["", "Try an example…"], ...examples]);
  fillInputs(JSON.parse(localStorage.getItem(getDraftKey()) ?? "{}"));
  for (const input of Object.values(inputs)) {
    input.oninput = saveDraft;
    input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || input === inputs.count) return;
      event.preventDefault();
      if (!event.repeat) generateClips();
    };
  }
  example.onchange = () => {
    fillInputs({ prompt: example.value });
    example.value = "";
    generateClips();
  };
  bindClick("generate", generateClips);
  bindClick("remove-guide", () => store.patch({ guide: [] }));
  store.subscribe(({ guide }) => {
    getElement("guide").hidden = !guide.length;
    getElement("guide-names").textContent = `Guided by ${store.getAssets(guide).map(({ name }) => name).join(", ")}`;
  });
  store.watch((project) => project.stage, renderVariations);
}

/** Set any of the inputs `prompt`, `seconds`, `count` and `seed`. */
export function fillInputs(values) {
  for (const [id, value] of Object.entries(values)) inputs[id].value = value ?? "";
  saveDraft();
}

function saveDraft() {
  const values = Object.entries(inputs).map(([id, input]) => [id, input.value]);
  localStorage.setItem(getDraftKey(), JSON.stringify(Object.fromEntries(values)));
}

function generateClips() {
  if (!Object.values(inputs).every((input) => input.reportValidity())) return;
  runJob("generate", {
    prompt: inputs.prompt.value.trim() || undefined,
    seconds: Number(inputs.seconds.value) || undefined,
    count: Number(inputs.count.value),
    seed: inputs.seed.value ? Number(inputs.seed.value) : undefined,
  });
}

function renderVariations(clipIds) {
  const buttons = clipIds.map((clipId, index) => {
    const button = createElement("button", { id: `keep-${index + 1}`, className: "grow" }, `Keep ${index + 1}`);
    button.style.borderBottom = `3px solid ${FIGURE_COLORS[index]}`;
    return bindClick(button, async () => {
      if (await store.send("POST", `/clips/${clipId}/keep`)) showStatus(`Kept variation ${index + 1}.`);
    });
  });
  getElement("variations").replaceChildren(...(clipIds.length > 1 ? buttons : []));
  getElement("variations").hidden = clipIds.length < 2;
}
