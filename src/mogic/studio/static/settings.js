// The project's output settings, which apply to both the stage and the download.

import { bindClick, getElement, setOptions, setValue } from "./dom.js";
import { runJob } from "./jobs.js";
import { showStatus } from "./status.js";
import { store } from "./store.js";

const SETTING_NAMES = ["character", "root", "hands", "loop", "root_rotation", "format", "fps", "names", "unit"];
const ROOT_LABELS = { hips: "On the hips", bone: "Root bone", "in-place": "In place" };
const UNCHANGED = ["", "Unchanged"];

export function initializeSettings() {
  const { formats, roots, hand_poses, bone_names, units } = store.info;
  setOptions(getElement("format"), formats);
  setOptions(getElement("root"), roots.map((root) => [root, ROOT_LABELS[root]]));
  setOptions(getElement("hands"), [UNCHANGED, ...hand_poses]);
  setOptions(getElement("names"), [UNCHANGED, ...bone_names]);
  setOptions(getElement("unit"), [UNCHANGED, ...units]);
  store.watch(
    ({ assets }) => assets.filter(({ kind }) => kind === "character").map(({ id, name }) => [id, name]),
    (characters) => setOptions(getElement("character"), [["", "Mannequin"], ...characters]),
  );
  for (const name of SETTING_NAMES) {
    const input = getElement(name);
    input.onchange = () => {
      showStatus("");
      store.patch({ settings: { [name]: readSetting(input) } });
    };
    store.subscribe(({ settings }) => setValue(input, settings[name]));
  }
  store.subscribe(() => (getElement("download").disabled = !store.clip));
  bindClick("download", () => runJob("export"));
}

function readSetting(input) {
  if (input.type === "checkbox") return input.checked;
  return (input.type === "number" ? Number(input.value) : input.value) || null;
}
