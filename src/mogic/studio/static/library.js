// The library of clips, and the actions on the selected clip.

import { fillInputs } from "./create.js";
import { requestValue } from "./dialogs.js";
import { bindClick, createElement, getElement, replaceChildren, setOptions, setValue } from "./dom.js";
import { runJob } from "./jobs.js";
import { showStatus } from "./status.js";
import { store } from "./store.js";

export function initializeLibrary() {
  const nameInput = getElement("clip-name");
  setOptions(getElement("library-format"), store.info.library_formats);
  bindClick("export-library", () => runJob("export_library", { format: getElement("library-format").value }));
  for (const action of ["continue", "mirror", "caption", "intention"]) bindClick(action, () => runJob(action));
  bindClick("bake-loop", () => runJob("loop"));
  bindClick("transition", generateTransition);
  bindClick("reuse", reuseInputs);
  bindClick("delete-clip", () => store.send("DELETE", `/clips/${store.clip.id}`));
  nameInput.onchange = () => store.send("PATCH", `/clips/${store.clip.id}`, { name: nameInput.value });
  store.subscribe(({ clips }) => {
    setValue(nameInput, store.clip?.name);
    getElement("clip-editor").disabled = !store.clip;
    getElement("transition").disabled = clips.length < 2;
    getElement("export-library").disabled = !clips.length;
  });
  store.watch(({ clips, stage }) => ({ clips, stage }), renderClips);
}

function renderClips({ clips, stage }) {
  const items = clips.toReversed().map((clip) => {
    const details = [
      `${clip.seconds.toFixed(1)} s`,
      clip.seed === null ? clip.action : `seed ${clip.seed}`,
      clip.variation > 0 && `variation ${clip.variation + 1}`,
      clip.is_loop && clip.action !== "loop" && "loop",
    ];
    const button = createElement(
      "button",
      { id: `clip-${clip.id}`, title: clip.name, ariaPressed: String(stage.includes(clip.id)) },
      createElement("span", {}, clip.name),
      createElement("span", { className: "muted" }, details.filter(Boolean).join(" · ")),
    );
    return createElement("li", {}, bindClick(button, () => selectClip(clip.id)));
  });
  replaceChildren(getElement("library"), items.length ? items : [createElement("li", { className: "muted" }, "No clips yet.")]);
}

function selectClip(id) {
  showStatus("");
  store.patch({ stage: [id] });
}

async function generateTransition() {
  const choices = store.project.clips.filter((clip) => clip !== store.clip).map(({ id, name }) => [id, name]);
  const clipId = await requestValue("Transition", "Next clip", { choices });
  if (clipId) await runJob("transition", { second_clip_id: clipId });
}

function reuseInputs() {
  const { blocks, constraints, guide, prompt, seconds, seed, variation } = store.clip;
  if (blocks.length) {
    store.patch({ blocks, constraints });
  } else {
    fillInputs({ prompt, seconds, seed, count: (variation ?? 0) + 1 });
    store.patch({ constraints, guide });
  }
  showStatus(`Restored the inputs of ${store.clip.name}.`);
}
