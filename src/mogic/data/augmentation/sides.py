"""Correcting captions that name the wrong side. People often write the side of the screen, not that of the body."""

import re

import numpy as np

from mogic.animation import Motion, mirror_caption
from mogic.animation.detectors import compute_root_path
from mogic.animation.humanoid import ANKLES, WRISTS
from mogic.animation.signals import KinematicSignals

_SIDE_PATTERN = re.compile(r"\b(left|right(?![- ]angle)|((counter|anti)[- ]?)?clock[- ]?wise)\b", re.I)
_ARM_PATTERN = re.compile(r"\b(left|right)[- ](hand|arm|fist|wrist|elbow)", re.I)
_LEG_PATTERN = re.compile(r"\b(kick|lift|rais|swing)\w* (\w+ ){0,3}(left|right) (leg|foot|knee)", re.I)
_DIRECTION_PATTERN = re.compile(
    r"\b(turn|veer|walk|step|sidestep|run|jog|mov|curv|spin|circl)\w* ((to|towards?|the|his|her|their|around|\w+ly) )*"
    r"(left|right)\b(?![- ](hand|arm|leg|foot|knee|shoulder))|\b(walk|run|jog|turn|spin)\w* (?!.*(arm|hand)).*clock",
    re.I,
)


def correct_caption_side(caption: str, motion: Motion) -> str:
    """Return `caption`, mirrored if it names one side and `motion` clearly shows the other."""
    sides = [match[0].lower() for match in _SIDE_PATTERN.finditer(caption)]
    if len(sides) != 1 or len(motion) < motion.fps:
        return caption
    signals = KinematicSignals(motion)
    # `activity` is (left, right), scaled so that 1 is a clear movement.
    if _ARM_PATTERN.search(caption):
        ranges = np.linalg.norm(np.ptp(signals.local[:, WRISTS], axis=0), axis=-1)
        activity = (ranges + signals.hands.max(0) + 0.5) / 0.7
    elif _LEG_PATTERN.search(caption):
        activity = (signals.height[:, ANKLES] - signals.height[:, ANKLES[::-1]]).max(0) / 0.3
    elif _DIRECTION_PATTERN.search(caption):
        sideways = compute_root_path(signals)[:, 0]
        turn = signals.heading - signals.heading[0]
        activity = np.array([max((sign * turn).max(), (sign * sideways).max() / 0.5) for sign in (1, -1)])
    else:
        return caption
    named, opposite = activity if sides[0].startswith(("left", "counter", "anti")) else activity[::-1]
    return mirror_caption(caption) if opposite > max(1, 2.5 * named) else caption
