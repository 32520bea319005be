"""Drawing synthetic clips of each kind from the segments of a data set."""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from mogic.animation.humanoid import ANKLES, COLLARS, ELBOWS, HEAD, NECK, SHOULDERS, WRISTS
from mogic.data.augmentation.edits import (
    compute_pose_distance,
    extract_gait_cycle,
    overlay_joints,
    pad_idle_by_reflection,
    repeat_cycle,
)
from mogic.data.augmentation.phrases import CaptionSource, add_gait_clause, build_sentence, has_subject
from mogic.data.augmentation.segments import ActionSegment, CaptionedSegment, compute_segment_weights
from mogic.representations.root import ROOT, ROOT_VELOCITY, YAW_RATE, crossfade_features
from mogic.representations.rotations import CONTACTS, PELVIS_OFFSET, compute_local_joints

_CAPTION_COUNT = 8
_MAX_ATTEMPTS = 200
"""A sampler ends after this many rejected draws in a row."""
_BLEND_SECONDS = 0.5
_SEARCH_SECONDS = 1.0
_MAX_JOIN_DISTANCE = 0.13
_MAX_JOINED_WORD_COUNT = 12
_WRITTEN_JOIN_PROBABILITY = 0.3
_CYCLIC_JOIN_WEIGHT = 2.5
"""Most prompts of two steps have a walk or a run as one of them."""
_MAX_ONE_SHOT_SECONDS = 4
_SEVERAL_STEPS = re.compile(
    r"\b(then|turn|stop|start|circle|before|after|veer|curv|around|step)|\band\b.*\band\b", re.I
)
_LEG_ACTIONS = re.compile(r"\b(stand|stance|idle|sit|seat|still|wait|walk|step|feet|foot|leg|knee|weight|spot)", re.I)
_ARMS = [list(arm) for arm in zip(COLLARS, SHOULDERS, ELBOWS, WRISTS, strict=True)]


class ClipSampler:
    """Each `sample_*` method yields clips without end, or none if the data set has no material for them."""

    def __init__(
        self,
        found: Sequence[ActionSegment],
        composed: Sequence[ActionSegment],
        written: Sequence[CaptionedSegment],
        fps: float,
        max_seconds: float,
        rng: random.Random,
    ) -> None:
        self._found = found
        self._composed = composed
        self._written = written
        self._fps = fps
        self._max_frames = round(max_seconds * fps)
        self._rng = rng
        self._idles = [one.features for one in found if [action.name for action in one.actions] == ["still"]]

    def sample_described(self) -> Iterator[CaptionedSegment]:
        """Real segments with computed captions."""
        return map(self._add_captions, self._draw_segments(self._found))

    def sample_composed(self) -> Iterator[CaptionedSegment]:
        """Composed segments with computed captions."""
        return map(self._add_captions, self._draw_segments(self._composed))

    def sample_joined(self) -> Iterator[CaptionedSegment]:
        """Two different short actions, of which the second starts in about the pose in which the first ends."""
        singles = [one for one in (*self._found, *self._composed) if len(one.actions) == 1]
        computed = self._draw_segments(singles, _CYCLIC_JOIN_WEIGHT)
        written = [
            (features, caption)
            for features, captions in self._written
            for caption in captions
            if has_subject(caption) and len(caption.split()) <= _MAX_JOINED_WORD_COUNT
            if self._fps <= len(features) <= 0.6 * self._max_frames
        ]

        def draw_step() -> tuple[np.ndarray, CaptionSource, bool]:
            if written and (not singles or self._rng.random() < _WRITTEN_JOIN_PROBABILITY):
                return *self._rng.choice(written), False
            segment = next(computed)
            return self._crop_segment(segment, 0.2, 0.4), segment.actions, segment.is_cyclic

        rejection_count = 0
        while (singles or written) and (rejection_count := rejection_count + 1) <= _MAX_ATTEMPTS:
            (first, first_source, first_cyclic), (second, second_source, second_cyclic) = draw_step(), draw_step()
            if (
                len(first) + len(second) <= self._max_frames
                and _get_action_key(first_source) != _get_action_key(second_source)
                and compute_pose_distance(first[-1], second[0]) < _MAX_JOIN_DISTANCE
            ):
                rejection_count = 0
                features = self._join_clips(first, second, first_cyclic, second_cyclic)
                yield CaptionedSegment(features, self._build_captions([first_source, second_source]))

    def sample_extended(self) -> Iterator[CaptionedSegment]:
        """Written clips made longer: a gait repeats its stride, and a short action comes to rest and stays there."""
        gaits, one_shots = [], []
        for features, captions in self._written:
            velocities = features[:, ROOT_VELOCITY] * self._fps
            speed = np.linalg.norm(velocities.mean(0))
            is_straight = abs(2 * features[:, YAW_RATE].sum()) < 0.4
            if speed > 0.25 and is_straight and np.linalg.norm(velocities.std(0)) < 0.3 * speed:
                captions = tuple(caption for caption in captions if not _SEVERAL_STEPS.search(caption))
                if captions and (cycle := extract_gait_cycle(features, self._fps)) is not None:
                    gaits.append(CaptionedSegment(cycle, captions))
            elif 2 < len(features) < _MAX_ONE_SHOT_SECONDS * self._fps and self._is_at_rest(features[-3:]):
                one_shots.append(CaptionedSegment(features, captions))
        while gaits or one_shots:
            if gaits and (not one_shots or self._rng.random() < 0.35):
                cycle, captions = self._rng.choice(gaits)
                frame_count = round(self._rng.uniform(0.3, 1) * self._max_frames)
                yield CaptionedSegment(repeat_cycle(cycle, frame_count, self._rng.randrange(len(cycle))), captions)
            else:
                features, captions = self._rng.choice(one_shots)
                if self._is_at_rest(features[:3]):
                    features = np.concatenate([self._hold_pose(features[0], 0.7)[::-1], features])
                features = np.concatenate([features, self._hold_pose(features[-1], 3)])
                yield CaptionedSegment(features[: self._max_frames], captions)

    def sample_layered(self) -> Iterator[CaptionedSegment]:
        """The arms and head of a standing gesture, over a walk or a run."""
        gaits = [
            one
            for one in self._composed
            if one.is_cyclic and one.actions[0].name in ("walk", "run", "walk_back") and one.actions[0].detail != "fast"
        ]
        gestures = []
        for features, captions in self._written:
            captions = tuple(caption for caption in captions if not _LEG_ACTIONS.search(caption))
            if captions and self._fps <= len(features) <= self._max_frames and (joints := _find_gesture(features)):
                gestures.append((features, captions, joints))
        while gaits and gestures:
            features, captions, joints = self._rng.choice(gestures)
            gait, (action,) = self._rng.choice(gaits)
            sentences = (add_gait_clause(self._rng.choice(captions), action, self._rng) for _ in range(_CAPTION_COUNT))
            yield CaptionedSegment(overlay_joints(gait[: len(features)], features, joints), tuple(sentences))

    def _draw_segments(self, segments: Sequence[ActionSegment], cyclic_weight: float = 1) -> Iterator[ActionSegment]:
        weights = compute_segment_weights(segments) * [cyclic_weight if one.is_cyclic else 1 for one in segments]
        cumulative_weights = list(accumulate(weights))
        while segments:
            yield self._rng.choices(segments, cum_weights=cumulative_weights)[0]

    def _crop_segment(self, segment: ActionSegment, min_ratio: float, max_ratio: float) -> np.ndarray:
        """Crop a cyclic segment to a random ratio of the maximum length. Any other stays whole."""
        if not segment.is_cyclic:
            return segment.features
        frame_count = min(len(segment.features), round(self._rng.uniform(min_ratio, max_ratio) * self._max_frames))
        start = self._rng.randint(0, len(segment.features) - frame_count)
        return segment.features[start : start + frame_count]

    def _add_captions(self, segment: ActionSegment) -> CaptionedSegment:
        return CaptionedSegment(self._crop_segment(segment, 0.2, 1), self._build_captions([segment.actions]))

    def _build_captions(self, sources: Sequence[CaptionSource]) -> tuple[str, ...]:
        return tuple(build_sentence(sources, self._rng, plain=index == 0) for index in range(_CAPTION_COUNT))

    def _join_clips(self, first: np.ndarray, second: np.ndarray, first_cyclic: bool, second_cyclic: bool) -> np.ndarray:
        """Crossfade two clips. Cyclic ones are cut where their poses, and so their strides, agree best."""
        blend = max(1, min(round(_BLEND_SECONDS * self._fps), len(first) // 2, len(second) // 2))
        search = round(_SEARCH_SECONDS * self._fps)
        ends = len(first) - blend - np.arange(min(search, len(first) // 4) * first_cyclic + 1)
        starts = np.arange(min(search, len(second) // 4) * second_cyclic + 1)
        offsets = np.array([0, blend // 2, blend - 1])
        distances = compute_pose_distance(first[ends[:, None] + offsets][:, None], second[starts[:, None] + offsets])
        end_index, start_index = np.unravel_index(np.square(distances).sum(-1).argmin(), distances.shape[:2])
        return crossfade_features(first[: ends[end_index] + blend], second[starts[start_index] :], blend)

    def _is_at_rest(self, features: np.ndarray) -> bool:
        joint_speed = np.linalg.norm(np.diff(compute_local_joints(features), axis=0), axis=-1).mean()
        return bool((joint_speed + np.abs(features[:, ROOT_VELOCITY]).max()) * self._fps < 0.35)

    def _hold_pose(self, pose: np.ndarray, max_seconds: float) -> np.ndarray:
        """Return rows that keep `pose` for a random time. An upright body gets the small movements of an idle."""
        frame_count = 1 + round(self._rng.random() * max_seconds * self._fps)
        features = pad_idle_by_reflection(pose[None], frame_count)
        if self._idles and pose[PELVIS_OFFSET][1] > 0.6:
            idle = pad_idle_by_reflection(self._rng.choice(self._idles), frame_count)
            features[:, ROOT.stop : CONTACTS.start] += (idle - idle[0])[:, ROOT.stop : CONTACTS.start]
        return features


def _get_action_key(source: CaptionSource) -> object:
    if isinstance(source, tuple):
        return source[0].name, source[0].detail in ("left", "right") and source[0].detail
    return source


def _find_gesture(features: np.ndarray) -> list[int]:
    """Return the joints of a clip's gesture, or none unless it stands upright in place and uses an arm."""
    joints = compute_local_joints(features)
    is_upright = joints[:, HEAD, 1].min() > 1.35 and np.ptp(joints[:, ANKLES], axis=0).max() < 0.2
    if not is_upright or np.abs(features[:, ROOT].cumsum(0)).max() > 0.25:
        return []
    is_raised = (joints[:, WRISTS, 1] - joints[:, SHOULDERS, 1]).max(0) > -0.25
    arms = [joint for arm, raised in zip(_ARMS, is_raised, strict=True) if raised for joint in arm]
    return arms and [NECK, HEAD, *arms]
