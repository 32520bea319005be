"""Where the standard body can put each joint without a step or a jump, and where to stand for a target."""

from collections.abc import Sequence

import numpy as np

from mogic.animation.humanoid import (
    ANKLE_HEIGHT,
    ANKLES,
    ELBOWS,
    HIPS,
    JOINT_COUNT,
    KNEES,
    PARENTS,
    PELVIS,
    SHOULDERS,
    STANDARD_LENGTHS,
    T_POSE_BONES,
    TOES,
    WRISTS,
    accumulate_bone_vectors,
)
from mogic.constraints.definitions import JointTarget
from mogic.constraints.segments import to_complex, wrap_angle
from mogic.errors import MogicError

LEG_LENGTH = float(STANDARD_LENGTHS[[KNEES[0], ANKLES[0]]].sum())
ARM_LENGTH = float(STANDARD_LENGTHS[[ELBOWS[0], WRISTS[0]]].sum())
REST_POSITIONS = accumulate_bone_vectors(
    np.array([0, ANKLE_HEIGHT + LEG_LENGTH - T_POSE_BONES[HIPS[0], 1], 0]), T_POSE_BONES
)
MAX_STRAIN = 0.3
"""How many metres leaning or lunging adds to the comfortable reach."""

_REACH_PROFILES = (
    # Joints, the joints that they swing from, heights, and the preferred distance ahead at each height.
    (WRISTS, SHOULDERS, (0.02, 0.9, 1.1, 1.5, 1.75, 2.0), (0.4, 0.35, 0.4, 0.42, 0.3, 0.05)),
    (ELBOWS, SHOULDERS, (0.04, 0.7, 1.15, 1.4, 1.72), (0.35, 0.3, 0.1, 0.2, 0.03)),
    (KNEES, HIPS, (0.04, 0.5, 0.9, 1.2), (0.1, 0.1, 0.35, 0.2)),
    (ANKLES, HIPS, (0.04, 0.1, 0.4, 1.0, 1.5), (0.05, 0.05, 0.35, 0.55, 0.4)),
    (TOES, HIPS, (0.0, 0.1, 0.4, 1.0, 1.6), (0.18, 0.18, 0.45, 0.6, 0.4)),
)
_LEG_JOINTS = KNEES + ANKLES + TOES


def get_reach_profile(joint: int) -> tuple[complex, Sequence[float], Sequence[float]]:
    """Return the floor position in the root's frame that `joint` swings from, heights, and preferred distances ahead.

    The first and last height are the joint's limits.
    """
    for joints, bases, heights, distances in _REACH_PROFILES:
        if joint in joints:
            return 1j * REST_POSITIONS[bases[joints.index(joint)], 0], heights, distances
    x, y, z = REST_POSITIONS[joint]
    lean = 0.5 * max(0, y - REST_POSITIONS[PELVIS, 1])
    return complex(z, x), (0.1, y - 0.3, round(y + 0.01, 2)), (lean, lean, 0.0)


def validate_height(target: JointTarget) -> None:
    """Raise a `MogicError` if a body on the floor cannot bring the joint to the target's height."""
    heights = get_reach_profile(target.joint_index)[1]
    if not heights[0] <= target.position[1] <= heights[-1]:
        raise MogicError(
            f"{target} is out of reach: the height of {target.joint} must be from {heights[0]:g} to {heights[-1]:g} m"
        )


def compute_max_separation(first_joint: int, second_joint: int) -> float:
    """Return the summed length in metres of the bones between two joints."""
    return float(STANDARD_LENGTHS[ANCESTOR_MASK[first_joint] != ANCESTOR_MASK[second_joint]].sum())


def compute_strain(target: JointTarget, positions: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Return how many metres `target` lies outside the comfortable reach from each root position and heading."""
    joint = target.joint_index
    base, heights, distances = get_reach_profile(joint)
    local = (to_complex(target.position) - positions) * np.exp(-1j * headings)
    radius = np.interp(target.position[1], heights, distances) + (0.25 if joint in _LEG_JOINTS else 0.08)
    strain = (np.abs(local - base) - radius).clip(min=0)
    # Leaning lowers the shoulder, so it adds little to the reach near the maximum height.
    if joint in WRISTS + ELBOWS:
        strain *= np.interp(heights[-1] - target.position[1], (0, 0.3), (4, 1))
    if joint in WRISTS + ELBOWS + _LEG_JOINTS:
        behind = (-local.real - 0.15).clip(min=0)
        across = (-local.imag * np.sign(base.imag) - 0.1).clip(min=0)
        strain += 0.5 * (behind + across)
    if joint in WRISTS and target.position[1] < 1.75:
        strain += (0.2 - np.abs(local)).clip(min=0)  # Inside the body.
    return strain


def choose_stance(
    targets: Sequence[JointTarget], position: complex, heading: float, seconds: float, can_move: bool = True
) -> tuple[complex, float]:
    """Return the root position and heading that best trade comfort for `targets` against the effort of getting there.

    Args:
        targets: what must be reached from one stance.
        position: where the body is, as a floor vector.
        heading: its heading in radians.
        seconds: the time available to move.
        can_move: False to choose the heading only.
    """
    headings = heading + np.linspace(-np.pi, np.pi, 48, endpoint=False)[:, None]
    preferred = np.zeros_like(headings, complex)
    for target in targets:
        base, heights, distances = get_reach_profile(target.joint_index)
        offset = base + np.interp(target.position[1], heights, distances)
        preferred += (to_complex(target.position) - offset * np.exp(1j * headings)) / len(targets)
    moves = (preferred - position) * np.linspace(0, 1, 6) * can_move
    strain = np.max([compute_strain(target, position + moves, headings) for target in targets], axis=0)
    distance = np.abs(moves)
    turn = np.abs(wrap_angle(headings - heading))
    travel_turn = np.abs(wrap_angle(headings - np.angle(moves))) * (distance > 1)
    effort = distance + 0.15 * (distance > 0) + 0.25 * turn + 0.1 * travel_turn
    haste = (distance - 1.5 * seconds**2).clip(min=0) * (distance < 1) + (turn - 2.5 * seconds).clip(min=0)
    row, column = np.unravel_index(np.argmin(6 * strain + effort + 10 * haste), moves.shape)
    return complex(position + moves[row, column]), float(headings[row, 0])


def _compute_ancestor_mask() -> np.ndarray:
    mask = np.eye(JOINT_COUNT, dtype=bool)
    for joint in range(1, JOINT_COUNT):
        mask[joint] |= mask[PARENTS[joint]]
    return mask


ANCESTOR_MASK = _compute_ancestor_mask()
"""(22, 22): row j is true for joint j and its ancestors."""
