// Server jobs: submission, progress, cancellation and their results.

import { ApiError, sendRequest } from "./api.js";
import { bindClick, createElement, createId, getElement } from "./dom.js";
import { showError, showStatus } from "./status.js";
import { store } from "./store.js";

const LABELS = {
  generate: "Generating",
  timeline: "Generating the timeline",
  inbetween: "Regenerating the span",
  transition: "Generating the transition",
  continue: "Continuing",
  mirror: "Mirroring",
  loop: "Looping",
  caption: "Captioning",
  intention: "Predicting the intention",
  import: "Importing",
  export: "Exporting",
  export_library: "Exporting the move set",
};
const runningRequests = new Set();

/** Add a progress bar with a Cancel button to the status bar, and return its container. */
export function showProgress(label, onCancel) {
  const row = createElement(
    "div",
    { className: "row" },
    label,
    createElement("progress", { ariaLabel: label }),
    bindClick(createElement("button", {}, "Cancel"), onCancel),
  );
  getElement("jobs").append(row);
  return row;
}

/** Run a job after the queued edits, unless an equal one is running. Throws ApiError if it fails. */
export async function runJob(action, parameters = {}) {
  await store.flush();
  const { stage, blocks, constraints, guide, settings } = store.project;
  const requestKey = JSON.stringify([action, parameters, stage, blocks, constraints, guide, settings]);
  if (runningRequests.has(requestKey)) return;
  runningRequests.add(requestKey);
  try {
    const body = { action, ...parameters, request_id: createId() };
    await monitorJob(action, sendRequest("POST", `${store.path}/jobs`, body, { idempotent: true }));
  } finally {
    runningRequests.delete(requestKey);
  }
}

/** Monitor the jobs that were running when the page was loaded. */
export function resumeJobs() {
  for (const job of store.project.jobs) monitorJob(job.action, Promise.resolve(job)).catch(showError);
}

async function monitorJob(action, submission) {
  showStatus("");
  const row = showProgress(LABELS[action], async () => sendRequest("DELETE", `/jobs/${(await submission).id}`));
  try {
    let job = await submission;
    while (job.status === "running") {
      if (job.progress !== null) row.querySelector("progress").value = job.progress;
      job = await sendRequest("GET", `/jobs/${job.id}?wait=0.5`).catch((error) => {
        throw error.code === "not_found" ? new Error(`${LABELS[action]} was interrupted by a server restart.`) : error;
      });
    }
    if (job.status === "failed") throw new ApiError(job.error);
    if (job.status === "cancelled") return showStatus("Cancelled.");
    showStatus(describeResult(job), job.warnings);
    store.setProject(job.project);
    if (job.result.url) createElement("a", { href: job.result.url, download: job.result.filename }).click();
  } finally {
    row.remove();
  }
}

function describeResult({ action, result, project }) {
  if (result.filename) return `Downloaded ${result.filename}`;
  if (!result.clip_ids) return `${action === "caption" ? "Caption" : "Intention"}: ${result.text}`;
  const clip = project.clips.find(({ id }) => id === result.clip_ids[0]);
  const details = [
    clip?.name,
    result.clip_ids.length > 1 && `${result.clip_ids.length} variations`,
    Number.isInteger(result.seed) && `seed ${result.seed}`,
    result.kept_block_count && `unchanged blocks: ${result.kept_block_count}`,
    result.text && `intention: ${result.text}`,
  ];
  return details.filter(Boolean).join(" · ");
}
