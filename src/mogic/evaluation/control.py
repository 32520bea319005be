"""Control error: how closely a model meets random constraints, before and after refinement, and what the feet pay."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from mogic.animation import Motion
from mogic.animation.contacts import compute_horizontal_speeds
from mogic.animation.humanoid import PELVIS
from mogic.constraints import CONSTRAINT_KINDS, ConstraintSet, create_plan, measure_errors, sample_constraints
from mogic.errors import MogicError
from mogic.evaluation.physics import compute_support_foot_speeds
from mogic.inference import MoGIC, SamplingOptions
from mogic.inference.generation import GenerationRequest

TOLERANCES = {
    "waypoint_distance": 0.05,
    "waypoint_heading_degrees": 10.0,
    "path_distance": 0.05,
    "joint_distance": 0.02,
    "keyframe_distance": 0.02,
    "speed_ratio_error": 0.03,
    "direction_degrees": 5.0,
    "turn_degrees": 5.0,
}
"""The largest accepted value of each key of `measure_errors`."""
_CLIP_SECONDS = 5.0
_PROMPTS = {
    "waypoint": "a person walks",
    "path": "a person walks",
    "hand": "a person walks over and reaches for something",
    "turn": "a person turns",
    "speed": "a person walks",
}
"""Foot targets and keyframes have no prompt."""
_RUNNING_SPEED = 2.2
_PACE_WINDOW_SECONDS = 1.0
_NEIGHBOUR_COUNT = 10
_MAX_DRAW_COUNT = 20


def evaluate_control(
    model: MoGIC, real_motions: Sequence[Motion], samples: int = 40, seed: int = 0, **sampling: Unpack[SamplingOptions]
) -> dict[str, Any]:
    """Return, for each kind of constraint, the errors and the support-foot speed of raw and refined output.

    Args:
        model: a model with the control input.
        real_motions: the source of keyframe poses, and the reference for support-foot speed.
        samples: the number of clips for each kind.
        seed: seeds the constraints and the noise.
        sampling: as for `MoGIC.generate`.

    Raises:
        MogicError: `model` has no control input, or a sampling option is invalid.
    """
    model.require_controls()
    real_windows = _measure_windows(real_motions)
    kinds = {}
    for kind_index, kind in enumerate(CONSTRAINT_KINDS):
        rng = np.random.default_rng([seed, kind_index])
        draws = [_draw_feasible_constraints(kind, real_motions, model.config.fps, rng) for _ in range(samples)]
        constraint_sets = [constraint_set for constraint_set, _ in draws]
        requests = [GenerationRequest(_choose_prompt(kind, one), seconds=_CLIP_SECONDS) for one in constraint_sets]
        clips = list(model.generate_clips(requests, constraint_sets, int(rng.integers(2**31)), **sampling))
        kinds[kind] = {
            "rejected": sum(rejected_count for _, rejected_count in draws),
            "raw": _score_motions([clip.to_motion(clean=False) for clip in clips], constraint_sets, real_windows),
            "refined": _score_motions([clip.to_motion(clean=True) for clip in clips], constraint_sets, real_windows),
        }
    return {"samples": samples, "seconds": _CLIP_SECONDS, "kinds": kinds}


def _draw_feasible_constraints(
    kind: str, real_motions: Sequence[Motion], fps: float, rng: np.random.Generator
) -> tuple[ConstraintSet, int]:
    """Return random constraints that the planner accepts, and how many draws it rejected before them."""
    for rejected_count in range(_MAX_DRAW_COUNT):
        constraint_set = sample_constraints(kind, _CLIP_SECONDS, rng, real_motions[rng.integers(len(real_motions))])
        try:
            create_plan(constraint_set, round(_CLIP_SECONDS * fps), fps)
        except MogicError:
            continue
        return constraint_set, rejected_count
    raise MogicError(f"the planner rejected {_MAX_DRAW_COUNT} consecutive random constraints of the kind {kind!r}")


def _choose_prompt(kind: str, constraint_set: ConstraintSet) -> str | None:
    return "a person runs" if (constraint_set.speed or 0) > _RUNNING_SPEED else _PROMPTS.get(kind)


def _score_motions(
    motions: Sequence[Motion], constraint_sets: Sequence[ConstraintSet], real_windows: np.ndarray
) -> dict[str, Any]:
    """Return the error statistics of `motions`, and their support-foot speed beside that of `real_windows`."""
    measurements = list(map(measure_errors, motions, constraint_sets, strict=True))
    errors = {}
    for name in measurements[0]:
        values = np.array([measurement[name] for measurement in measurements])
        errors[name] = {
            "mean": float(values.mean()),
            "p95": float(np.percentile(values, 95)),
            "within_tolerance": float((values <= TOLERANCES[name]).mean()),
        }
    scores: dict[str, Any] = {"errors": errors}
    paces, foot_speeds = _measure_windows(motions).T
    if len(paces) and len(real_windows):
        neighbours = np.abs(paces[:, None] - real_windows[:, 0]).argsort(axis=1)[:, :_NEIGHBOUR_COUNT]
        real_pace, real_foot_speed = real_windows[neighbours].mean(axis=(0, 1)).tolist()
        scores |= {"pace": float(paces.mean()), "support_foot_speed": float(foot_speeds.mean())}
        scores |= {"real_pace": real_pace, "real_support_foot_speed": real_foot_speed}
    return scores


def _measure_windows(motions: Sequence[Motion]) -> np.ndarray:
    """Return (windows, 2): the pelvis speed and the support-foot speed in m/s of each second with a support foot."""
    rows = []
    for motion in motions:
        length = round(_PACE_WINDOW_SECONDS * motion.fps)
        for start in range(0, len(motion) - length, length):
            joints = motion.joints[start : start + length + 1]
            if len(foot_speeds := compute_support_foot_speeds(joints, motion.fps)):
                rows.append((compute_horizontal_speeds(joints[:, PELVIS], motion.fps).mean(), foot_speeds.mean()))
    return np.array(rows, float).reshape(-1, 2)
