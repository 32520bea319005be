// The HTTP client, and reconnection after a network failure.

import { getElement } from "./dom.js";

const RECONNECT_INTERVAL_MS = 500;
let reconnection = null;

/** Dispatches "reconnect" when the server answers again after a network failure. */
export const connection = new EventTarget();

/** An error response. `code`, `field` and `choices` are those of the server's error object. */
export class ApiError extends Error {
  constructor({ message, ...details }) {
    super(message);
    Object.assign(this, details);
  }
}

/**
 * Send a request to /api`path` and return its JSON. `body` is a File or a JSON value.
 * After a network failure, an idempotent request is repeated on reconnection, and any other throws.
 */
export async function sendRequest(method, path, body, { idempotent = method !== "POST", signal } = {}) {
  const isJson = body !== undefined && !(body instanceof File);
  const headers = { "Content-Type": isJson ? "application/json" : "application/octet-stream" };
  while (true) {
    let response;
    let text;
    try {
      response = await fetch(`/api${path}`, { method, headers, signal, body: isJson ? JSON.stringify(body) : body });
      text = await response.text();
    } catch (error) {
      if (signal?.aborted) throw error;
      const reconnected = waitForConnection();
      if (!idempotent) throw new Error("The request failed because the connection was lost.", { cause: error });
      await reconnected;
      continue;
    }
    const result = response.headers.get("Content-Type")?.includes("json") && text ? JSON.parse(text) : null;
    if (response.ok) return result;
    throw new ApiError(result?.error ?? { message: `${method} ${path} failed with HTTP ${response.status}.` });
  }
}

export function waitForConnection() {
  reconnection ??= pollServer().finally(() => (reconnection = null));
  return reconnection;
}

async function pollServer() {
  getElement("offline").hidden = false;
  do await new Promise((resolve) => setTimeout(resolve, RECONNECT_INTERVAL_MS));
  while (!(await fetch("/api/info", { cache: "no-store" }).catch(() => null)));
  getElement("offline").hidden = true;
  connection.dispatchEvent(new Event("reconnect"));
}
