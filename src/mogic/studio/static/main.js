// The entry point of the studio page.

import { initializeBlocks } from "./blocks.js";
import { initializeConstraints } from "./constraints.js";
import { initializeCreatePanel } from "./create.js";
import { initializeDirection } from "./direction.js";
import { resumeJobs } from "./jobs.js";
import { initializeLibrary } from "./library.js";
import { initializePlayer } from "./player.js";
import { initializeProjects } from "./projects.js";
import { initializeSettings } from "./settings.js";
import { initializeShortcuts } from "./shortcuts.js";
import { showError } from "./status.js";
import { store } from "./store.js";
import { initializeTimeline } from "./timeline.js";
import { initializeUploads } from "./uploads.js";

// Event listeners start requests without awaiting them, so their failures arrive here.
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showError(event.reason);
});
addEventListener("error", showError);

initializeProjects(await store.openProject());
initializeTimeline();
initializePlayer();
initializeCreatePanel();
initializeLibrary();
initializeSettings();
initializeBlocks();
initializeConstraints();
initializeDirection();
initializeUploads();
initializeShortcuts();
resumeJobs();
document.body.inert = false;
