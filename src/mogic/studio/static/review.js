// The data set page: browses clips, and records decisions on model-labelled captions.

import { Stage } from "./stage.js";

const API_URL = "/api/review";
const MAX_UNDO_STEPS = 1000;
const SHORTCUT_BUTTONS = { a: "accept", r: "reject", n: "next-pending", arrowleft: "previous", arrowright: "next", " ": "play" };

const getElement = (id) => document.getElementById(id);
const stage = new Stage(getElement("stage"));

/** The tab's position, history and unsaved captions. sessionStorage keeps it across reloads and server restarts. */
const state = { collection: "labels", number: 1, undoStack: [], redoStack: [], drafts: {} };
let storageKey;
/** The displayed label or clip, as the server returned it. */
let item;
let taskQueue = Promise.resolve();
let taskCount = 0;

const isLabel = () => item?.revision !== undefined;
const getDraftKey = (label) => `${label.number} ${label.name}`;

async function requestJson(path, options) {
  const response = await fetch(API_URL + path, { cache: "no-store", ...options }).catch(() => {
    throw new Error("Cannot reach the studio server. Check that it is running, then try again.");
  });
  const body = await response.json().catch(() => ({}));
  if (response.ok) return body;
  const message = body.error?.message ?? `The request failed (HTTP ${response.status}).`;
  throw Object.assign(new Error(message), { status: response.status });
}

function saveState() {
  if (storageKey) sessionStorage.setItem(storageKey, JSON.stringify(state));
  getElement("undo").disabled = !state.undoStack.length;
  getElement("redo").disabled = !state.redoStack.length;
}

/** Run `task` after the earlier tasks, and display its error. */
function enqueueTask(task) {
  taskCount++;
  getElement("review-panel").ariaBusy = "true";
  taskQueue = taskQueue.then(async () => {
    getElement("error").textContent = "";
    getElement("message").textContent = "";
    try {
      await task();
    } catch (error) {
      getElement("error").textContent = error.message;
    }
    getElement("review-panel").ariaBusy = String(--taskCount > 0);
  });
}

function renderLabel() {
  getElement("label-status").textContent = getElement("label-status").dataset.status = item.status;
  getElement("label-model").textContent = item.model ? `Model-labelled by ${item.model}` : "Model-labelled";
  getElement("caption").value = state.drafts[getDraftKey(item)] ?? item.caption;
  getElement("reset").disabled = item.status === "pending";
  getElement("next-pending").disabled = item.next_pending === null;
  Object.assign(getElement("review-progress"), { max: item.count, value: item.count - item.status_counts.pending });
  const counts = Object.entries(item.status_counts).map(([status, count]) => `${count} ${status}`);
  getElement("status-counts").textContent = counts.join(" · ");
}

function renderClip() {
  const lines = item.captions.map(({ text, model_labelled }) => (model_labelled ? `${text} (model-labelled)` : text));
  const createListItem = (textContent) => Object.assign(document.createElement("li"), { textContent });
  getElement("captions").replaceChildren(...(lines.length ? lines : ["No caption"]).map(createListItem));
}

/** Display item `number` (from 1) of `collection` ("labels" or "clips"), and play its motion. */
async function showItem(collection, number) {
  try {
    item = await requestJson(`/${collection}/${number}`);
    Object.assign(state, { collection, number });
  } finally {
    getElement("collection").value = state.collection;
    getElement("number").value = state.number;
  }
  saveState();
  getElement("item-heading").textContent = `${isLabel() ? "Label" : "Clip"} ${number} of ${item.count}`;
  getElement("item-name").textContent = item.split ? `${item.name} (${item.split})` : item.name;
  getElement("number").max = item.count;
  for (const id of ["decision", "summary", "next-pending"]) getElement(id).hidden = !isLabel();
  getElement("captions").hidden = isLabel();
  if (isLabel()) renderLabel();
  else renderClip();
  await stage.load([]);
  await stage.load(`${API_URL}/${collection}/${number}/motion.glb`);
  if (!matchMedia("(prefers-reduced-motion)").matches) stage.play();
}

function stepItem(offset) {
  return item && showItem(state.collection, ((item.number - 1 + offset + item.count) % item.count) + 1);
}

/** Write `status` and `caption` to label `number` if its revision is `expectedRevision`; otherwise display it and throw. */
async function updateLabel(number, expectedRevision, { status, caption }) {
  const body = JSON.stringify({ expected_revision: expectedRevision, status, caption });
  try {
    return await requestJson(`/labels/${number}`, { method: "PUT", headers: { "Content-Type": "application/json" }, body });
  } catch (error) {
    // The conflict is the error to report, even if the label's motion fails to load.
    if (error.status === 409) await showItem("labels", number).catch(console.warn);
    throw error;
  }
}

function createSnapshot({ status, caption, revision }) {
  return { status, caption, revision };
}

/** Set the displayed label's status. Accepting an edited caption saves it as a correction. */
async function recordDecision(status) {
  const before = item;
  let caption = before.caption;
  if (status === "accepted") {
    caption = getElement("caption").value.trim().replaceAll(/\s+/g, " ");
    if (caption !== before.caption || before.status === "corrected") status = "corrected";
  }
  const after = await updateLabel(before.number, before.revision, { status, caption });
  if (status !== "pending") delete state.drafts[getDraftKey(before)];
  if (after.revision !== before.revision) {
    const change = { number: before.number, before: createSnapshot(before), after: createSnapshot(after) };
    state.undoStack = [...state.undoStack, change].slice(-MAX_UNDO_STEPS);
    state.redoStack = [];
  }
  saveState();
  getElement("message").textContent = `Label ${after.number} is ${status}.${after.next_pending ? "" : " No label is pending."}`;
  await showItem("labels", status === "pending" ? after.number : (after.next_pending ?? after.number));
}

/** Revert the last change of `sourceStack`, and push the inverse change onto `targetStack`. */
async function revertChange(sourceStack, targetStack, verb) {
  if (!sourceStack.length) return;
  const { number, before, after } = sourceStack.at(-1);
  try {
    await updateLabel(number, after.revision, before);
    sourceStack.pop();
    targetStack.push({ number, before: after, after: before });
  } catch (error) {
    // A change that the server refuses would block every earlier one. After a network error it can be retried.
    if (error.status === 409 || error.status === 400) sourceStack.pop();
    throw error;
  } finally {
    saveState();
  }
  getElement("message").textContent = `${verb}: label ${number} is ${before.status}.`;
  await showItem("labels", number);
}

async function openDataset() {
  const summary = await requestJson("").catch((error) => {
    throw error.status === 404 ? new Error("No data set is open. Start the studio with --data DATASET.") : error;
  });
  getElement("dataset-name").textContent = summary.name;
  storageKey = `mogic.review.${summary.id}`;
  Object.assign(state, JSON.parse(sessionStorage.getItem(storageKey)));
  if (!summary.label_count) {
    getElement("collection").options[0].disabled = true;
    getElement("message").textContent = "No caption is model-labelled yet. `mogic data annotate` writes them.";
    state.collection = "clips";
  }
  // The stored number may be out of range after a rebuild.
  const { count } = await requestJson(`/${state.collection}/1`);
  await showItem(state.collection, Math.min(state.number, count));
}

function handleKeyDown(event) {
  const { target } = event;
  const key = event.key.toLowerCase();
  if (event.isComposing || event.altKey) return;
  if (target.id === "caption") {
    if (key !== "enter" && key !== "escape") return;
    event.preventDefault();
    if (key === "escape") target.blur();
    else if (!event.repeat) getElement("accept").click();
    return;
  }
  if (event.repeat && key === "enter") return event.preventDefault();
  let buttonId = SHORTCUT_BUTTONS[key];
  if (event.ctrlKey || event.metaKey) buttonId = { z: event.shiftKey ? "redo" : "undo", y: "redo" }[key];
  else if (key.startsWith("arrow") && target.matches("input, select")) return;
  else if (key === " " && target.matches("select, summary, button")) return;
  else if (key === "e" && isLabel()) {
    event.preventDefault();
    getElement("caption").focus();
  }
  if (!buttonId) return;
  event.preventDefault();
  if (!event.repeat && getElement(buttonId).checkVisibility()) getElement(buttonId).click();
}

for (const [id, status] of Object.entries({ accept: "accepted", reject: "rejected", reset: "pending" })) {
  // The second click of a double click, or a click during loading, would apply to a label that the user has not seen.
  getElement(id).onclick = (event) => {
    if (event.detail > 1 || taskCount) return;
    if (document.activeElement.id === "caption") document.activeElement.blur();
    enqueueTask(() => recordDecision(status));
  };
}
getElement("undo").onclick = () => enqueueTask(() => revertChange(state.undoStack, state.redoStack, "Undone"));
getElement("redo").onclick = () => enqueueTask(() => revertChange(state.redoStack, state.undoStack, "Redone"));
getElement("previous").onclick = () => enqueueTask(() => stepItem(-1));
getElement("next").onclick = () => enqueueTask(() => stepItem(1));
getElement("next-pending").onclick = () => enqueueTask(() => item.next_pending && showItem("labels", item.next_pending));
getElement("collection").onchange = ({ target: { value } }) => enqueueTask(() => showItem(value, 1));
getElement("number").onchange = ({ target }) => {
  const number = target.valueAsNumber;
  if (target.reportValidity()) enqueueTask(() => showItem(state.collection, number));
};
getElement("caption").oninput = ({ target }) => {
  state.drafts[getDraftKey(item)] = target.value;
  if (target.value === item.caption) delete state.drafts[getDraftKey(item)];
  saveState();
};
getElement("play").onclick = () => (stage.playing ? stage.pause() : stage.play());
getElement("speed").onchange = ({ target }) => (stage.speed = Number(target.value));
getElement("playhead-slider").oninput = ({ target: { valueAsNumber } }) => {
  stage.pause();
  stage.seek(valueAsNumber);
};
stage.addEventListener("playstate", () => (getElement("play").textContent = stage.playing ? "Pause" : "Play"));
stage.addEventListener("time", () => {
  Object.assign(getElement("playhead-slider"), { max: stage.duration, value: stage.time });
  getElement("time").textContent = `${stage.time.toFixed(2)} / ${stage.duration.toFixed(2)} s`;
});
document.addEventListener("keydown", handleKeyDown);
// A clicked button would keep the focus, and Space would then repeat its decision instead of pausing.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
enqueueTask(openDataset);
