"""Segments of the training takes whose captions can be computed from geometry.

People who caption motion often get its sides wrong and seldom name a simple action alone. Computed captions are plain,
but their sides, directions and order are right. They also put takes without captions to use.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mogic.animation import Motion
from mogic.animation.actions import CYCLIC_ACTIONS, Action, find_actions, find_arm_swings
from mogic.data.augmentation.phrases import get_phrase_key
from mogic.representations.root import ROOT

_MAX_GAP_SECONDS = 0.7
_MIN_SECONDS = 1.0
_MAX_ACTION_COUNT = 3
_CYCLIC_CONTEXT_SECONDS = 3
_TURN_WEIGHT = 1.5
_SWING_PATTERNS = {
    "throw": re.compile(r"\b(throw(?!\w* (\w+ ){0,3}(punch|kick|jab|hand|arm))|toss|pitch)", re.I),
    "punch": re.compile(r"\b(punch|jab|boxing)", re.I),
}


class ActionSegment(NamedTuple):
    """Rotation `features` (T, 142) that show `actions`."""

    features: np.ndarray
    actions: tuple[Action, ...]

    @property
    def is_cyclic(self) -> bool:
        """Whether any crop shows the same action."""
        return len(self.actions) == 1 and self.actions[0].name in CYCLIC_ACTIONS


class CaptionedSegment(NamedTuple):
    """Rotation `features` (T, 142) with written `captions`."""

    features: np.ndarray
    captions: tuple[str, ...]


def find_action_segments(motion: Motion, features: np.ndarray, max_seconds: float) -> list[ActionSegment]:
    """Return every run of up to three actions in a take. Only a cyclic one may be longer than `max_seconds`."""
    segments = list(_find_action_runs(features, find_actions(motion), motion.fps, max_seconds))
    for rising, (action, *others) in segments.copy():
        if not others and action.name.endswith("_rise") and "_and_" not in action.name:
            lowering = rising[::-1].copy()  # Getting up, played backwards, is getting down.
            lowering[:, ROOT] *= -1
            segments.append(ActionSegment(lowering, (replace(action, name=action.name.replace("_rise", "_down")),)))
    return segments


def find_swing_segments(motion: Motion, features: np.ndarray, captions: Sequence[str]) -> list[ActionSegment]:
    """Return a clip's throws or punches. Its captions say which, and geometry gives the arm and the time."""
    names = [
        name
        for name, pattern in _SWING_PATTERNS.items()
        if 2 * sum(bool(pattern.search(caption)) for caption in captions) >= len(captions)
    ]
    swings = find_arm_swings(motion) if len(names) == 1 else []
    return [ActionSegment(features[swing.start : swing.end], (replace(swing, name=names[0]),)) for swing in swings]


def compute_segment_weights(segments: Sequence[ActionSegment]) -> np.ndarray:
    """Return sampling weights that favour rare actions, and turns, whose angle is slow to learn."""

    def get_kind(action: Action) -> tuple[str, bool]:
        return get_phrase_key(action), action.times > 1

    counts = Counter(get_kind(segment.actions[0]) for segment in segments if len(segment.actions) == 1)
    return np.array(
        [
            (max(counts[get_kind(action)] for action in actions) + 8) ** -0.7
            * (_TURN_WEIGHT if any("turn" in action.name for action in actions) else 1)
            / len(actions)
            for _, actions in segments
        ]
    )


def _find_action_runs(
    features: np.ndarray, actions: list[Action], fps: float, max_seconds: float
) -> Iterator[ActionSegment]:
    context = round(_CYCLIC_CONTEXT_SECONDS * fps)
    for first_index, first in enumerate(actions):
        for last_index in range(first_index, min(first_index + _MAX_ACTION_COUNT, len(actions))):
            last = actions[last_index]
            start, end = first.start, last.end
            if last_index > first_index:
                if last.start - actions[last_index - 1].end > _MAX_GAP_SECONDS * fps:
                    break
                start = max(start, first.end - context) if first.name in CYCLIC_ACTIONS else start
                end = min(end, last.start + context) if last.name in CYCLIC_ACTIONS else end
            segment = ActionSegment(features[start:end], tuple(actions[first_index : last_index + 1]))
            if (segment.is_cyclic or end - start <= max_seconds * fps) and end - start >= _MIN_SECONDS * fps:
                yield segment
