// Direction on the stage: the tools that add constraints, and the handles that move them.

import { THREE } from "/vendor/three.js";
import { describeConstraint, editConstraints, handleConstraintKey, selectConstraint, updateConstraint } from "./constraints.js";
import { bindClick, createElement, getElement, replaceChildren, roundToHundredths, trackDrag } from "./dom.js";
import { stage } from "./player.js";
import { disposeChildren } from "./stage.js";
import { store } from "./store.js";
import { snapToFrame } from "./timeline.js";

const UP = new THREE.Vector3(0, 1, 0);
const FLOOR = new THREE.Plane(UP, 0);
const PATH_POINT_SPACING = 0.25;
const MAX_FLOOR_DISTANCE = 50;
const WALKING_SPEED = 1.2;
const TOOL_HINTS = { "draw-path": "Drag on the floor from start to end.", "add-waypoint": "Click the floor. Esc ends the tool." };
/** Per joint: the names of its bone on common rigs, and a default [x, y, z] relative to the floor under the hips. */
const JOINTS = {
  left_wrist: { pattern: /left_?(wrist|hand)$|hand_?l$/i, offset: [0.3, 1.1, 0.3] },
  right_wrist: { pattern: /right_?(wrist|hand)$|hand_?r$/i, offset: [-0.3, 1.1, 0.3] },
  left_ankle: { pattern: /left_?(ankle|foot)$|foot_?l$/i, offset: [0.1, 0.1, 0.2] },
  right_ankle: { pattern: /right_?(ankle|foot)$|foot_?r$/i, offset: [-0.1, 0.1, 0.2] },
};
const guides = new THREE.Group();
let handles = [];
let activeTool = null;

export function initializeDirection() {
  stage.scene.add(guides);
  stage.addEventListener("render", positionHandles);
  stage.canvas.addEventListener("pointerdown", (event) => {
    if (activeTool === "draw-path") drawPath(event);
    if (activeTool === "add-waypoint" && event.button === 0) addWaypoint(event);
  });
  for (const tool of Object.keys(TOOL_HINTS)) bindClick(tool, () => selectTool(activeTool === tool ? null : tool));
  bindClick("add-target", addTarget);
  bindClick("pin-pose", () => {
    stage.pause();
    const time = Math.min(snapToFrame(stage.time), store.clip.seconds);
    store.send("POST", `/clips/${store.clip.id}/pin`, { time });
  });
  store.subscribe(() => {
    getElement("direction-tools").disabled = Boolean(getDisabledReason());
    getElement("pin-pose").disabled = !store.clip;
    selectTool(getDisabledReason() ? null : activeTool);
  });
  store.watch(({ constraints, stage: clipIds }) => (clipIds.length > 1 ? [] : constraints), renderConstraints);
}

/** Activate a floor tool (a key of TOOL_HINTS), or none. */
export function selectTool(tool) {
  if (tool && !activeTool) showFloor();
  activeTool = tool;
  stage.controls.enableRotate = !tool;
  stage.canvas.style.cursor = tool ? "crosshair" : "";
  for (const id of Object.keys(TOOL_HINTS)) getElement(id).ariaPressed = String(id === tool);
  const idleHint = store.project.constraints.length ? "Constraints apply to the next generation." : "";
  getElement("direction-hint").textContent = getDisabledReason() ?? TOOL_HINTS[tool] ?? idleHint;
}

function getDisabledReason() {
  if (!store.info.model.controls) return "This model was trained without controls, so it cannot follow constraints.";
  return store.project.stage.length > 1 ? "Keep one variation to direct it." : null;
}

function showFloor() {
  stage.pause();
  const offset = new THREE.Spherical().setFromVector3(stage.camera.position.clone().sub(stage.controls.target));
  offset.phi = Math.min(offset.phi, Math.PI / 3.5);
  stage.camera.position.setFromSpherical(offset).add(stage.controls.target);
  stage.frameFigures(2);
}

const toVector = (position) => (position.length === 2 ? new THREE.Vector3(position[0], 0, position[1]) : new THREE.Vector3(...position));
const toFloorPosition = ({ x, z }) => [x, z].map(roundToHundredths);

function getPointerPoint(event, plane = FLOOR) {
  const point = stage.intersectPlane(event, plane);
  return point?.distanceTo(stage.controls.target) < MAX_FLOOR_DISTANCE ? point : null;
}

function drawPath(startEvent) {
  const points = [];
  const otherConstraints = (constraints) => constraints.filter(({ type }) => type !== "root_path");
  const replacePath = (constraints) => [...otherConstraints(constraints), { type: "root_path", points }];
  const extendPath = (event) => {
    const point = getPointerPoint(event);
    if (!point || (points.length && point.distanceTo(toVector(points.at(-1))) < PATH_POINT_SPACING)) return;
    points.push(toFloorPosition(point));
    renderGuides(replacePath(store.project.constraints));
  };
  const restoreGuides = () => renderGuides(store.project.constraints);
  extendPath(startEvent);
  trackDrag(startEvent, {
    onMove: extendPath,
    onEnd: async () => {
      selectTool(null);
      if (points.length > 1) await editConstraints(replacePath);
      restoreGuides();
    },
    onCancel: restoreGuides,
  });
}

/** Add a waypoint at the playhead, or later if a walk from the last waypoint takes longer. */
function addWaypoint(event) {
  const point = getPointerPoint(event);
  if (!point) return;
  editConstraints((constraints) => {
    const waypoints = constraints.filter(({ type }) => type === "waypoint").sort((first, second) => first.time - second.time);
    const previous = waypoints.at(-1) ?? { time: 0, position: [0, 0] };
    const distance = point.distanceTo(toVector(previous.position));
    if (waypoints.length && distance < 0.05) return constraints; // The second click of a double click.
    const time = snapToFrame(Math.max(stage.time, previous.time + 0.5 + distance / WALKING_SPEED));
    return [...constraints, { type: "waypoint", time, position: toFloorPosition(point) }];
  });
}

async function addTarget() {
  stage.pause();
  selectTool(null);
  const joint = getElement("target-joint").value;
  const { pattern, offset } = JOINTS[joint];
  const [figure] = stage.figures;
  const bone = figure?.bones.find(({ name }) => pattern.test(name));
  const origin = figure?.getHipsPosition().setY(0) ?? new THREE.Vector3();
  const point = bone?.getWorldPosition(new THREE.Vector3()) ?? origin.add(toVector(offset));
  const time = figure ? snapToFrame(stage.time) : 1;
  const target = { type: "joint_target", time, joint, position: point.toArray().map(roundToHundredths) };
  const isAdded = await editConstraints((constraints) => [...constraints.filter((other) => other.joint !== joint || other.time !== time), target]);
  if (isAdded) selectConstraint(store.project.constraints.length - 1);
}

function renderConstraints(constraints) {
  handles = constraints.flatMap((constraint, index) => (constraint.position ? createHandle(constraint, index) : []));
  replaceChildren(getElement("handles"), handles.map(({ element }) => element));
  positionHandles();
  renderGuides(constraints);
}

/** Draw paths, the height of targets and the floor position of keyframes. */
function renderGuides(constraints) {
  disposeChildren(guides);
  const addTube = (points, color) => {
    const curve = new THREE.CatmullRomCurve3(points);
    guides.add(new THREE.Mesh(new THREE.TubeGeometry(curve, 4 * points.length, 0.018, 5), new THREE.MeshBasicMaterial({ color })));
  };
  for (const { type, points, position, pose } of constraints) {
    if (type === "root_path" && points.length > 1) addTube(points.map(toVector), 0x86b9ff);
    if (type === "joint_target") addTube([toVector(position), toVector(position).setY(-0.01)], 0x8fdca4);
    if (type === "keyframe") addTube([toVector(pose.pelvis_position), toVector(pose.pelvis_position).setY(-0.01)], 0xf5a25d);
  }
  stage.requestRender();
}

function createHandle(constraint, index) {
  const label = describeConstraint(constraint);
  const element = createElement(
    "button",
    { id: `handle-${index}`, className: `handle ${constraint.type}`, ariaLabel: `Handle: ${label}`, title: label },
    `${constraint.time} s`,
  );
  const handle = { element, point: toVector(constraint.position) };
  element.onclick = () => selectConstraint(index);
  element.onkeydown = (event) => handleConstraintKey(event, index);
  element.onpointerdown = (event) => dragHandle(event, handle, index);
  return handle;
}

/** Drag a waypoint on the floor, and a target in the view plane (horizontally with Shift). */
function dragHandle(startEvent, handle, index) {
  const { constraints } = store.project;
  const isWaypoint = constraints[index].type === "waypoint";
  const normal = isWaypoint || startEvent.shiftKey ? UP : stage.camera.getWorldDirection(new THREE.Vector3());
  const plane = new THREE.Plane().setFromNormalAndCoplanarPoint(normal, handle.point);
  const getPosition = () => (isWaypoint ? toFloorPosition(handle.point) : handle.point.toArray().map(roundToHundredths));
  const restoreHandles = () => renderConstraints(store.project.constraints);
  stage.pause();
  trackDrag(startEvent, {
    onMove: (event) => {
      handle.point = getPointerPoint(event, plane) ?? handle.point;
      handle.point.y = Math.max(0, handle.point.y);
      renderGuides(constraints.with(index, { ...constraints[index], position: getPosition() }));
    },
    onEnd: async (hasMoved) => hasMoved && !(await updateConstraint(index, { position: getPosition() })) && restoreHandles(),
    onCancel: restoreHandles,
  });
}

function positionHandles() {
  for (const { element, point } of handles) {
    const { x, y, visible } = stage.projectPoint(point);
    element.hidden = !visible;
    element.style.left = `${x}px`;
    element.style.top = `${y}px`;
  }
}
