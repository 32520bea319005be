// The top bar: the choice of project, undo and redo.

import { sendRequest } from "./api.js";
import { requestValue, showDialog } from "./dialogs.js";
import { bindClick, createElement, getElement, setOptions } from "./dom.js";
import { showStatus } from "./status.js";
import { store } from "./store.js";

export function initializeProjects(projects) {
  const select = getElement("project");
  getElement("review").hidden = !store.info.review;
  store.watch(
    (project) => project.name,
    (name) => {
      setOptions(select, projects.map((project) => [project.id, project.id === store.project.id ? name : project.name]));
      select.value = store.project.id;
      document.title = `${name} · MoGIC Studio`;
    },
  );
  select.onchange = () => navigateToProject(select.value);
  bindClick("new-project", async () => {
    const name = await requestValue("New project", "Project name", {});
    if (name) navigateToProject((await sendRequest("POST", "/projects", { name })).id);
  });
  bindClick("rename-project", async () => {
    const name = await requestValue("Rename project", "Project name", { value: store.project.name });
    if (name) store.patch({ name });
  });
  bindClick("delete-project", async () => {
    const message = createElement("p", {}, `Move "${store.project.name}" and its clips to the projects directory's .trash?`);
    if (!(await showDialog("Delete project", [message], { confirmLabel: "Delete" }))) return;
    await sendRequest("DELETE", store.path);
    location.assign("/");
  });
  for (const action of ["undo", "redo"]) {
    getElement(action).onclick = () => {
      showStatus("");
      store.send("POST", `/${action}`);
    };
    store.subscribe((project) => (getElement(action).disabled = !project[`can_${action}`]));
  }
}

async function navigateToProject(id) {
  await store.flush();
  location.assign(`/?project=${id}`);
}
