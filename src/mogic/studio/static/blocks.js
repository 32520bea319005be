// The timeline's prompt blocks: add, edit, resize, reorder and delete.

import { bindClick, createElement, createId, getElement, replaceChildren, setValue, trackDrag } from "./dom.js";
import { runJob } from "./jobs.js";
import { store } from "./store.js";
import { formatTrackLength, getPointerTime, snapToFrame } from "./timeline.js";

const MIN_SECONDS = 0.5;
const DEFAULT_SECONDS = 3;
const KEYBOARD_STEP_SECONDS = 0.25;
const promptInput = getElement("block-prompt");
const secondsInput = getElement("block-seconds");
let selectedId = null;

export function initializeBlocks() {
  bindClick("add-block", addBlock);
  bindClick("reseed-block", () => updateBlock(selectedId, { seed: null }));
  bindClick("delete-block", () => deleteBlock(selectedId));
  bindClick("generate-timeline", () => runJob("timeline"));
  promptInput.onchange = () => updateBlock(selectedId, { prompt: promptInput.value });
  secondsInput.onchange = () => secondsInput.reportValidity() && updateBlock(selectedId, { seconds: secondsInput.valueAsNumber });
  store.subscribe(renderBlocks);
}

const editBlocks = (transform) => store.patch(({ blocks }) => ({ blocks: transform(blocks) }));
const applyChanges = (blocks, id, changes) => blocks.map((block) => (block.id === id ? { ...block, ...changes } : block));
const updateBlock = (id, changes) => editBlocks((blocks) => applyChanges(blocks, id, changes));
const deleteBlock = (id) => editBlocks((blocks) => blocks.filter((block) => block.id !== id));
const getBlockElement = (id) => getElement(`block-id-${id}`);

function moveBlock(blocks, id, index) {
  const movedBlocks = blocks.filter((block) => block.id === id);
  return blocks.filter((block) => block.id !== id).toSpliced(Math.max(0, index), 0, ...movedBlocks);
}

async function addBlock() {
  const block = { id: createId(), prompt: getElement("prompt").value.trim() || "a person walks", seconds: DEFAULT_SECONDS };
  if (!(await editBlocks((blocks) => [...blocks, block]))) return;
  selectBlock(block.id);
  promptInput.focus();
  promptInput.select();
}

function selectBlock(id) {
  selectedId = id;
  renderBlocks(store.project);
}

function renderBlocks({ blocks }) {
  const selectedBlock = blocks.find(({ id }) => id === selectedId);
  const generatedBlocks = store.clip?.blocks ?? [];
  let isGenerated = true;
  const elements = blocks.map((block, index) => {
    isGenerated &&= ["prompt", "seconds", "seed"].every((key) => block[key] === generatedBlocks[index]?.[key]);
    const element = getBlockElement(block.id) ?? createBlockElement(block.id);
    element.classList.toggle("pending", !isGenerated);
    element.ariaCurrent = String(block === selectedBlock);
    element.title = block.prompt;
    element.firstChild.textContent = block.prompt;
    return element;
  });
  const track = getElement("blocks");
  const hint = createElement("span", { className: "track-label muted" }, "Add blocks to play several prompts in sequence");
  const children = elements.length ? elements : [hint];
  if (children.length !== track.children.length || children.some((child, index) => child !== track.children[index])) {
    replaceChildren(track, children);
  }
  positionBlocks(blocks);
  getElement("block-editor").disabled = !selectedBlock;
  getElement("generate-timeline").disabled = !blocks.length;
  setValue(promptInput, selectedBlock?.prompt);
  setValue(secondsInput, selectedBlock?.seconds);
}

function positionBlocks(blocks) {
  let startSeconds = 0;
  for (const { id, seconds, seed } of blocks) {
    const element = getBlockElement(id);
    if (!element) continue;
    element.style.left = formatTrackLength(startSeconds);
    element.style.width = formatTrackLength(seconds);
    element.children[1].textContent = `${seconds} s · seed ${seed}`;
    startSeconds += seconds;
  }
}

function createBlockElement(id) {
  return createElement(
    "div",
    {
      id: `block-id-${id}`,
      className: "block",
      role: "button",
      tabIndex: 0,
      onpointerdown: (event) => dragBlock(event, id),
      onkeydown: (event) => handleBlockKey(event, id),
      ondblclick: () => promptInput.select(),
    },
    createElement("span"),
    createElement("span"),
    createElement("div", { className: "resize" }),
  );
}

function dragBlock(startEvent, id) {
  const { blocks } = store.project;
  const { seconds } = blocks.find((block) => block.id === id);
  let transform;
  const previewDrag = (event) => {
    const time = getPointerTime(event);
    if (startEvent.target.matches(".resize")) {
      const changes = { seconds: Math.max(MIN_SECONDS, snapToFrame(seconds + time - getPointerTime(startEvent))) };
      transform = (currentBlocks) => applyChanges(currentBlocks, id, changes);
    } else {
      let endSeconds = 0;
      const index = blocks.findIndex((block) => (endSeconds += block.seconds) > time);
      transform = (currentBlocks) => moveBlock(currentBlocks, id, index < 0 ? blocks.length : index);
    }
    positionBlocks(transform(blocks));
  };
  trackDrag(startEvent, {
    onMove: previewDrag,
    onEnd: (hasMoved) => {
      if (!hasMoved) return selectBlock(id);
      selectedId = id;
      editBlocks(transform);
    },
    onCancel: () => renderBlocks(store.project),
  });
}

function handleBlockKey(event, id) {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (event.key === "Delete" || event.key === "Backspace") {
    deleteBlock(id);
  } else if (event.key === "Enter") {
    selectBlock(id);
    promptInput.focus();
  } else if (direction && event.altKey) {
    editBlocks((blocks) => moveBlock(blocks, id, blocks.findIndex((block) => block.id === id) + direction));
  } else if (direction && event.shiftKey) {
    const resizeBlock = (block) => ({ ...block, seconds: Math.max(MIN_SECONDS, snapToFrame(block.seconds + direction * KEYBOARD_STEP_SECONDS)) });
    editBlocks((blocks) => blocks.map((block) => (block.id === id ? resizeBlock(block) : block)));
  } else {
    return;
  }
  event.preventDefault();
}
