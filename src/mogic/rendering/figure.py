"""The figure, as tapered capsules attached to the joints."""

from typing import NamedTuple

import numpy as np

from mogic.animation.geometry import normalize
from mogic.animation.humanoid import (
    ANKLES,
    COLLARS,
    ELBOWS,
    HEAD,
    HIPS,
    KNEES,
    NECK,
    PELVIS,
    SHOULDERS,
    SPINE1,
    SPINE2,
    SPINE3,
    TOES,
    WRISTS,
)
from mogic.rendering.style import RenderStyle

_VISOR_COLOUR = (45, 50, 65)


class Capsules(NamedTuple):
    """World `endpoints` (..., K, 2, 3), `radii` (K, 2) in metres and `colours` (K, 3) from 0 to 255."""

    endpoints: np.ndarray
    radii: np.ndarray
    colours: np.ndarray


def build_capsules(joints: np.ndarray, style: RenderStyle) -> Capsules:
    """Build the capsules of every frame of `joints` (T, 22, 3), in the colours of `style`."""
    pose = joints.swapaxes(0, 1)
    left = normalize(pose[SHOULDERS[0]] - pose[SHOULDERS[1]])
    # The head joint lies ahead of the neck as well as above it, so the skull's axis leans back from that bone.
    bone = normalize(pose[HEAD] - pose[NECK])
    up = normalize(0.85 * bone - 0.5 * np.cross(left, bone))
    skull = pose[HEAD] - 0.02 * (front := np.cross(left, up))
    eyes = skull + 0.07 * up + 0.062 * front
    parts = [
        (pose[HIPS[0]], pose[HIPS[1]], 0.09, 0.09, style.trunk),
        (pose[PELVIS], pose[SPINE1], 0.115, 0.1, style.trunk),
        (pose[SPINE1], pose[SPINE2], 0.1, 0.112, style.trunk),
        (pose[SPINE3], pose[NECK], 0.11, 0.045, style.trunk),
        (pose[NECK], skull, 0.043, 0.043, style.trunk),
        (skull + 0.015 * up, skull + 0.08 * up, 0.075, 0.09, style.trunk),
        (eyes - 0.035 * left, eyes + 0.035 * left, 0.032, 0.032, _VISOR_COLOUR),
    ]
    for side, colour in enumerate((style.left, style.right)):
        hip, knee, ankle, toe, collar, shoulder, elbow, wrist = (
            pose[pair[side]] for pair in (HIPS, KNEES, ANKLES, TOES, COLLARS, SHOULDERS, ELBOWS, WRISTS)
        )
        forearm = normalize(wrist - elbow)
        instep = 0.022 * normalize(knee - ankle)
        parts += [
            (pose[SPINE2], collar, 0.112, 0.088, style.trunk),
            (collar, shoulder, 0.08, 0.052, style.trunk),
            (hip, knee, 0.083, 0.056, colour),
            (knee, ankle, 0.056, 0.037, colour),
            (ankle - instep, toe + instep + 0.03 * normalize(toe - ankle + 3 * instep), 0.042, 0.03, colour),
            (shoulder, elbow, 0.054, 0.04, colour),
            (elbow, wrist, 0.04, 0.028, colour),
            (wrist + 0.035 * forearm, wrist + 0.09 * forearm, 0.034, 0.03, colour),
        ]
    return Capsules(
        np.array([part[:2] for part in parts]).transpose(2, 0, 1, 3),
        np.array([part[2:4] for part in parts]),
        np.array([part[4] for part in parts], np.float32),
    )
