"""Inpainting with a rotation model: the context is retargeted to the standard skeleton, and the gaps back."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.spatial.transform import Rotation

from mogic.animation import STANDARD_SKELETON, Motion
from mogic.animation.editing import SEAM_SECONDS, replace_frames
from mogic.animation.geometry import UP, interpolate_frames
from mogic.animation.humanoid import JOINT_COUNT, PELVIS
from mogic.animation.normalization import estimate_floor_height
from mogic.animation.quaternions import rotation_vectors_to_matrices
from mogic.animation.retargeting import compute_retarget_scale, retarget
from mogic.constraints import ConstraintSet, MotionPlan, RootState, apply_prompt, create_plan, refine_poses
from mogic.constraints.poses import PoseSequence, compute_local_rotations
from mogic.inference.gap_planning import StandardSpace, assign_constraints, choose_prefix_start
from mogic.inference.inpainting import Gap, InpaintingInput, Timebase
from mogic.inference.plans import create_plan_controls, follow_plan, overlay_controls, plan_with_draft
from mogic.inference.seams import (
    compute_retimed_frames,
    decay_seam_errors,
    filter_seam_noise,
    fit_path_to_poses,
    fit_pose_transform,
    move_frames,
    remove_seam_jumps,
)
from mogic.representations import rotations
from mogic.representations.controls import DESTINATION, create_controls, set_joint_controls
from mogic.representations.root import RootTrajectory, decode_root

_MAX_SEAM_ANGULAR_SPEED = 1.5
"""In radians per second, on average. A larger pose error at a seam fades out over a longer time."""
_MAX_SEAM_ERROR_RATE = 12.0
"""In radians per second. It bounds the extrapolation of a rotation vector that flips its sign near 180 degrees."""
_SEAM_CONTACT_SECONDS = 0.2
_MAX_CONTACT_LIFT = 0.05
_ROOT_STATE_SECONDS = 1.0
_TARGET_TOLERANCE = 0.005
_MAX_REFINEMENT_PASSES = 4


class _GapPlan(NamedTuple):
    """A `plan` for a gap and its margins. Unless it `is_in_world_space`, only its shape counts."""

    plan: MotionPlan
    is_in_world_space: bool


class RotationInpaintingInput(InpaintingInput):
    """An `InpaintingInput` in the rotation representation, with a control input and optional constraints."""

    def __init__(
        self,
        motion: Motion,
        generation_mask: np.ndarray,
        timebase: Timebase,
        loose: bool = False,
        floor: float | None = None,
    ) -> None:
        super().__init__(motion, generation_mask, timebase, loose, rotations.FEATURE_COUNT)
        self._source = attach_rig(_hold_context_frames(motion, generation_mask))
        standard = retarget(self._source, STANDARD_SKELETON)
        scale = compute_retarget_scale(self._source.skeleton, STANDARD_SKELETON)
        context = standard.joints if generation_mask.all() else standard.joints[~generation_mask]
        self._space = StandardSpace(scale, estimate_floor_height(context) if floor is None else floor * scale)
        self._standard = standard.transform(0, -self._space.floor_height * UP)
        self._plans: dict[int, _GapPlan] = {}

        is_key_pose = np.zeros(len(self.features), bool)
        for segment in self.segments:
            if not segment.is_generated:
                frame_count = segment.end - segment.start
                frames = segment.map_rows_to_frames(segment.row_count).clip(0, frame_count - 1)
                rig = self._standard.rig[segment.start : segment.end]
                rig = rig.interpolate(frames) if frame_count > 1 else rig[frames.astype(int)]
                self.features[segment.rows] = rotations.motion_to_features(Motion.from_rig(rig, timebase.fps))
                is_key_pose[segment.rows] = frame_count == 1
        self.controls = create_controls(len(self.features))
        self.controls[:, DESTINATION] = self.compute_destinations(self._standard.joints, timebase.stride)
        self.goals = self.compute_destinations(self._standard.joints, 1)
        if is_key_pose.any():
            joints = np.zeros((len(self.features), JOINT_COUNT, 3))
            joints[is_key_pose] = rotations.compute_local_joints(self.features[is_key_pose])
            set_joint_controls(self.controls, joints, is_key_pose[:, None].repeat(JOINT_COUNT, 1), timebase.fps)
        self._context_controls = self.controls

    def resolve_constraints(self, constraint_set: ConstraintSet, text: str | None) -> list[ConstraintSet]:
        """Return each gap's part of `constraint_set`, in the standard skeleton's space.

        Quantities in `text` are added for a gap with a free end. Between two kept stretches, those set the travel.

        Raises:
            MogicError: a constraint does not lie within one gap.
        """
        spans = [(gap.segment.start, gap.segment.end) for gap in self.gaps]
        assigned = assign_constraints(constraint_set.constraints, spans, self.motion.fps, len(self.motion))
        gap_sets = []
        for gap, constraints in zip(self.gaps, assigned, strict=True):
            gap_set = replace(constraint_set, constraints=[self._space.convert_constraint(one) for one in constraints])
            if gap_set.constraints or not self.has_fixed_ends(gap):
                gap_set = apply_prompt(gap_set, text)
            lengths = {name: getattr(gap_set, name) for name in ("speed", "default_speed", "distance")}
            gap_sets.append(replace(gap_set, **{name: x * self._space.scale for name, x in lengths.items() if x}))
        return gap_sets

    def plan_gaps(self, gap_sets: list[ConstraintSet], draft: Motion | None = None) -> None:
        """Plan the gaps for `gap_sets`, the result of `resolve_constraints`, and update `controls`.

        Args:
            gap_sets: one for each gap.
            draft: the prompt's unconstrained motion, which gives the natural pace and direction.

        Raises:
            MogicError: the constraints cannot be met.
        """
        draft_joints = None if draft is None else draft.resample(self.motion.fps).joints
        self.controls = controls = self._context_controls.copy()
        self._plans.clear()
        for gap, gap_set in zip(self.gaps, gap_sets, strict=True):
            if gap_set:
                segment = gap.segment
                self._plans[segment.start] = gap_plan = plan_with_draft(
                    partial(self._plan_gap, gap, gap_set), draft_joints
                )
                frames = segment.map_rows_to_frames(segment.row_count) + gap.before_count
                plan_controls = create_plan_controls(gap_plan.plan, frames, self.timebase.fps)
                controls[segment.rows] = overlay_controls(controls[segment.rows], plan_controls)

    def merge_generated_frames(self, features: np.ndarray, text: str | None = None, clean: bool = False) -> Motion:
        source = self._source
        standard = self._standard
        features = features.copy()
        for gap in self.gaps:
            remove_seam_jumps(features, gap.segment.rows, self.timebase.fps)
            filter_seam_noise(features, gap.segment.rows, self.timebase.fps)
        parts = []
        kept_start = 0
        for gap in self.gaps:
            start, end = gap.segment.start, gap.segment.end
            context = standard.select_frames(gap.first, gap.stop)
            generated, contacts, plan = self._decode_gap(features, gap, context.joints)
            if self.loose and gap.after_count:
                yaw, translation = fit_pose_transform(standard.joints[end], generated.joints[-gap.after_count])
                standard = move_frames(standard, end, yaw, translation)
                source = move_frames(source, end, yaw, translation / self._space.scale)
                context = standard.select_frames(gap.first, gap.stop)
            poses = _close_seams(generated, context, gap)
            contacts = _release_moved_feet(contacts, generated, poses, gap)
            window = source.select_frames(gap.first, gap.stop)
            raw = rotations.Poses(poses.positions[:, PELVIS], poses.rotations, contacts)
            if gap.before_count and gap.after_count == 1 and start not in self._plans:
                raw = _retime_poses(raw, gap.before_count - 1, source.fps)
            merged = self._refine_gap(raw, window, gap, plan) if clean else self._retarget_gap(raw, window, gap)
            if kept_start < start:
                parts.append(source.select_frames(kept_start, start))
            parts.append(merged.select_frames(start - gap.first, end - gap.first))
            kept_start = end
        if kept_start < len(source):
            parts.append(source.select_frames(kept_start, len(source)))
        cycle = None if self.generation_mask[[0, -1]].any() else self.motion.cycle
        return replace(Motion.concatenate(parts), text=text or self.motion.text, cycle=cycle)

    def _plan_gap(self, gap: Gap, constraint_set: ConstraintSet, draft: np.ndarray | None) -> _GapPlan:
        fps = self.motion.fps
        start = self._estimate_root_state(gap.first) if gap.before_count else None
        end = self._estimate_root_state(gap.stop - 1) if gap.after_count and not self.loose else None
        if start is None and end is not None:
            if constraint_set.constraints:
                start = choose_prefix_start(constraint_set.constraints, end, fps)
            else:
                end = None
        plan = create_plan(
            constraint_set, gap.stop - gap.first, fps, start=start, end=end, start_time=gap.first / fps, draft=draft
        )
        return _GapPlan(plan, start is not None or bool(constraint_set.constraints))

    def _estimate_root_state(self, frame: int) -> RootState:
        """Return the root in the kept `frame`, from the kept frames around it."""
        fps = self.motion.fps
        segment = next(segment for segment in self.segments if frame < segment.end)
        radius = round(_ROOT_STATE_SECONDS * fps)
        first = max(segment.start, frame - radius)
        joints = self._standard.joints[first : min(segment.end, frame + radius + 1)].astype(np.float64)
        root = rotations.estimate_root(joints if len(joints) > 1 else joints.repeat(2, axis=0), fps)
        x, _, z = root.positions[frame - first]
        velocity_x, _, velocity_z = np.gradient(root.positions, axis=0)[frame - first] * fps
        return RootState((x, z), root.headings[frame - first], (velocity_x, velocity_z))

    def _decode_gap(
        self, features: np.ndarray, gap: Gap, context_joints: np.ndarray
    ) -> tuple[Motion, np.ndarray, MotionPlan | None]:
        """Return a gap with its margins at the source's rate and position, its contacts, and the plan to refine to."""
        rows, indices = gap.map_frames_to_rows()
        features = features[rows]
        root = RootTrajectory(*(interpolate_frames(values, indices) for values in decode_root(features)))
        plan, is_in_world_space = self._plans.get(gap.segment.start, (None, False))
        poses = rotations.features_to_poses(
            interpolate_frames(features, indices), follow_plan(root, plan) if plan else root
        )
        motion = poses.to_motion(self.motion.fps)
        if is_in_world_space:
            return motion, poses.contacts, plan
        placement = fit_path_to_poses(motion.joints.astype(np.float64), self.list_pins(gap, context_joints))
        return motion.transform(*placement), poses.contacts, None

    def _retarget_gap(self, poses: rotations.Poses, window: Motion, gap: Gap) -> Motion:
        """Return `window`, the source's frames of a gap with its margins, with the gap taken from `poses`."""
        generated = poses.to_motion(window.fps).transform(0, self._space.floor_height * UP)
        return replace_frames(window, generated, gap.generation_mask)

    def _refine_gap(self, poses: rotations.Poses, window: Motion, gap: Gap, plan: MotionPlan | None) -> Motion:
        """Refine and retarget a gap. Targets are offset until the source's rig, with its proportions, meets them."""
        adjusted = plan
        for _ in range(_MAX_REFINEMENT_PASSES):
            refined = refine_poses(*poses, window.fps, adjusted, frozen_mask=~gap.generation_mask)
            merged = self._retarget_gap(rotations.Poses(*refined, poses.contacts), window, gap)
            if plan is None or adjusted is None or window.skeleton is STANDARD_SKELETON:
                break
            joints = self._space.convert_positions(merged.joints)
            joint_errors = (plan.joint_positions - joints) * plan.joint_mask[..., None]
            joint_errors[list(plan.keyframe_rotations)] = 0
            pelvis_errors = {frame: xz - joints[frame, PELVIS, ::2] for frame, xz in plan.pelvis_targets.items()}
            if max(np.abs(errors).max() for errors in (joint_errors, *pelvis_errors.values())) < _TARGET_TOLERANCE:
                break
            adjusted = replace(
                adjusted,
                joint_positions=adjusted.joint_positions + joint_errors,
                pelvis_targets={frame: xz + pelvis_errors[frame] for frame, xz in adjusted.pelvis_targets.items()},
            )
        return merged


def attach_rig(motion: Motion) -> Motion:
    """Return `motion` with rotations and unchanged joints. Bare positions get their solved rig."""
    if motion.has_rotations:
        return motion
    return Motion.from_rig(motion.rig, motion.fps, motion.text, motion.cycle, joints=motion.joints)


def _hold_context_frames(motion: Motion, generation_mask: np.ndarray) -> Motion:
    """Return `motion` as no loop, with each masked frame replaced by the nearest context frame, if there is one."""
    context = np.flatnonzero(~generation_mask)
    if len(context) in (0, len(motion)):
        return replace(motion, cycle=None)
    frames = context[np.interp(np.arange(len(motion)), context, np.arange(len(context))).round().astype(int)]
    if motion.has_rotations:
        return Motion.from_rig(motion.rig[frames], motion.fps, joints=motion.joints[frames])
    return Motion(motion.joints[frames], motion.fps)


def _release_moved_feet(contacts: np.ndarray, generated: Motion, poses: PoseSequence, gap: Gap) -> np.ndarray:
    """Return `contacts` (T, 4) without those that the seam correction, from `generated` to `poses`, contradicts."""
    fps = generated.fps
    is_near_seam = maximum_filter1d(~gap.generation_mask, 2 * round(_SEAM_CONTACT_SECONDS * fps) + 1)
    if not is_near_seam.any():
        return contacts
    lifts = (poses.positions - generated.joints)[:, rotations.CONTACT_JOINTS, 1]
    is_moving = is_near_seam[:, None] & ~rotations.label_contacts(poses.positions, fps)
    return contacts * ~(is_moving | (lifts > _MAX_CONTACT_LIFT))


def _retime_poses(poses: rotations.Poses, start: int, fps: float) -> rotations.Poses:
    """Return `poses` at the frames of `compute_retimed_frames`."""
    motion = poses.to_motion(fps)
    frames = compute_retimed_frames(motion.joints.astype(np.float64), start, fps)
    retimed = Motion.from_rig(motion.rig.interpolate(frames), fps)
    contacts = interpolate_frames(poses.contacts.astype(np.float64), frames)
    return rotations.Poses(retimed.joints[:, PELVIS], retimed.compute_global_rotations(), contacts)


def _close_seams(generated: Motion, context: Motion, gap: Gap) -> PoseSequence:
    """Return `generated` with the margins of `context`. Their difference in pose and velocity fades out in the gap."""
    is_margin = ~gap.generation_mask
    pelvis = generated.joints[:, PELVIS].astype(np.float64)
    local_rotations = compute_local_rotations(generated.compute_global_rotations().astype(np.float64))
    if is_margin.any():
        context_rotations = compute_local_rotations(context.compute_global_rotations()[is_margin])
        differences = (context_rotations @ local_rotations[is_margin].mT).reshape(-1, 3, 3)
        errors = np.zeros((len(pelvis), 1 + JOINT_COUNT, 3))
        errors[is_margin, 0] = context.joints[is_margin, PELVIS] - pelvis[is_margin]
        errors[is_margin, 1:] = Rotation.from_matrix(differences).as_rotvec().reshape(-1, JOINT_COUNT, 3)
        fade_seconds = max(SEAM_SECONDS, np.linalg.norm(errors, axis=-1).max() / _MAX_SEAM_ANGULAR_SPEED)
        errors[gap.generation_mask] = decay_seam_errors(
            errors[: gap.before_count],
            errors[len(errors) - gap.after_count :],
            gap.segment.end - gap.segment.start,
            fade_seconds * generated.fps,
            SEAM_SECONDS * generated.fps,
            _MAX_SEAM_ERROR_RATE / generated.fps,
            quintic=True,
        )
        pelvis += errors[:, 0]
        local_rotations = rotation_vectors_to_matrices(errors[:, 1:]) @ local_rotations
    return PoseSequence.from_local_rotations(pelvis, local_rotations)
