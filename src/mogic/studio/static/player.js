// Keeps the stage, the playback controls, the reference video and the word attention in step with the project.

import { sendRequest, waitForConnection } from "./api.js";
import { createElement, getElement } from "./dom.js";
import { FIGURE_COLORS, Stage } from "./stage.js";
import { appendWarnings, showError } from "./status.js";
import { store } from "./store.js";

const MAX_VIDEO_DRIFT_SECONDS = 0.25;

export const stage = new Stage(getElement("stage"));

export function initializePlayer() {
  getElement("play").onclick = () => (stage.playing ? stage.pause() : stage.play());
  getElement("speed").onchange = ({ target }) => (stage.speed = Number(target.value));
  getElement("follow").onchange = ({ target }) => {
    stage.follow = target.checked;
    stage.requestRender();
  };
  stage.addEventListener("playstate", () => (getElement("play").textContent = stage.playing ? "Pause" : "Play"));
  stage.addEventListener("time", () => {
    getElement("time").textContent = `${stage.time.toFixed(2)} / ${stage.duration.toFixed(2)} s`;
  });
  for (const type of ["time", "playstate"]) stage.addEventListener(type, synchronizeVideo);
  store.watch(() => store.stagedClips.map((clip) => clip.glb_url), loadClips);
  store.watch(({ guide }) => store.getAssets(store.stagedClips[0]?.guide ?? guide), showReference);
  stage.addEventListener("render", renderFigureLabels);
  initializeAttention();
}

let loadedClipIds = "";

async function loadClips(urls) {
  const clipIds = store.project.stage.join();
  const isCurrent = () => urls.join() === store.stagedClips.map((clip) => clip.glb_url).join();
  const hasSameClips = clipIds === loadedClipIds;
  const previousTime = stage.time;
  getElement("stage-placeholder").hidden = urls.length > 0;
  stage.container.ariaBusy = "true";
  try {
    if (!(await stage.load(urls))) return;
    loadedClipIds = clipIds;
    appendWarnings(stage.figures.flatMap((figure) => figure.warnings));
    if (hasSameClips) stage.seek(previousTime);
    else if (!matchMedia("(prefers-reduced-motion)").matches) stage.play();
  } catch (error) {
    if (error instanceof TypeError && !(await fetch("/api/info").catch(() => null))) {
      await waitForConnection();
      return isCurrent() && loadClips(urls);
    }
    if (!isCurrent()) return;
    showError(error);
    loadedClipIds = "";
    await stage.load([]); // The previous figure would misrepresent the current settings.
  }
  stage.container.ariaBusy = "false";
}

/** Number the variations, above their heads. */
function renderFigureLabels() {
  const labels = (stage.figures.length > 1 ? stage.figures : []).map((figure, index) => {
    const center = figure.getCenter();
    const { x, y } = stage.projectPoint(center.setY(center.y + 0.62 * figure.height));
    return createElement("span", { style: `left: ${x}px; top: ${y}px; background: ${FIGURE_COLORS[index]}` }, index + 1);
  });
  getElement("figure-labels").replaceChildren(...labels);
}

function showReference(assets) {
  const elements = assets.map(({ kind, name, url }) => {
    if (kind === "image") return createElement("img", { src: url, alt: name });
    const video = createElement("video", { src: url, muted: true, playsInline: true, ariaLabel: name });
    video.onloadedmetadata = synchronizeVideo;
    video.onerror = () => video.replaceWith(createElement("p", { className: "muted" }, `This browser cannot decode ${name}.`));
    return video;
  });
  getElement("reference").replaceChildren(...elements);
  getElement("reference").hidden = !assets.length;
}

function synchronizeVideo() {
  const video = getElement("reference").querySelector("video");
  if (!video?.duration) return;
  const time = Math.min(stage.time, video.duration);
  const shouldPlay = stage.playing && time < video.duration - 0.05;
  const tolerance = shouldPlay ? MAX_VIDEO_DRIFT_SECONDS : 0.001;
  if (Math.abs(video.currentTime - time) > tolerance && !(shouldPlay && video.seeking)) video.currentTime = time;
  video.playbackRate = stage.speed;
  if (!shouldPlay) video.pause();
  else if (video.paused) video.play().catch(() => {}); // It rejects when pause() interrupts it.
}

function initializeAttention() {
  const container = getElement("attention");
  let attention = null;
  let attentionClipId = null;
  const highlightWords = () => {
    if (!attention) return;
    const weights = attention.weights.at(attention.ends.findIndex((end) => end >= stage.time));
    const maximum = Math.max(...weights, 1e-9);
    for (const [index, word] of [...container.children].entries()) {
      word.style.background = `rgb(245 162 93 / ${0.4 * (weights[index] / maximum) ** 2})`;
    }
  };
  stage.addEventListener("time", highlightWords);
  // The request follows the load, so that it does not delay the first frame.
  stage.addEventListener("load", async () => {
    const clipId = store.clip?.id;
    if (clipId === attentionClipId) return;
    attentionClipId = clipId;
    attention = null;
    container.replaceChildren();
    if (!clipId || !store.info.model.attention) return;
    const response = await sendRequest("GET", `${store.path}/clips/${clipId}/attention`).catch(() => null);
    if (clipId !== attentionClipId || !response) return;
    attention = response;
    container.replaceChildren(...attention.words.flatMap((word) => [createElement("span", {}, word), " "]));
    highlightWords();
  });
}
