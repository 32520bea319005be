"""Two-bone inverse kinematics for legs and arms."""

import numpy as np

from mogic.animation.binding import bind_humanoid, get_translated_joint
from mogic.animation.geometry import compute_envelope, normalize
from mogic.animation.humanoid import ANKLES, CHILDREN, HIPS, KNEES, LIMBS, SHOULDERS, TOES
from mogic.animation.quaternions import compute_shortest_arc, rotate_vectors, rotation_vectors_to_matrices
from mogic.animation.rig import RigAnimation

HINGE_AXES = {HIPS[0]: (1, 0, 0), HIPS[1]: (1, 0, 0), SHOULDERS[0]: (0, -1, 0), SHOULDERS[1]: (0, 1, 0)}
"""For each limb's first joint, the axis in the T-pose about which the limb bends."""
_MAX_DROP = 0.06
"""How far the body may sink so that a foot reaches its target, as a ratio of the leg length."""


def solve_limb_ik(
    positions: np.ndarray, global_rotations: np.ndarray, end_joint: int, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move an ankle or wrist of a canonical skeleton to its targets, or as near as the limb reaches.

    The limb bends in the plane that it has, and the hand or foot keeps its global rotation.

    Args:
        positions: (T, 22, 3) joint positions.
        global_rotations: (T, 22, 3, 3).
        end_joint: the index of an ankle or a wrist.
        targets: (T, 3) positions.

    Returns:
        New positions and global rotations.
    """
    first, middle, _ = next(limb for limb in LIMBS if limb[2] == end_joint)
    upper = positions[:, middle] - positions[:, first]
    lower = positions[:, end_joint] - positions[:, middle]
    reach = targets - positions[:, first]
    upper_length, lower_length, distance = map(_compute_lengths, (upper, lower, reach))
    cosine = (distance**2 - upper_length**2 - lower_length**2) / (2 * upper_length * lower_length).clip(min=1e-12)
    normal = np.cross(normalize(upper), normalize(lower))
    rest_hinge = normalize(_reject_axis(global_rotations[:, first] @ HINGE_AXES[first], normalize(upper)))
    # A limb that is bent past a right angle keeps its own plane: any other would swing it around the close end joint.
    rest_hinge *= np.sum(upper * lower, axis=-1, keepdims=True) >= 0
    if end_joint in ANKLES:  # A hyperextended knee must bend forward too, or it flips as the leg passes straight.
        normal -= 2 * np.sum(normal * rest_hinge, axis=-1, keepdims=True).clip(max=0) * rest_hinge
    # A nearly straight limb has no reliable plane, so it is straightened and then bent about its anatomical hinge.
    hinge = normalize(normal + (0.1 - _compute_lengths(normal)).clip(min=0) * 2 * rest_hinge)
    bent = rotate_vectors(rotation_vectors_to_matrices(hinge * np.arccos(cosine.clip(-1, 1))), normalize(upper))
    swing = compute_shortest_arc(upper + bent * lower_length, reach)
    lower_rotation = swing @ compute_shortest_arc(lower, bent)
    new_positions = positions.astype(np.float64)
    new_positions[:, middle] = positions[:, first] + rotate_vectors(swing, upper)
    new_positions[:, end_joint] = new_positions[:, middle] + rotate_vectors(lower_rotation, lower)
    new_positions[:, CHILDREN[end_joint]] += (new_positions[:, end_joint] - positions[:, end_joint])[:, None]
    new_rotations = global_rotations.copy()
    new_rotations[:, first] = swing @ global_rotations[:, first]
    new_rotations[:, middle] = lower_rotation @ global_rotations[:, middle]
    return new_positions, new_rotations


def apply_leg_positions(rig: RigAnimation, joints: np.ndarray) -> RigAnimation:
    """Move a rig's pelvis and aim its legs at `joints` (T, 22, 3), such as the result of `solve_leg_ik`.

    The feet keep their global rotations, and all other joints their local ones.
    """
    binding = bind_humanoid(rig.skeleton)
    legs = HIPS + KNEES + ANKLES
    indices = [binding.joints[joint] for joint in legs]
    positions, rotations = rig.compute_global_transforms(indices)
    target = joints[:, legs]
    rotations[:, :4] = (
        compute_shortest_arc(positions[:, 2:] - positions[:, :4], target[:, 2:] - target[:, :4]) @ rotations[:, :4]
    )
    aimed = rig.set_global_rotations(dict(zip(indices, rotations.swapaxes(0, 1), strict=True)))
    return aimed.translate_joint(get_translated_joint(rig.skeleton), (target - positions)[:, :2].mean(axis=1))


def solve_leg_ik(joints: np.ndarray, shifts: np.ndarray, fps: float) -> np.ndarray:
    """Shift each foot by `shifts` (T, 2, 3), keeping its tilt. Knees bend the way that they did.

    Where a leg would have to snap straight, the body sinks a little, and beyond that the foot falls short.
    """
    hips, knees, ankles, toes = (joints[:, pair] for pair in (HIPS, KNEES, ANKLES, TOES))
    thigh, shin, span = (_compute_lengths(a - b) for a, b in ((knees, hips), (ankles, knees), (ankles, hips)))
    reach, target = (span + 2 * (thigh + shin)) / 3, ankles + shifts - hips
    vertical = np.sqrt((reach**2 - target[..., :1] ** 2 - target[..., 2:] ** 2).clip(min=0))
    drop = compute_envelope((-target[..., 1:2] - vertical).clip(0, _MAX_DROP * reach).max(axis=(1, 2)), 0.1 * fps)
    target[..., 1] += drop[:, None]

    axis = normalize(target)
    distance = _compute_lengths(target).clip(np.minimum(span, np.abs(thigh - shin) + 0.1 * shin), reach)
    along = (thigh**2 - shin**2 + distance**2) / (2 * distance).clip(min=1e-9)
    out = np.sqrt((thigh**2 - along**2).clip(min=0))
    bend = _reject_axis(knees - hips, normalize(ankles - hips))
    # A straight leg shows no way to bend, so any added bend goes towards the toes.
    bend = bend + (out - _compute_lengths(bend)).clip(min=0) * normalize(_reject_axis(toes - ankles, axis))
    result = joints.copy()
    result[..., 1] -= drop[:, None]
    result[:, KNEES] = result[:, HIPS] + along * axis + out * normalize(_reject_axis(bend, axis))
    result[:, ANKLES] = result[:, HIPS] + distance * axis
    result[:, TOES] = result[:, ANKLES] + toes - ankles
    return result


def _compute_lengths(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1, keepdims=True)


def _reject_axis(vectors: np.ndarray, axis: np.ndarray) -> np.ndarray:
    return vectors - axis * np.sum(vectors * axis, axis=-1, keepdims=True)
