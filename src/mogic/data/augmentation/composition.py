"""New action segments from found ones: long gaits, curves, turns between idles, repeats, and alternating sides.

A capture volume is small and a take shows an action once, so these are scarce in real data and common in prompts.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from mogic.animation.actions import SIDES, Action
from mogic.data.augmentation.edits import (
    apply_yaw_rate,
    compute_pose_distance,
    extract_gait_cycle,
    pad_idle_by_reflection,
    repeat_cycle,
)
from mogic.data.augmentation.segments import ActionSegment
from mogic.representations.root import ROOT_VELOCITY, crossfade_features, resample_features
from mogic.representations.rotations import mirror_features

_GAITS = {"walk", "run", "walk_back", "run_back", "sidestep", "crawl"}
_REPEATABLE_ACTIONS = {"jump", "kick", "punch", "crouch_and_rise", "bend_and_rise", "raise", "raise_both"}
_SIDED_ACTIONS = {"sidestep", "turn", "kick", "punch", "raise"}
_SOURCE_COUNT = 80
"""How many segments of one action are used as material, so that the result does not grow with the data set."""
_MAX_JOIN_DISTANCE = 0.09
_OVERLAP_SECONDS = 0.4
_MIN_RADIUS_METRES = {"walk": 0.6, "run": 1.3}
_CURVE_DEGREES = (("turn", (80, 100)),) * 3 + (("turn_around", (172, 188)),) * 2 + (("circle", (350, 380)),)
_MIN_STEP_SECONDS = 1.2
"""A straight stretch this long may be captioned as a step of its own."""
_MAX_SPRINT_SPEEDUP = 1.35


def compose_segments(
    segments: Sequence[ActionSegment], fps: float, max_seconds: float, rng: random.Random
) -> list[ActionSegment]:
    """Return segments composed from `segments`, none longer than `max_seconds`."""
    max_frames = round(max_seconds * fps)
    overlap = max(1, round(_OVERLAP_SECONDS * fps))
    by_action = defaultdict(list)
    for segment in segments:
        if len(segment.actions) == 1:
            by_action[segment.actions[0].name].append(segment)
    composed: list[ActionSegment] = []

    def add_segments(names: set[str], compose: Callable[[ActionSegment], Iterator[ActionSegment]]) -> None:
        for name in sorted(names & set(by_action)):
            sources = rng.sample(by_action[name], len(by_action[name])) * _SOURCE_COUNT
            results = filter(None, (list(compose(segment)) for segment in sources[: 5 * _SOURCE_COUNT]))
            composed.extend(chain.from_iterable(islice(results, _SOURCE_COUNT)))

    idles = [segment.features for segment in by_action["still"] if len(segment.features) > overlap]
    add_segments(_GAITS, lambda segment: _compose_gaits(segment, fps, max_frames, rng))
    add_segments(_REPEATABLE_ACTIONS, lambda segment: _repeat_action(segment, overlap, rng))
    add_segments(_SIDED_ACTIONS, lambda segment: _alternate_sides(segment, overlap))
    add_segments({"turn", "turn_around"}, lambda one: _insert_between_idles(one, idles, overlap, max_frames, rng))
    return [segment for segment in composed if len(segment.features) <= max_frames]


def _compose_gaits(segment: ActionSegment, fps: float, max_frames: int, rng: random.Random) -> Iterator[ActionSegment]:
    """Repeat one stride: straight ahead and, for walks and runs, round a corner, in a U-turn and in a circle."""
    if (cycle := extract_gait_cycle(segment.features, fps)) is None:
        return
    (action,) = segment.actions
    straight = repeat_cycle(cycle, max_frames, rng.randrange(len(cycle)))
    yield ActionSegment(straight, (action,))
    if (action.name, action.detail) == ("run", "fast"):  # Few capture volumes allow a full sprint.
        speed = rng.uniform(1, _MAX_SPRINT_SPEEDUP)
        yield ActionSegment(resample_features(repeat_cycle(cycle, 2 * max_frames), 0, max_frames, speed), (action,))
    if action.name not in _MIN_RADIUS_METRES or (step := cycle[:, ROOT_VELOCITY][:, 1].mean()) <= 0:
        return
    for curve, degrees in _CURVE_DEGREES:
        side = rng.randrange(2)
        radians = np.radians(rng.uniform(*degrees))
        radius = _MIN_RADIUS_METRES[action.name] * rng.uniform(1, 1.3 if curve == "turn_around" else 2.2)
        profile = np.ones(max(1, round(radians * radius / step)))
        margin = 0
        if curve != "circle":
            # The turn is centred: tokens sampled in one round could not agree on another time, and would all turn.
            profile = np.convolve(profile, np.hanning(round(0.6 * fps) + 3))
            margin = _sample_margin(round(fps / 2), (max_frames - len(profile)) // 2, rng)
            profile = np.pad(profile, margin)
        if len(profile) <= max_frames:
            features = apply_yaw_rate(straight[: len(profile)], (1 - 2 * side) * radians * profile / profile.sum(), fps)
            turn = Action(0, len(features), f"{action.name}_{curve}", SIDES[side])
            yield ActionSegment(features, (turn,))
            if margin >= _MIN_STEP_SECONDS * fps:
                yield ActionSegment(features, (action, turn))
                yield ActionSegment(features, (action, turn, action))


def _insert_between_idles(
    segment: ActionSegment, idles: Sequence[np.ndarray], overlap: int, max_frames: int, rng: random.Random
) -> Iterator[ActionSegment]:
    """Put the action in the middle of a longer clip. A turn that always fills its clip teaches a rate, not an angle."""
    idles = rng.sample(idles, min(len(idles), _SOURCE_COUNT))
    openings = (idle for idle in idles if _can_join(idle[::-1], segment.features, overlap))
    endings = (idle for idle in idles if _can_join(segment.features, idle, overlap))
    for opening, ending in zip(islice(openings, 3), endings, strict=False):
        margin = _sample_margin(1, (max_frames - len(segment.features)) // 2, rng) + overlap
        features = crossfade_features(pad_idle_by_reflection(opening, margin)[::-1], segment.features, overlap)
        yield segment._replace(features=crossfade_features(features, pad_idle_by_reflection(ending, margin), overlap))


def _sample_margin(min_frames: int, max_frames: int, rng: random.Random) -> int:
    """Return a number of frames that is more often small than large."""
    return min_frames + int(max(0, max_frames - min_frames) * rng.random() ** 2)


def _repeat_action(segment: ActionSegment, overlap: int, rng: random.Random) -> Iterator[ActionSegment]:
    if _can_join(segment.features, segment.features, overlap):
        count = rng.choice([2, 2, 3, 3, 4, 5])
        features = segment.features
        for _ in range(count - 1):
            features = crossfade_features(features, segment.features, overlap)
        yield ActionSegment(features, (replace(segment.actions[0], times=count),))


def _alternate_sides(segment: ActionSegment, overlap: int) -> Iterator[ActionSegment]:
    (action,) = segment.actions
    mirrored = mirror_features(segment.features)
    if _can_join(segment.features, mirrored, overlap):
        opposite = replace(action, detail=SIDES[1 - SIDES.index(action.detail)])
        yield ActionSegment(crossfade_features(segment.features, mirrored, overlap), (action, opposite))


def _can_join(first: np.ndarray, second: np.ndarray, overlap: int) -> bool:
    if min(len(first), len(second)) <= overlap:
        return False
    return bool(compute_pose_distance(first[-overlap:], second[:overlap]).mean() < _MAX_JOIN_DISTANCE)
