"""Random constraints within human reach, for evaluation."""

import numpy as np

from mogic.animation import Motion
from mogic.animation.humanoid import PELVIS
from mogic.constraints.definitions import ConstraintSet, JointTarget, Keyframe, RootPath, Waypoint
from mogic.constraints.refinement import compute_facing
from mogic.errors import MogicError

CONSTRAINT_KINDS = ("waypoint", "path", "hand", "foot", "keyframe", "speed", "turn")
_MIN_SECONDS = 3.0


def sample_constraints(
    kind: str, seconds: float, rng: np.random.Generator, pose_source: Motion | None = None
) -> ConstraintSet:
    """Draw one random constraint for a clip that starts at the origin facing +Z.

    Positions lie in any direction, behind as well as ahead, at up to a brisk walk's distance for their time. Half of
    the joint targets and keyframes are within one step, and a third of the joint targets are held.

    Args:
        kind: one of `CONSTRAINT_KINDS`.
        seconds: the clip's duration, 3 or more.
        rng: the source of randomness.
        pose_source: for "keyframe", the motion from which a random frame is taken.

    Raises:
        MogicError: `kind` is unknown, `seconds` is too small, or `pose_source` is missing.
    """
    if kind not in CONSTRAINT_KINDS:
        raise MogicError(f"kind must be one of {', '.join(CONSTRAINT_KINDS)}, not {kind!r}")
    if not seconds >= _MIN_SECONDS:
        raise MogicError(f"seconds must be at least {_MIN_SECONDS:g} to sample constraints, not {seconds!r}")
    if kind == "speed":
        return ConstraintSet(speed=rng.uniform(0.6, 6))
    if kind == "turn":
        return ConstraintSet(turn_degrees=rng.uniform(30, 180) * rng.choice((-1, 1)))
    if kind == "path":
        segment_count = max(2, round(seconds / 2))
        angles = rng.uniform(-1.2, 1.2, segment_count).cumsum()
        steps = np.column_stack([np.sin(angles), np.cos(angles)]) * rng.uniform(0.7, 1.6) * seconds / segment_count
        return ConstraintSet([RootPath([(0, 0), *steps.cumsum(0)])])

    time = round(rng.uniform(max(2.0, seconds / 2), seconds - 0.6), 1)
    is_near = kind != "waypoint" and rng.random() < 0.5
    distance = rng.uniform(0.25, 0.7) if is_near else rng.uniform(0.5, 1.4 * (time - 1))
    angle = rng.uniform(-np.pi, np.pi)
    x, z = distance * np.sin(angle), distance * np.cos(angle)
    if kind == "waypoint":
        return ConstraintSet([Waypoint(time, (x, z), rng.uniform(-180, 180))])
    if kind == "keyframe":
        if pose_source is None:
            raise MogicError('kind "keyframe" needs pose_source')
        frame = int(rng.integers(len(pose_source)))
        pose = Keyframe(time, pose_source.select_frames(frame, frame + 1)).standard_pose
        pose = pose.transform(angle + rng.uniform(-1, 1) - compute_facing(pose.joints[0]), np.zeros(3))
        pelvis = pose.joints[0, PELVIS]
        return ConstraintSet([Keyframe(time, pose.transform(0, np.array([x - pelvis[0], 0, z - pelvis[2]])))])
    side = rng.choice(("left", "right"))
    joint, height = (
        (f"{side}_wrist", rng.uniform(0.3, 1.9)) if kind == "hand" else (f"{side}_ankle", rng.uniform(0.07, 0.7))
    )
    return ConstraintSet([JointTarget(time, joint, (x, height, z), time + 0.5 if rng.random() < 1 / 3 else None)])
