"""Whole clips from a rotation model: planned, sampled, chained into timelines and closed into loops.

A clip stays in feature space until it is finished, so the predicted foot contacts reach the refinement.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mogic.animation import Motion
from mogic.animation.geometry import HORIZONTAL, UP, rotate_about_y, smoothstep
from mogic.animation.humanoid import JOINT_COUNT
from mogic.animation.loops import is_in_place
from mogic.animation.normalization import compute_hover_height
from mogic.constraints import ConstraintSet, MotionPlan, RootState, create_plan, needs_draft, refine_poses
from mogic.constraints.poses import PoseSequence
from mogic.errors import MogicError, wrap_errors
from mogic.inference.generation import GenerationRequest
from mogic.inference.inpainting import SHORT_CONTEXT_TOKENS, TokenContext
from mogic.inference.plans import (
    apply_plan,
    create_plan_controls,
    decode_cyclic_root,
    overlay_controls,
    plan_with_draft,
)
from mogic.inference.seams import remove_seam_jumps, smooth_join
from mogic.inference.sequencing import choose_wrap_lengths
from mogic.models.config import ModelConfig
from mogic.representations.controls import create_controls, set_root_controls
from mogic.representations.positions import pad_to_stride
from mogic.representations.root import (
    ROOT,
    ROOT_VELOCITY,
    YAW_RATE,
    RootTrajectory,
    crossfade_features,
    decode_root,
    encode_root,
)
from mogic.representations.rotations import PELVIS_OFFSET, Poses, decode_joints, features_to_poses

type SeedSequence = Sequence[int]
type SampleFunction = Callable[[Sequence[GenerationRequest], Sequence[SeedSequence]], list[np.ndarray]]
"""Returns the features of one batch of requests, each of which draws its noise from its own seed sequence."""

_WRAP_BLEND_SECONDS = 0.25
_MAX_WRAP_YAW_ERROR = np.radians(10)


@dataclass(frozen=True)
class GeneratedClip:
    """Rotation `features` (T, 142) at `fps`, whose root follows `plan`. `cycle` is a loop's (x, z) travel."""

    features: np.ndarray
    fps: float
    text: str | None = None
    plan: MotionPlan | None = None
    cycle: tuple[float, float] | None = None

    def to_motion(self, clean: bool) -> Motion:
        """Decode the clip. With `clean`, feet are planted at the predicted contacts and the plan is met exactly."""
        root = decode_root(self.features)
        if self.plan is None:
            root = root._replace(positions=root.positions - self.features[0, PELVIS_OFFSET] * HORIZONTAL)
        else:
            heading = self.plan.root_headings[0]
            positions = rotate_about_y(root.positions, heading) + self.plan.root_positions[0]
            root = RootTrajectory(positions, root.headings + heading)
        poses = features_to_poses(self.features, root)
        if clean:
            if self.plan is None or not self.plan.joint_mask.any():
                poses = _lower_reclined_body(poses, self.fps, self.cycle is not None)
            poses = Poses(*refine_poses(*poses, self.fps, self.plan, cycle=self.cycle), poses.contacts)
        return poses.to_motion(self.fps, self.text, self.cycle)


class TimelineStep(NamedTuple):
    """One step of a timeline. `constraint_set` has no times or positions."""

    text: str
    frame_count: int
    constraint_set: ConstraintSet


@dataclass(frozen=True)
class ClipGenerator:
    """Generates clips with `sample`, the sampler of a rotation model with `config`."""

    sample: SampleFunction
    config: ModelConfig

    def generate_batch(
        self,
        requests: Sequence[GenerationRequest],
        constraint_sets: Sequence[ConstraintSet],
        seeds: Sequence[SeedSequence],
        loop: bool,
    ) -> list[GeneratedClip]:
        """Generate one clip per request. A request with constraints must have `seconds`."""
        fps = self.config.fps
        drafts = self.generate_drafts(requests, constraint_sets, seeds)
        plans = [
            plan_with_draft(partial(plan_clip, constraint_set, request.seconds or 0, fps, loop), draft)
            for request, constraint_set, draft in zip(requests, constraint_sets, drafts, strict=True)
        ]
        controlled_requests = [
            replace(request, controls=overlay_controls(request.controls, create_plan_controls(plan)))
            if plan
            else request
            for request, plan in zip(requests, plans, strict=True)
        ]
        clips = [
            GeneratedClip(apply_plan(features, plan) if plan else features, fps, request.text, plan)
            for features, request, plan in zip(self.sample(controlled_requests, seeds), requests, plans, strict=True)
        ]
        return self.close_loops(clips, seeds) if loop else clips

    def generate_drafts(
        self,
        requests: Sequence[GenerationRequest],
        constraint_sets: Sequence[ConstraintSet],
        seeds: Sequence[SeedSequence],
    ) -> list[np.ndarray | None]:
        """Return the joints of each request's unconstrained motion, or None where the planner has no use for them."""
        indices = [
            index
            for index, (request, constraint_set) in enumerate(zip(requests, constraint_sets, strict=True))
            if needs_draft(constraint_set) and (request.text is not None or request.frames is not None)
        ]
        drafts: list[np.ndarray | None] = [None] * len(requests)
        if indices:
            limit = self.config.window_seconds
            draft_requests = [
                GenerationRequest(request.text, request.frames, min(request.seconds or limit, limit))
                for request in (requests[index] for index in indices)
            ]
            outputs = self.sample(draft_requests, [seeds[index] for index in indices])
            for index, features in zip(indices, outputs, strict=True):
                drafts[index] = decode_joints(features)
        return drafts

    def generate_timeline(
        self, steps: Sequence[TimelineStep], constraint_set: ConstraintSet, seed: int, loop: bool
    ) -> GeneratedClip:
        """Chain `steps`. If `constraint_set` is not empty it applies to the whole clip, and the steps' own must be."""
        fps = self.config.fps
        if constraint_set:
            seconds = sum(step.frame_count for step in steps) / fps
            create = partial(plan_clip, constraint_set, seconds, fps, loop)
            create(None)  # Raises for infeasible constraints before any sampling.
            draft = decode_joints(self._chain_steps(steps, seed).features) if needs_draft(constraint_set) else None
            plan = plan_with_draft(create, draft)
            assert plan is not None
            features = self._chain_steps(steps, seed, create_plan_controls(plan)).features
            clip = GeneratedClip(apply_plan(features, plan), fps, plan=plan)
        else:
            clip = self._chain_steps(steps, seed)
        return self.close_loops([clip], [[seed, 0]])[0] if loop else clip

    def close_loops(self, clips: Sequence[GeneratedClip], seeds: Sequence[SeedSequence]) -> list[GeneratedClip]:
        """Regenerate the end of each clip so that it leads into the start, and close its root trajectory."""
        stride = self.config.autoencoder.stride
        requests = []
        windows = []
        for clip in clips:
            frame_count = len(clip.features)
            gap, context = (max(1, count // stride) * stride for count in choose_wrap_lengths(frame_count, clip.fps))
            frames = np.arange(-gap - context, context) % frame_count
            mask = np.repeat([False, True, False], [context, gap, context])
            token_context = TokenContext(clip.features[frames] * ~mask[:, None], mask[::stride])
            controls = create_plan_controls(clip.plan)[frames] if clip.plan else None
            requests.append(GenerationRequest(clip.text, inpainting=token_context, controls=controls))
            windows.append((frames, context))
        outputs = self.sample(requests, [[*seed, 2] for seed in seeds])
        return [
            _close_root(_blend_wrap(clip, output, *window))
            for clip, output, window in zip(clips, outputs, windows, strict=True)
        ]

    def _chain_steps(
        self, steps: Sequence[TimelineStep], seed: int, controls: np.ndarray | None = None
    ) -> GeneratedClip:
        """Generate each step from its own prompt and a short context. `controls` has a row for every frame."""
        fps = self.config.fps
        stride = self.config.autoencoder.stride
        frame_count = sum(step.frame_count for step in steps)
        features = np.zeros((frame_count, self.config.representation.feature_count), np.float32)
        yaw_mask, velocity_mask = np.zeros((2, frame_count), bool)
        heading_frames: list[int] = []
        start = 0
        for index, step in enumerate(steps):
            end = start + step.frame_count
            first = start - min(SHORT_CONTEXT_TOKENS, start // stride) * stride
            planned = slice(max(start - 1, 0), end)
            seed_sequence = [seed, 0, 1, index] if index else [seed, 0]
            with wrap_errors(f"step {index + 1} ({step.text!r:.40})"):
                plan = self._plan_step(step, features[:start], seed_sequence)
            step_controls = None if controls is None else controls[first:end]
            if plan:
                yaw_mask[planned] = plan.yaw_mask
                velocity_mask[planned] = plan.velocity_mask
                heading_frames += [planned.start + frame for frame in plan.heading_targets]
                context_root = features[first : planned.start, ROOT]
                context_controls = create_controls(len(context_root))
                yaw_rows, velocity_rows = np.repeat([plan.yaw_mask[:1], plan.velocity_mask[:1]], len(context_root), 1)
                set_root_controls(context_controls, context_root, yaw_rows, velocity_rows, fps)
                step_controls = np.vstack([context_controls, create_plan_controls(plan)])
            context = features[first:start].copy()
            window = pad_to_stride(features[first:end], stride)
            token_context = TokenContext(window, np.arange(0, len(window), stride) >= len(context))
            request = GenerationRequest(
                step.text, None, step.frame_count / fps, token_context if index else None, step_controls
            )
            output = self.sample([request], [seed_sequence])[0][: end - first]
            remove_seam_jumps(output, slice(len(context), len(output)), fps)
            features[first:end] = crossfade_features(context, output, len(context)) if len(context) else output
            if index:
                smooth_join(features[:end], start, fps)
            is_planned = np.column_stack([yaw_mask, velocity_mask, velocity_mask])[first : planned.start]
            np.copyto(features[first : planned.start, ROOT], context[:-1, ROOT], where=is_planned)
            if plan:
                features[planned] = apply_plan(features[planned], plan)
            start = end
        if not (yaw_mask.any() or velocity_mask.any()):
            return GeneratedClip(features, fps)
        root = decode_root(features)
        joint_mask = np.zeros((frame_count, JOINT_COUNT), bool)
        plan = MotionPlan(fps, *root, velocity_mask, yaw_mask, np.zeros((*joint_mask.shape, 3)), joint_mask)
        plan.heading_targets.update({frame: float(root.headings[frame]) for frame in heading_frames})
        return GeneratedClip(features, fps, plan=plan)

    def _plan_step(self, step: TimelineStep, preceding: np.ndarray, seed: SeedSequence) -> MotionPlan | None:
        """Plan `step` from the last frame of the `preceding` features, if any, in the frame of the root there."""
        if not step.constraint_set:
            return None
        fps = self.config.fps
        start = None
        if len(preceding):
            x, z = (preceding[-1, ROOT_VELOCITY] * fps).tolist()
            start = RootState(velocity=(x, z))
        frame_count = step.frame_count + (start is not None)
        request = GenerationRequest(step.text, seconds=step.frame_count / fps)
        return plan_with_draft(
            lambda draft: create_plan(step.constraint_set, frame_count, fps, start=start, draft=draft),
            self.generate_drafts([request], [step.constraint_set], [seed])[0],
        )


def plan_clip(
    constraint_set: ConstraintSet, seconds: float, fps: float, loop: bool, draft: np.ndarray | None = None
) -> MotionPlan | None:
    """Return the plan of a whole clip of `seconds`, or None if `constraint_set` is empty."""
    if not constraint_set:
        return None
    return create_plan(constraint_set, max(1, round(seconds * fps)), fps, loop=loop, draft=draft)


def _lower_reclined_body(poses: Poses, fps: float, is_loop: bool) -> Poses:
    """Put a body that lies in the air on the floor. Captured swimming, for example, is above the floor."""
    joints = PoseSequence.from_global_rotations(poses.pelvis_positions, poses.global_rotations).positions
    if is_loop:
        heights = compute_hover_height(np.tile(joints, (3, 1, 1)), fps)[len(joints) : 2 * len(joints)]
    else:
        heights = compute_hover_height(joints, fps)
    return poses._replace(pelvis_positions=poses.pelvis_positions - heights[:, None] * UP)


def _blend_wrap(clip: GeneratedClip, window: np.ndarray, frames: np.ndarray, context: int) -> GeneratedClip:
    """Blend `window`, the regenerated `frames` of `clip`, into it. `context` rows at either end were not masked."""
    blend_length = min(context, _WRAP_BLEND_SECONDS * clip.fps)
    remove_seam_jumps(window, slice(context, len(window) - context), clip.fps)
    rows = np.arange(len(window))
    weights = smoothstep(1 - (context - np.minimum(rows, rows[::-1])) / (blend_length + 1))
    features = clip.features.copy()
    for frame, weight, row in zip(frames, weights, window, strict=True):  # A short clip has a frame in both contexts.
        features[frame] += weight * (row - features[frame])
    if clip.plan:
        planned = clip.features[:, ROOT]
        sigma = _WRAP_BLEND_SECONDS * clip.fps
        indices = np.arange(len(features))
        wrap_weights = smoothstep(1 - np.minimum(indices, indices[::-1]) / (3 * sigma))[:, None]
        planned = planned + wrap_weights * (gaussian_filter1d(planned, sigma, axis=0, mode="wrap") - planned)
        features[clip.plan.yaw_mask, YAW_RATE] = planned[clip.plan.yaw_mask, YAW_RATE]
        features[clip.plan.velocity_mask, ROOT_VELOCITY] = planned[clip.plan.velocity_mask, ROOT_VELOCITY]
    return replace(clip, features=features)


def _close_root(clip: GeneratedClip) -> GeneratedClip:
    """Warp the root so that the next cycle starts with the same heading, and record the cycle's travel."""
    plan = clip.plan
    features = clip.features.copy()
    turn = decode_cyclic_root(features).headings[-1]
    yaw_error = turn - 2 * np.pi * round(turn / (2 * np.pi))
    is_free = np.ones(len(features), bool) if plan is None else ~plan.yaw_mask
    if not is_free.any() and plan and plan.cycle is None and abs(yaw_error) > _MAX_WRAP_YAW_ERROR:
        raise MogicError(
            "the turns of the steps conflict with loop: a loop ends with its initial heading, "
            "so they must add up to a multiple of 360 degrees"
        )
    is_free |= not is_free.any()
    features[is_free, YAW_RATE] += yaw_error / 2 / is_free.sum()

    root = decode_cyclic_root(features)
    heading = plan.root_headings[0] if plan else 0.0
    travel = root.positions[-1]
    if plan and plan.cycle is not None:
        travel = rotate_about_y(np.array([plan.cycle[0], 0, plan.cycle[1]]), -heading)
    elif not (plan and plan.velocity_mask.any()) and is_in_place(root.positions, travel, len(features) / clip.fps):
        travel = np.zeros(3)
    positions = root.positions + np.linspace(0, 1, len(features) + 1)[:, None] * (travel - root.positions[-1])
    features[:, ROOT] = encode_root(root._replace(positions=positions))[:-1]
    if plan and plan.cycle is None:  # The headings of timeline steps have moved with the warp.
        plan = replace(plan, heading_targets={frame: float(root.headings[frame]) for frame in plan.heading_targets})
    x, _, z = rotate_about_y(travel, heading).tolist()
    return replace(clip, features=features, plan=plan, cycle=(x, z))
