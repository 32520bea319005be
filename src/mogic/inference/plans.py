"""A plan as the model's control input, and the correction of a generated root onto it."""

import contextlib
from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mogic.animation.geometry import rotate_about_y
from mogic.constraints import MotionPlan
from mogic.errors import MogicError
from mogic.representations.controls import create_controls, set_joint_controls, set_root_controls
from mogic.representations.root import ROOT, RootTrajectory, decode_root, encode_root

_CORRECTION_SECONDS = 0.2
"""The standard deviation of the low-pass filter on root corrections. Faster variation is the model's own."""


def plan_with_draft[Plan](create: Callable[[np.ndarray | None], Plan], draft: np.ndarray | None) -> Plan:
    """Return `create(draft)`, or `create(None)` if the draft's pace or direction makes the constraints infeasible."""
    if draft is not None:
        with contextlib.suppress(MogicError):
            return create(draft)
    return create(None)


def create_plan_controls(plan: MotionPlan, frames: np.ndarray | None = None, fps: float | None = None) -> np.ndarray:
    """Return the root and joint controls (rows, CONTROL_COUNT) of `plan`.

    Args:
        plan: of T frames.
        frames: for each of 2 or more rows, its evenly spaced, fractional frame in `plan`. None is one row per frame.
        fps: the rate of the rows. None is the plan's.
    """
    fps = fps or plan.fps
    frame_count = len(plan.root_headings)
    frames = np.arange(frame_count) if frames is None else frames
    row_count = len(frames)
    frames_per_row = frames[1] - frames[0] if row_count > 1 else 1
    nearest = frames.round().astype(int).clip(0, frame_count - 1)
    controls = create_controls(row_count)
    if len((root := _get_planned_root(plan)).headings) > 1:
        root_features = encode_root(root)[nearest] * frames_per_row
        set_root_controls(controls, root_features, plan.yaw_mask[nearest], plan.velocity_mask[nearest], fps)
    target_frames, joints = np.nonzero(plan.joint_mask)
    if len(joints):
        rows = np.interp(target_frames, frames, np.arange(row_count)).round().astype(int)
        offsets = plan.joint_positions[target_frames, joints] - plan.root_positions[target_frames]
        positions = np.zeros((row_count, *plan.joint_positions.shape[1:]))
        positions[rows, joints] = rotate_about_y(offsets, -plan.root_headings[target_frames])
        mask = np.zeros(positions.shape[:2], bool)
        mask[rows, joints] = True
        set_joint_controls(controls, positions, mask, fps)
    return controls


def overlay_controls(base: np.ndarray | None, overlay: np.ndarray | None) -> np.ndarray | None:
    """Combine two control inputs of one shape that set different columns. Either may be None."""
    if base is None or overlay is None:
        return overlay if base is None else base
    return np.where(overlay != 0, overlay, base)


def follow_plan(root: RootTrajectory, plan: MotionPlan) -> RootTrajectory:
    """Return `root` in the plan's world space, with its low frequencies on the plan wherever that is masked.

    `root` has the plan's frame count, plus one for a loop. Unmasked frames continue from the preceding ones.
    """
    planned = _get_planned_root(plan)
    step_count = len(root.headings) - 1
    if step_count == 0:
        return planned

    def filter_errors(errors: np.ndarray) -> np.ndarray:
        """Low-pass `errors` with their sum preserved. The second pass restores what the first cuts off corners."""
        sigma = _CORRECTION_SECONDS * plan.fps
        smoothed = gaussian_filter1d(errors, sigma, axis=0)
        return smoothed + gaussian_filter1d(errors - smoothed, sigma, axis=0)

    yaw_deltas = np.diff(root.headings)
    yaw_errors = (np.diff(planned.headings) - yaw_deltas) * plan.yaw_mask[:step_count]
    headings = planned.headings[0] + np.r_[0, np.cumsum(yaw_deltas + filter_errors(yaw_errors))]
    steps = rotate_about_y(np.diff(root.positions, axis=0), (headings - root.headings)[1:])
    step_errors = (np.diff(planned.positions, axis=0) - steps) * plan.velocity_mask[:step_count, None]
    travel = np.cumsum(steps + filter_errors(step_errors), axis=0)
    return RootTrajectory(planned.positions[0] + np.vstack([np.zeros(3), travel]), headings)


def apply_plan(features: np.ndarray, plan: MotionPlan) -> np.ndarray:
    """Return `features` (T, width) with the root columns of `follow_plan`."""
    root = decode_root(features) if plan.cycle is None else decode_cyclic_root(features)
    if len(root.headings) < 2:
        return features
    features = features.copy()
    features[:, ROOT] = encode_root(follow_plan(root, plan))[: len(features)]
    return features


def decode_cyclic_root(features: np.ndarray) -> RootTrajectory:
    """Return the root of `features` (T, width) in T + 1 frames, of which the last starts the next cycle."""
    return decode_root(np.vstack([features[:, ROOT], features[:1, ROOT]]))


def _get_planned_root(plan: MotionPlan) -> RootTrajectory:
    """Return the plan's root in T frames, or in T + 1 for a loop."""
    positions = plan.root_positions
    headings = plan.root_headings
    if plan.cycle is None:
        return RootTrajectory(positions, headings)
    turn_count = round((headings[-1] - headings[0]) / (2 * np.pi))
    return RootTrajectory(
        np.vstack([positions, positions[0] + (plan.cycle[0], 0, plan.cycle[1])]),
        np.r_[headings, headings[0] + 2 * np.pi * turn_count],
    )
