"""Named hand poses, and selecting one from a prompt."""

import re
from collections.abc import Mapping
from functools import cache

import numpy as np

from mogic.animation.fingers import FLAT_DIRECTIONS, find_hand_rigs
from mogic.animation.quaternions import compute_shortest_arc, rotation_vectors_to_matrices
from mogic.animation.rig import RigAnimation
from mogic.errors import MogicError

SIDES = ("left", "right")
HAND_POSES = ("relaxed", "fist", "grip", "point", "open", "rest")
"""The last is the rest pose of the skeleton."""
_FLEXION_DEGREES = {
    "relaxed": [(14, 22, 12), (19, 28, 14), (23, 32, 16), (27, 34, 18)],
    "fist": [(88, 105, 65)] * 4,
    "grip": [(45, 68, 38), (52, 72, 38), (56, 72, 38), (60, 70, 38)],
    "point": [(3, 2, 2), (80, 100, 55), (85, 100, 55), (88, 100, 55)],
    "open": [(0, 2, 2)] * 4,
}
"""At the three joints of each finger, from the index finger on."""
_SPREAD_DEGREES = {"relaxed": (4, 0, -3, -7), "open": (10, 1, -7, -17)}
_THUMB_DIRECTIONS = {
    "relaxed": [(0.75, 0.45, 0.48), (0.88, 0.25, 0.4), (0.92, 0.0, 0.38)],
    "fist": [(0.7, 0.25, 0.66), (0.78, -0.25, 0.56), (0.4, -0.9, 0.1)],
    "grip": [(0.55, 0.25, 0.8), (0.65, -0.1, 0.75), (0.8, -0.55, 0.2)],
    "point": [(0.7, 0.25, 0.66), (0.76, -0.35, 0.54), (0.5, -0.85, 0.1)],
    "open": [(0.68, 0.66, 0.3), (0.68, 0.72, 0.12), (0.6, 0.8, 0.0)],
}
"""Of the thumb's three bones, as (forward, radial, palmar)."""
_TWO_HANDED_OBJECTS = "rifle|shotgun|ladder|rope|bat|oar|shovel|broom|barbell|golf club|steering wheel"
_ONE_HANDED_OBJECTS = "sword|axe|knife|dagger|pistol|gun|hammer|spear|racket|torch|cup|bottle|mug"
_PROMPT_RULES = (
    ("grip", rf"(?:{_TWO_HANDED_OBJECTS})s?", True),
    ("grip", rf"(?:{_ONE_HANDED_OBJECTS})s?|grip(?:s|ping)?|grab(?:s|bing)?", False),
    ("fist", r"punch(?:es|ing)?|jab(?:s|bing)?|uppercuts?|(?:shadow ?)?boxing|shadow ?boxes|boxer|fists", True),
    ("fist", "fist", False),
    (
        "point",
        r"(?<!\ba )(?<!the )point(?:s|ing)? (?:at|to|towards?|forwards?|ahead|up|down|left|right|with)|pointing",
        False,
    ),
    ("open", r"clap(?:s|ping)?|applau(?:ds?|ding|se)|push[- ]?ups?|handstands?|cartwheels?", True),
    ("open", r"wav(?:es?|ing)|salut(?:es?|ing)|slap(?:s|ping)?|high[- ]fives?", False),
)
"""A pose, the words that select it, and whether it uses both hands. The first match of each hand wins."""
_NEGATION = re.compile(r"\b(?:no|not|without|never|dodg\w+|avoid\w*|by|from)\b[\w ]*$")


def parse_hand_poses(hands: object) -> dict[str, str]:
    """Return the pose of each side that `hands` names.

    Args:
        hands: None, a pose for both hands, a mapping such as {"left": "fist"}, or text such as "left=fist,right=open".

    Raises:
        MogicError: a side or pose is unknown, or a side is named twice.
    """
    if hands is None:
        return {}
    if isinstance(hands, Mapping):
        pairs = list(hands.items())
    elif isinstance(hands, str) and "=" in hands:
        pairs = [item.partition("=")[::2] for item in hands.split(",")]
    else:
        pairs = [(side, hands) for side in SIDES]
    poses = {str(side).strip().lower(): str(pose).strip().lower() for side, pose in pairs}
    if len(poses) < len(pairs) or not poses.keys() <= set(SIDES) or not set(poses.values()) <= set(HAND_POSES):
        raise MogicError(
            f"hands is {hands!r:.60}; use one of {', '.join(HAND_POSES)}, or one per side as in 'left=fist,right=open'"
        )
    return poses


def infer_hand_poses(prompt: str | None) -> dict[str, str]:
    """Return the pose of both sides that an English prompt implies, by default "relaxed".

    A one-handed action uses the side that the prompt names, and otherwise the right hand.
    """
    text = (prompt or "").lower()
    poses: dict[str, str] = {}
    for clause in re.split(r"[,;.]|\b(?:and|then|while)\b", text):
        named_sides = re.findall(r"\b(left|right)[- ](?:hand|arm|fist|index|finger)", clause)
        uses_both = re.search(r"\b(?:(?:both|two)[- ](?:hand|arm)|hands\b|arms\b)", clause)
        for pose, words, is_two_handed in _PROMPT_RULES:
            if (match := re.search(rf"\b(?:{words})\b", clause)) and not _NEGATION.search(clause[: match.start()]):
                poses = dict.fromkeys(SIDES if is_two_handed or uses_both else named_sides or ["right"], pose) | poses
    return dict.fromkeys(SIDES, "relaxed") | poses


def apply_hand_poses(rig: RigAnimation, poses: Mapping[str, str]) -> RigAnimation:
    """Return `rig` with the named pose of each side in `poses`. A hand without fingers is unchanged."""
    for side, hand in zip(SIDES, find_hand_rigs(rig.skeleton), strict=True):
        if hand is not None and side in poses:
            name = poses[side]
            rig = hand.apply_rest_pose(rig) if name == "rest" else hand.apply_pose(rig, _build_pose(name))
    return rig


@cache
def _build_pose(name: str) -> np.ndarray:
    """Return the rotations (5, 3, 3, 3) that `HandRig.apply_pose` takes."""
    pose = np.empty((5, 3, 3, 3))
    rotation = np.eye(3)
    for segment, direction in enumerate(_THUMB_DIRECTIONS[name]):
        rotation = compute_shortest_arc(rotation @ FLAT_DIRECTIONS[0], np.array(direction)) @ rotation
        pose[0, segment] = rotation
    flexion = np.radians(np.cumsum(_FLEXION_DEGREES[name], axis=1))[..., None]
    spread = np.radians(_SPREAD_DEGREES.get(name, (0, 0, 0, 0)))[:, None, None]
    pose[1:] = rotation_vectors_to_matrices(spread * (0, 0, 1)) @ rotation_vectors_to_matrices(flexion * (0, -1, 0))
    return pose
