"""Videos as the motion files of a data set. A model recovers the motion, through a lazy reference to `inference`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mogic.animation import Motion
from mogic.files import StrPath
from mogic.io.read_options import ReadOptions, Track
from mogic.registry import LazyReference

_FINGERPRINT_MODEL = LazyReference[Callable[[str | None], str]]("mogic.inference.video_takes:fingerprint_video_model")
_RECOVER_TAKE = LazyReference[Callable[[Path, str | None], tuple[Motion, list[tuple[float, float]]]]](
    "mogic.inference.video_takes:recover_video_take"
)
_MIN_TAKE_SECONDS = 1.0


class VideoTake(NamedTuple):
    """The recovered `track`, and the (start, end) `intervals` in seconds in which the video shows the person."""

    track: Track
    intervals: list[tuple[float, float]]

    def intersect_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        """Return the parts of the frame `ranges` that the video shows. The other frames are the model's invention."""
        fps = self.track.fps
        parts = [
            (max(first, round(start * fps)), min(stop, round(end * fps)))
            for first, stop in ranges
            for start, end in self.intervals
        ]
        return [(first, stop) for first, stop in parts if stop - first >= _MIN_TAKE_SECONDS * fps]


@dataclass(frozen=True)
class VideoReader:
    """Recovers takes with the model `source`, whose weights have `fingerprint`."""

    source: str | None
    fingerprint: str

    def read_take(self, path: Path) -> VideoTake:
        motion, intervals = _RECOVER_TAKE.resolve()(path, self.source)
        track = Track(motion.rig, motion.fps, up_axis="y", metres_per_unit=1)
        return VideoTake(track.normalize(ReadOptions()), intervals)


def create_video_reader(model: StrPath | None) -> VideoReader:
    """Return a reader for `model`, by default the bundled one, or raise `MogicError` if it follows no keypoints."""
    source = None if model is None else str(model)
    return VideoReader(source, _FINGERPRINT_MODEL.resolve()(source))
