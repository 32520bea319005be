"""The frames of a run's clips, embedded once."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from mogic.data import Clip, Dataset
from mogic.models.image_encoder import ImageEncoder
from mogic.rendering.views import render_training_views
from mogic.training.cache import load_or_build_cache
from mogic.training.reporter import Reporter

_MIN_IMAGES_FOR_WORKERS = 2000
_RENDER_BATCH_SIZE = 256


class View(NamedTuple):
    """A clip from one camera: embeddings (count, width), and the clip's frame at which each image was taken."""

    mirrored: bool
    positions: np.ndarray
    vectors: np.ndarray

    def find_indices(self, start: float, end: float) -> list[int]:
        """Return the indices of the images between two motion frames, or of the nearest image."""
        first, stop = map(int, np.searchsorted(self.positions, [start, end]))
        first = min(first, len(self.positions) - 1)
        return list(range(first, max(stop, first + 1)))


class CachedFrames:
    """A clip has one view, from the data set's frames.

    One that was not filmed is instead rendered once for each of
    `mirrors`, if there are any, in mirror image where that is true.
    """

    def __init__(
        self,
        directory: Path,
        dataset: Dataset,
        clips: Sequence[Clip],
        mirrors: list[bool],
        encoder: ImageEncoder,
        size: int,
        reporter: Reporter,
    ) -> None:
        takes = dataset.index.takes
        rendered_clips = {clip for clip in clips if mirrors and not dataset.has_video(clip)}
        positions: dict[Clip, np.ndarray] = {}
        for clip in clips:
            if clip in rendered_clips:
                positions[clip] = (np.arange(math.ceil((clip.end - clip.start) / dataset.fps)) * dataset.fps).astype(
                    int
                )
            elif numbers := dataset.get_frame_indices(clip):
                positions[clip] = np.array(numbers) * dataset.fps - (clip.start - takes[clip.take].start)

        def iterate_images() -> Iterator[np.ndarray]:
            rendered = _render_views(
                dataset, {clip: positions[clip] for clip in positions if clip in rendered_clips}, mirrors, size
            )
            for clip in reporter.track(list(positions), "encoding frames"):
                if clip in rendered_clips:
                    yield from next(rendered)
                else:
                    yield from dataset.load_images(clip, size)

        identity = [(clip.start, clip.end, takes[clip.take].frames_file) for clip in positions]
        inputs = [repr((dataset.index.digest, identity, mirrors, encoder.fingerprint, size)).encode()]
        blocks = (block.cpu().numpy() for block in encoder.embed(iterate_images()))
        vectors = load_or_build_cache(directory, "frames", inputs, blocks).reshape(-1, encoder.width)
        row = 0
        self._views: dict[tuple[int, int], list[View]] = {}
        for clip, clip_positions in positions.items():
            self._views[clip.start, clip.end] = [
                View(mirrored, clip_positions, vectors[row : (row := row + len(clip_positions))])
                for mirrored in (mirrors if clip in rendered_clips else [False])
            ]

    def get_views(self, clip: Clip) -> list[View]:
        return self._views.get((clip.start, clip.end), [])


def _render_views(
    dataset: Dataset, positions: dict[Clip, np.ndarray], mirrors: list[bool], size: int
) -> Iterator[np.ndarray]:
    """Yield each clip's rendered views. Clips are submitted in batches, which bounds memory use."""
    clips = list(positions)
    many = len(mirrors) * sum(map(len, positions.values())) >= _MIN_IMAGES_FOR_WORKERS
    with Parallel(-1 if many else 1, return_as="generator") as pool:
        for first in range(0, len(clips), _RENDER_BATCH_SIZE):
            yield from pool(
                delayed(render_training_views)(dataset.motion(clip), positions[clip], mirrors, size, clip.start)
                for clip in clips[first : first + _RENDER_BATCH_SIZE]
            )
