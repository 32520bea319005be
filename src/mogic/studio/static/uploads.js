// File choosers and drag and drop for motions, characters, videos and photos.

import { sendRequest } from "./api.js";
import { requestValue } from "./dialogs.js";
import { bindClick, createElement } from "./dom.js";
import { runJob, showProgress } from "./jobs.js";
import { showStatus } from "./status.js";
import { store } from "./store.js";

const FIELD_LABELS = { fps: "Frame rate", person: "Person", animation: "Animation", layout: "Joint layout", up: "Up axis" };
const AMBIGUOUS_SUFFIX = /\.(glb|fbx)$/i;

export function initializeUploads() {
  const { motion, character, image, video } = store.info.suffixes;
  bindClick("open-motion", () => chooseFiles(motion, "motion"));
  bindClick("open-character", () => chooseFiles(character, "character"));
  bindClick("open-guide", () => chooseFiles([...video, ...image]));
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dropping"));
  addEventListener("drop", (event) => {
    document.body.classList.remove("dropping");
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    openFiles([...event.dataTransfer.files]);
  });
}

function chooseFiles(suffixes, kind) {
  const input = createElement("input", { type: "file", accept: suffixes.join(), multiple: kind !== "character" });
  input.onchange = () => openFiles([...input.files], kind);
  input.click();
}

/** Upload and apply `files` in the natural order of their names. Without `kind`, it is detected or requested. */
async function openFiles(files, kind) {
  const errors = [];
  for (const file of files.toSorted((first, second) => first.name.localeCompare(second.name, "en", { numeric: true }))) {
    await openFile(file, kind).catch((error) => errors.push(error.name === "AbortError" ? "Cancelled." : error.message));
  }
  if (errors.length) throw new Error(errors.join("\n"));
}

async function openFile(file, kind) {
  const limit = store.info.max_upload_bytes;
  if (file.size > limit) throw new Error(`${file.name} has ${file.size} bytes, and the upload limit is ${limit} bytes.`);
  if (!kind && AMBIGUOUS_SUFFIX.test(file.name)) {
    kind = await requestValue(file.name, "Open as", { choices: [["character", "Character"], ["motion", "Motion"]] });
    if (!kind) return;
  }
  const asset = await uploadFile(file, kind);
  if (asset.kind === "motion") return importMotion(asset);
  if (asset.kind === "character") {
    showStatus(`Clips are retargeted to ${asset.name}.`, asset.warnings);
    return store.patch({ settings: { character: asset.id } });
  }
  showStatus(`Added ${asset.name}. Generate with or without a prompt.`, asset.warnings);
  return store.patch(({ guide }) => {
    const extendsImages = [asset, ...store.getAssets(guide)].every((item) => item.kind === "image");
    return { guide: extendsImages ? [...guide, asset.id] : [asset.id] };
  });
}

async function uploadFile(file, kind) {
  const controller = new AbortController();
  const row = showProgress(`Uploading ${file.name}`, () => controller.abort());
  const query = new URLSearchParams({ name: file.name, ...(kind && { kind }) });
  try {
    return await sendRequest("POST", `${store.path}/assets?${query}`, file, { signal: controller.signal });
  } finally {
    row.remove();
  }
}

/** Import `asset`, and ask for each value that its file does not determine. */
async function importMotion(asset, options = {}) {
  try {
    await runJob("import", { asset_id: asset.id, ...options });
  } catch (error) {
    if (error.code !== "input_required") throw error;
    const { field, choices } = error;
    const inputOptions = choices?.length ? { choices } : { type: "number", min: 1, max: 1000, step: "any" };
    const text = await requestValue(`Import ${asset.name}`, FIELD_LABELS[field], inputOptions);
    if (text === null) return showStatus("Cancelled.");
    await importMotion(asset, { ...options, [field]: choices?.find((choice) => String(choice) === text) ?? Number(text) });
  }
}
