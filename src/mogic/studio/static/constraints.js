// The project's constraints: their keys on the timeline, and the editor of the selected one.

import { bindClick, createElement, getElement, replaceChildren, trackDrag } from "./dom.js";
import { store } from "./store.js";
import { formatTrackLength, getPointerTime, snapToFrame } from "./timeline.js";

const TYPE_LABELS = { waypoint: "Waypoint", root_path: "Path", keyframe: "Keyframe" };
let selectedIndex = -1;

export function initializeConstraints() {
  bindClick("delete-constraint", () => deleteConstraint(selectedIndex));
  store.watch(
    (project) => project.constraints,
    (constraints) => {
      const keys = constraints.map(createKey);
      const hint = createElement("span", { className: "track-label muted" }, "Constraint keys");
      replaceChildren(getElement("keys"), keys.length ? keys : [hint]);
      selectConstraint(selectedIndex);
    },
  );
}

export function describeConstraint({ type, joint, time }) {
  const label = TYPE_LABELS[type] ?? `Target ${joint.replace("_", " ")}`;
  return time === undefined ? label : `${label} at ${time} s`;
}

export const editConstraints = (transform) => store.patch(({ constraints }) => ({ constraints: transform(constraints) }));

export const updateConstraint = (index, changes) =>
  editConstraints((constraints) => constraints.with(index, { ...constraints[index], ...changes }));

/** Delete the constraint at `index` on Delete or Backspace. */
export function handleConstraintKey(event, index) {
  if ((event.key === "Delete" || event.key === "Backspace") && !event.repeat) deleteConstraint(index);
}

/** Show the constraint at `index` in the editor, or hide the editor if there is none. */
export function selectConstraint(index) {
  const constraint = store.project.constraints[index];
  selectedIndex = constraint ? index : -1;
  getElement("constraint-editor").hidden = !constraint;
  if (!constraint) return;
  const { time, position = [] } = constraint;
  const axes = position.length === 2 ? "XZ" : "XYZ";
  const fields = position.map((coordinate, axis) =>
    createField(axes[axis], coordinate, (value) => {
      editConstraints((constraints) =>
        constraints.with(index, { ...constraints[index], position: constraints[index].position.with(axis, value) }),
      );
    }),
  );
  if (time !== undefined) fields.unshift(createField("Time", time, (value) => updateConstraint(index, { time: value })));
  getElement("constraint-name").textContent = describeConstraint(constraint);
  replaceChildren(getElement("constraint-fields"), fields);
}

function deleteConstraint(index) {
  selectConstraint(-1);
  editConstraints((constraints) => constraints.toSpliced(index, 1));
}

function createField(label, value, onChange) {
  const input = createElement("input", { id: `constraint-${label}`, type: "number", step: "any", required: true, value });
  input.onchange = () => input.reportValidity() && onChange(input.valueAsNumber);
  return createElement("label", {}, label, input);
}

function createKey(constraint, index) {
  const label = describeConstraint(constraint);
  const key = createElement("button", { id: `key-${index}`, className: constraint.type, ariaLabel: `Key: ${label}`, title: label });
  const resetPosition = () => (key.style.left = formatTrackLength(constraint.time ?? 0));
  resetPosition();
  key.onclick = () => selectConstraint(index);
  key.onkeydown = (event) => handleConstraintKey(event, index);
  if (constraint.time === undefined) return key;
  key.onpointerdown = (startEvent) => {
    let time;
    trackDrag(startEvent, {
      onMove: (event) => {
        time = snapToFrame(getPointerTime(event));
        key.style.left = formatTrackLength(time);
      },
      onEnd: async (hasMoved) => hasMoved && !(await updateConstraint(index, { time })) && resetPosition(),
      onCancel: resetPosition,
    });
  };
  return key;
}
