// The status line.

import { getElement } from "./dom.js";

export function showStatus(message, warnings = []) {
  getElement("status").classList.remove("error");
  getElement("status").textContent = message;
  appendWarnings(warnings);
}

export function appendWarnings(warnings) {
  const status = getElement("status");
  for (const warning of new Set(warnings)) {
    if (!status.textContent.includes(warning)) status.append(`\nWarning: ${warning}`);
  }
}

export function showError(error) {
  showStatus(error.message);
  getElement("status").classList.add("error");
}
