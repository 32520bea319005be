// The open project. The server holds the state; this module orders the requests that change it.

import { connection, sendRequest } from "./api.js";
import { showError } from "./status.js";

class Store {
  info = null;
  project = null;
  #listeners = [];
  #queue = Promise.resolve();
  #pendingCount = 0;

  /** Open the project in the URL, else the newest, else a new one. Returns the list of projects. */
  async openProject() {
    const [info, projects] = await Promise.all([sendRequest("GET", "/info"), sendRequest("GET", "/projects")]);
    if (!projects.length) projects.push(await sendRequest("POST", "/projects", {}));
    const requestedId = new URLSearchParams(location.search).get("project");
    const { id } = projects.find((project) => project.id === requestedId) ?? projects[0];
    this.info = info;
    this.project = await sendRequest("GET", `/projects/${id}`);
    history.replaceState(null, "", `?project=${id}`);
    connection.addEventListener("reconnect", () => this.send("GET", ""));
    addEventListener("focus", () => this.send("GET", "")); // Another tab may have changed the project.
    return projects;
  }

  get path() {
    return `/projects/${this.project.id}`;
  }

  get stagedClips() {
    return this.project.stage.map((id) => this.project.clips.find((clip) => clip.id === id));
  }

  /** The clip on the stage, or null if there are none or several. */
  get clip() {
    return this.project.stage.length === 1 ? this.stagedClips[0] : null;
  }

  getAssets(ids) {
    return ids.flatMap((id) => this.project.assets.find((asset) => asset.id === id) ?? []);
  }

  /** Call `listener(project)` now and after every update. */
  subscribe(listener) {
    this.#listeners.push(listener);
    listener(this.project);
  }

  /** Call `listener(value)` now and whenever the JSON of `selectValue(project)` changes. */
  watch(selectValue, listener) {
    let previousJson;
    this.subscribe((project) => {
      const value = selectValue(project);
      const json = JSON.stringify([value]);
      if (json === previousJson) return;
      previousJson = json;
      listener(value);
    });
  }

  /** Adopt `project`, unless a later revision has already arrived. */
  setProject(project) {
    if (project.revision >= this.project.revision) this.project = project;
    this.#notifyListeners();
  }

  /** Queue a request that returns the project, and resolve to whether it succeeded. `body` may be a function of the project. */
  send(method, suffix, body) {
    this.#pendingCount += 1;
    document.body.ariaBusy = "true";
    this.#queue = this.#queue.then(async () => {
      try {
        const resolvedBody = typeof body === "function" ? body(this.project) : body;
        this.setProject(await sendRequest(method, this.path + suffix, resolvedBody));
        return true;
      } catch (error) {
        showError(error);
        return false;
      } finally {
        this.#pendingCount -= 1;
        document.body.ariaBusy = String(this.#pendingCount > 0);
        this.#notifyListeners();
      }
    });
    return this.#queue;
  }

  patch(changes) {
    return this.send("PATCH", "", changes);
  }

  /** Resolve when every queued change has been sent. */
  flush() {
    return this.#queue;
  }

  #notifyListeners() {
    // Rendering an intermediate state would revert the inputs whose changes are still queued.
    if (!this.#pendingCount) for (const listener of this.#listeners) listener(this.project);
  }
}

export const store = new Store();
