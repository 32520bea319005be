"""The mannequin of exported files: smooth shells on dark ball joints, lofted around a skeleton in its T-pose."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mogic.animation import humanoid
from mogic.animation.geometry import UP, normalize, smooth_signal

_RING_COUNT = 24
_SIDE_COUNT = 20
_FORWARD = np.array([0.0, 0.0, 1.0])
Profile = Sequence[tuple[float, float, float, float]]
"""Rows of a ratio of the length, and the half width, half depth and forward offset there in centimetres."""

_TRUNK = [
    (0, 13, 9, -1),
    (0.12, 16, 11.5, -1.5),
    (0.25, 14.5, 10, -0.5),
    (0.4, 12, 8.5, 0.5),
    (0.55, 13, 9.5, 0.5),
    (0.72, 16, 10.8, 1),
    (0.88, 18, 9.5, -0.8),
    (1, 15, 6.5, -2.5),
]
_HEAD = [(0, 4.5, 5, 3), (0.25, 6.5, 8.5, 1.5), (0.6, 8, 10, 0), (1, 7.5, 9, -0.5)]
_THIGH = [(0, 7.5, 8, 0), (0.25, 8, 8.7, 0.5), (0.7, 6, 6.4, 0.5), (1, 4.8, 5, 0)]
_SHIN = [(0, 4.8, 4.8, 0), (0.3, 5.6, 6.2, -1.2), (0.75, 3.5, 3.7, -0.2), (1, 3, 3.2, 0)]
_UPPER_ARM = [(0, 5.2, 5.2, 0), (0.25, 5.3, 5.4, 0), (0.6, 4.4, 4.7, 0.3), (1, 3.4, 3.4, 0)]
_FOREARM = [(0, 3.5, 3.5, 0), (0.3, 4, 4.3, 0), (1, 2, 2.6, 0)]
_HAND = [(0, 1.9, 3, 0), (0.4, 1.8, 4.4, 0), (1, 0.9, 3, 0)]
_FOOT = [(0, 3.4, 3.8, 0.8), (0.3, 3.8, 4.6, 1.6), (0.7, 4.6, 2.9, -0.1), (1, 4.8, 2.1, -0.9)]
_TOES = [(0, 4.8, 2, 0), (1, 3.8, 1.4, -0.5)]


class Surface(NamedTuple):
    """Triangles of one colour, which is linear RGB. Each point has four `joints` and their `weights`."""

    name: str
    colour: tuple[float, float, float]
    points: np.ndarray
    normals: np.ndarray
    joints: np.ndarray
    weights: np.ndarray
    triangles: np.ndarray

    def remap_joints(self, mapping: Sequence[int]) -> Surface:
        """Bind to `mapping[joint]` instead of each joint, and merge the weights of a point that then share a joint."""
        joints = np.asarray(mapping)[self.joints]
        is_same = joints[:, :, None] == joints[:, None]
        weights = np.sum(is_same * self.weights[:, None], axis=2) * ~np.tril(is_same, -1).any(axis=2)
        return self._replace(joints=joints * (weights > 0), weights=weights)


def build_mannequin(rest: np.ndarray, size: float) -> list[Surface]:
    """Build the surfaces around `rest` (22, 3), a T-pose on the floor, of a body `size` times the standard one."""
    positions = rest / size
    spine = [humanoid.PELVIS, humanoid.SPINE1, humanoid.SPINE2, humanoid.SPINE3]
    head = positions[humanoid.HEAD]
    shell_parts = [
        (
            _loft_profile(
                positions[humanoid.PELVIS] + (0, -0.16, 0),
                positions[humanoid.PELVIS] * (1, 0, 1) + (0, positions[humanoid.NECK, 1] + 0.005, 0),
                _TRUNK,
                9,
            ),
            spine,
        ),
        (_loft_profile(head + (0, -0.065, -0.03), head + (0, 0.165, -0.03), _HEAD, 2.4), [humanoid.HEAD]),
    ]
    joint_parts = [
        (
            _loft_profile(positions[humanoid.NECK] + (0, -0.05, 0.01), head + (0, 0.03, -0.035), [(0, 4.6, 4.8, 0)], 8),
            [humanoid.NECK],
        ),
        (
            _loft_profile(head + (-0.066, 0.06, 0.032), head + (0.066, 0.06, 0.032), [(0, 2.3, 4.2, 0)], 2.6),
            [humanoid.HEAD],
        ),
    ]
    for side, outward in enumerate(np.array([[1, 0, 0], [-1, 0, 0]])):
        hip, knee, ankle, toe, collar, shoulder, elbow, wrist = (pair[side] for pair in humanoid.PAIRS)
        for joint, child, profile in (
            (hip, knee, _THIGH),
            (knee, ankle, _SHIN),
            (shoulder, elbow, _UPPER_ARM),
            (elbow, wrist, _FOREARM),
        ):
            direction = normalize(positions[child] - positions[joint])
            start = positions[joint] - direction * {hip: 0.05, shoulder: 0.02}.get(joint, -0.008)
            shell_parts.append((_loft_profile(start, positions[child] - 0.008 * direction, profile, 12), [joint]))
        heel = positions[ankle] * (1, 0, 1) + (0, 0.03, -0.07)
        ball = positions[toe] * (1, 0, 1)
        thumb = positions[wrist] + 0.03 * outward + 0.015 * _FORWARD
        shell_parts += [
            (_loft_profile(positions[wrist] + 0.008 * outward, positions[wrist] + 0.18 * outward, _HAND, 5), [wrist]),
            (_loft_profile(thumb, thumb + 0.065 * outward + (0, -0.012, 0.055), [(0, 1.3, 1.5, 0)], 4), [wrist]),
            (_loft_profile(heel, ball + (0, 0.03, 0.012), _FOOT, 8, UP), [ankle]),
            (_loft_profile(ball + (0, 0.02, -0.012), ball + (0, 0.02, 0.065), _TOES, 4, UP), [toe]),
        ]
        joint_parts.append((_loft_profile(positions[collar], positions[shoulder], [(0, 4.5, 5, 0)], 4), [collar]))
        for joint, radius in ((knee, 4.7), (ankle, 3.3), (shoulder, 5), (elbow, 3.4), (wrist, 2.3)):
            ends = positions[joint] - UP * radius / 100, positions[joint] + UP * radius / 100
            joint_parts.append((_loft_profile(*ends, [(0, radius, radius, 0)], 2), [joint]))
    return [
        _create_surface("Shell", (0.62, 0.55, 0.47), shell_parts, positions, size),
        _create_surface("Joints", (0.04, 0.06, 0.1), joint_parts, positions, size),
    ]


def _loft_profile(
    start: np.ndarray, end: np.ndarray, profile: Profile, exponent: float, forward: np.ndarray = _FORWARD
) -> np.ndarray:
    """Rings (rings, sides, 3) of ellipses from `start` to `end`. With an `exponent` of 2 the ends are round."""
    ratios = (1 - np.cos(np.linspace(0.02, np.pi - 0.02, _RING_COUNT))) / 2
    knots, *columns = np.array(profile, float).T
    width, depth, bulge = (
        smooth_signal(np.array([np.interp(ratios, knots, column) for column in columns]).T, 0.8).T / 100
    )
    taper = np.sqrt(1 - np.abs(2 * ratios - 1) ** exponent) * (np.arange(_RING_COUNT) % (_RING_COUNT - 1) > 0).clip(
        0.01
    )
    axis = normalize(end - start)
    lateral = normalize(np.cross(axis, forward))
    front = np.cross(lateral, axis)
    angles = np.linspace(0, 2 * np.pi, _SIDE_COUNT, endpoint=False)[:, None]
    centres = start + ratios[:, None] * (end - start) + bulge[:, None] * front
    half_width, half_depth = ((taper * size)[:, None, None] for size in (width, depth))
    return centres[:, None] + half_width * np.sin(angles) * lateral + half_depth * np.cos(angles) * front


def _create_surface(
    name: str,
    colour: tuple[float, float, float],
    parts: list[tuple[np.ndarray, list[int]]],
    positions: np.ndarray,
    size: float,
) -> Surface:
    """A part with several joints blends from each to the next by height."""
    grids = np.array([grid for grid, _ in parts])
    normals = np.cross(np.roll(grids, -1, 2) - np.roll(grids, 1, 2), np.gradient(grids, axis=1))
    joints = np.zeros((*grids.shape[:3], 4), np.uint8)
    weights = np.zeros((*grids.shape[:3], 4))
    for index, (grid, part_joints) in enumerate(parts):
        heights = positions[part_joints, 1] + 0.04
        for slot, basis in enumerate(np.eye(len(part_joints))):
            weights[index, ..., slot] = np.round(np.interp(grid[..., 1], heights, basis) * 256) / 256
            joints[index, ..., slot] = part_joints[slot]
    weights /= weights.sum(-1, keepdims=True)
    indices = np.arange(grids[..., 0].size).reshape(grids.shape[:3])
    low, high = indices[:, :-1], indices[:, 1:]
    corners = [(low, np.roll(low, -1, 2), high), (np.roll(low, -1, 2), np.roll(high, -1, 2), high)]
    triangles = np.concatenate([np.stack(triangle, -1).reshape(-1, 3) for triangle in corners])
    points = size * grids.reshape(-1, 3)
    normals = normalize(normals.reshape(-1, 3))
    return Surface(
        name, colour, points, normals, (joints * (weights > 0)).reshape(-1, 4), weights.reshape(-1, 4), triangles
    )
