"""`mogic data synthesize`: a data set of synthetic training clips, made from the train split of another."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from mogic.animation import Motion
from mogic.constraints import refine_poses
from mogic.data.augmentation import COMPOSED_SOURCE, DESCRIBED_SOURCE, EXTENDED_SOURCE, JOINED_SOURCE, LAYERED_SOURCE
from mogic.data.augmentation.composition import compose_segments
from mogic.data.augmentation.sampling import ClipSampler
from mogic.data.augmentation.segments import ActionSegment, CaptionedSegment, find_action_segments, find_swing_segments
from mogic.data.dataset import Dataset
from mogic.data.writer import TakeInput, write_dataset
from mogic.errors import MogicError
from mogic.files import StrPath
from mogic.representations.rotations import Poses, features_to_poses, motion_to_features

MAX_CLIP_COUNT = 1_000_000
_MAX_SECONDS = 10
_MAX_MATERIAL_HOURS = 50
"""Bounds the memory, at 2 GB for 20 fps."""
_CLIPS_PER_TRAINING_CLIP = 4
_SOURCE_RATIOS = {
    DESCRIBED_SOURCE: 0.22,
    COMPOSED_SOURCE: 0.26,
    JOINED_SOURCE: 0.32,
    EXTENDED_SOURCE: 0.12,
    LAYERED_SOURCE: 0.08,
}


def synthesize(
    dataset: StrPath,
    output: StrPath,
    *,
    clips: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    track: Callable[[Iterable[Any], int], Iterable[Any]] = lambda items, _: items,
) -> Dataset:
    """Write a data set of synthetic clips with English captions, from the train split of `dataset`.

    Args:
        clips: how many to write. The default is four for each training clip. A source without material is left out.
        overwrite: replace a data set in `output`.
        track: wraps the clips and receives their count, to show progress.

    Raises:
        MogicError: if `clips` is out of range, `output` is `dataset`, or the train split has nothing to work from.
    """
    data = Dataset(dataset)
    if clips is None:
        clips = min(MAX_CLIP_COUNT, _CLIPS_PER_TRAINING_CLIP * len(data.clips("train", "All")))
    if not 1 <= clips <= MAX_CLIP_COUNT or seed < 0:
        raise MogicError(f"clips must be from 1 to {MAX_CLIP_COUNT:,} and seed 0 or more, not {clips} and {seed}")
    if Path(output).resolve() == data.directory.resolve():
        raise MogicError(f"the output {output} is the input data set; choose a new directory")

    def generate_takes() -> Iterator[TakeInput]:
        rng = random.Random(seed)
        found, written = _find_segments(data, rng)
        composed = compose_segments(found, data.fps, _MAX_SECONDS, rng)
        sampler = ClipSampler(found, composed, written, data.fps, _MAX_SECONDS, rng)
        sources = {
            DESCRIBED_SOURCE: sampler.sample_described(),
            COMPOSED_SOURCE: sampler.sample_composed(),
            JOINED_SOURCE: sampler.sample_joined(),
            EXTENDED_SOURCE: sampler.sample_extended(),
            LAYERED_SOURCE: sampler.sample_layered(),
        }
        take_count = 0
        for source, segments in sources.items():
            for features, captions in islice(segments, math.ceil(clips * _SOURCE_RATIOS[source])):
                poses = features_to_poses(features)
                if source != DESCRIBED_SOURCE:  # Steering and crossfading make planted feet slide.
                    poses = Poses(*refine_poses(*poses, data.fps), poses.contacts)
                take_count += 1
                name = f"{source}/{take_count:06}"
                yield TakeInput(name, source, poses.to_motion(data.fps), tuple(dict.fromkeys(captions)), computed=True)
        if not take_count:
            raise MogicError(f"the train split of {dataset} has no plain action or short captioned clip to work from")

    origin = f"synthesized from {data.index.digest[:12]}, {clips} clips, seed {seed}"
    return write_dataset(output, track(generate_takes(), clips), fps=data.fps, origin=origin, overwrite=overwrite)


def _find_segments(data: Dataset, rng: random.Random) -> tuple[list[ActionSegment], list[CaptionedSegment]]:
    """Return the actions and the captioned clips of random training takes, up to `_MAX_MATERIAL_HOURS` of them."""
    clips_by_take = defaultdict(list)
    for clip in data.clips("train"):
        clips_by_take[clip.take].append(clip)
    takes = [(index, take) for index, take in enumerate(data.index.takes) if take.belongs_to("train")]
    found: list[ActionSegment] = []
    written: list[CaptionedSegment] = []
    frame_count = 0
    for index, take in rng.sample(takes, len(takes)):
        if frame_count > _MAX_MATERIAL_HOURS * 3600 * data.fps:
            break
        frame_count += take.end - take.start
        motion = data.motion(take)
        features = motion_to_features(motion)
        found += find_action_segments(motion, features, _MAX_SECONDS)
        for clip in clips_by_take[index]:
            frames = slice(clip.start - take.start, clip.end - take.start)
            found += find_swing_segments(Motion(motion.joints[frames], data.fps), features[frames], clip.captions)
            written.append(CaptionedSegment(features[frames], clip.captions))
    return found, written
