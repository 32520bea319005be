// The timeline's time axis: the ruler, the playhead and the span selection.

import { bindClick, createElement, getElement, roundToHundredths, trackDrag } from "./dom.js";
import { runJob } from "./jobs.js";
import { stage } from "./player.js";
import { store } from "./store.js";

const MIN_EXTENT_SECONDS = 4;
const MIN_PIXELS_PER_SECOND = 10;
const TICK_INTERVALS = [0.5, 1, 2, 5, 10];
const MIN_TICK_PIXELS = 48;
const tracks = getElement("tracks");
const ruler = getElement("ruler");
const spanInputs = [getElement("span-start"), getElement("span-end")];
let extentSeconds = MIN_EXTENT_SECONDS;

/** Return `seconds` as a CSS length along a track. It follows changes of the timeline's extent. */
export const formatTrackLength = (seconds) => `calc(${seconds} * 100% / var(--extent))`;

/** Return the time in seconds under a pointer event. */
export function getPointerTime({ clientX }) {
  const { left, width } = tracks.getBoundingClientRect();
  return Math.max(0, ((clientX - left) / width) * extentSeconds);
}

/** Round `seconds` to the nearest frame of the model. */
export const snapToFrame = (seconds) => roundToHundredths(Math.round(seconds * store.info.model.fps) / store.info.model.fps);

export function initializeTimeline() {
  store.subscribe(renderRuler);
  stage.addEventListener("load", renderRuler);
  new ResizeObserver(renderRuler).observe(getElement("viewport"));
  stage.addEventListener("time", () => {
    getElement("playhead").style.left = formatTrackLength(stage.time);
    ruler.ariaValueNow = stage.time.toFixed(2);
  });
  ruler.onpointerdown = (event) => {
    const seekToPointer = (pointerEvent) => stage.seek(getPointerTime(pointerEvent));
    stage.pause();
    seekToPointer(event);
    trackDrag(event, { onMove: seekToPointer });
  };
  initializeSpan();
}

export function setSpan(start, end) {
  spanInputs[0].value = start ?? spanInputs[0].value;
  spanInputs[1].value = end ?? spanInputs[1].value;
  renderSpan();
}

function renderRuler() {
  const { blocks, constraints } = store.project;
  const blockSeconds = blocks.reduce((sum, block) => sum + block.seconds, 0);
  const keyTimes = constraints.map((constraint) => constraint.time ?? 0);
  extentSeconds = Math.ceil(1.1 * Math.max(MIN_EXTENT_SECONDS, stage.duration, blockSeconds, ...keyTimes));
  tracks.style.setProperty("--extent", extentSeconds);
  tracks.style.width = `${extentSeconds * MIN_PIXELS_PER_SECOND}px`;
  const interval = TICK_INTERVALS.find((seconds) => (seconds * tracks.clientWidth) / extentSeconds >= MIN_TICK_PIXELS) ?? 10;
  const ticks = Array.from({ length: Math.ceil(extentSeconds / interval) }, (_, index) => {
    const tick = createElement("span", {}, `${index * interval} s`);
    tick.style.left = formatTrackLength(index * interval);
    return tick;
  });
  ruler.replaceChildren(...ticks);
  ruler.ariaValueMax = stage.duration.toFixed(2);
}

function initializeSpan() {
  for (const input of spanInputs) input.oninput = renderSpan;
  getElement("span-track").onpointerdown = (startEvent) => {
    if (!store.clip) return;
    const getClipTime = (event) => Math.min(snapToFrame(getPointerTime(event)), Math.floor(store.clip.seconds * 100) / 100);
    trackDrag(startEvent, {
      onMove: (event) => setSpan(...[startEvent, event].map(getClipTime).sort((first, second) => first - second)),
      onEnd: (hasMoved) => hasMoved || setSpan("", ""),
    });
  };
  bindClick("regenerate-span", () => {
    const [start, end] = spanInputs.map((input) => input.valueAsNumber);
    runJob("inbetween", { start, end, prompt: getElement("span-prompt").value.trim() || undefined });
  });
  store.subscribe(() => (getElement("span-editor").disabled = !store.clip));
  renderSpan();
}

function renderSpan() {
  const [start, end] = spanInputs.map((input) => input.valueAsNumber);
  const isValid = end > start;
  const span = getElement("span");
  span.hidden = !isValid;
  span.previousElementSibling.hidden = isValid;
  span.style.left = formatTrackLength(start);
  span.style.width = formatTrackLength(end - start);
  getElement("regenerate-span").disabled = !isValid;
}
