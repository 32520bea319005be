"""Sampling images from a video or an image directory."""

import itertools
import math
import os
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from mogic.errors import MogicError, wrap_errors
from mogic.extras import require_extra
from mogic.files import StrPath
from mogic.io.images import (
    IMAGE_SUFFIXES,
    UNSUPPORTED_IMAGE_SUFFIXES,
    ImageInput,
    list_images,
    open_image,
    pad_to_square,
)
from mogic.io.tone_mapping import HLG_TRANSFER, PQ_TRANSFER, tone_map
from mogic.validation import MAX_SECONDS

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v")
_TIMESTAMP_TOLERANCE_SECONDS = 1 / 120
_MICROSECONDS_PER_SECOND = 1_000_000
_MAX_TONE_MAPPED_SIZE = 1280


class VisualInput(NamedTuple):
    """uint8 images (size, size, 3) in temporal order, and the duration if they come from a video."""

    images: list[np.ndarray]
    seconds: float | None = None


class VideoFrame(NamedTuple):
    """A frame's display interval in seconds, the ratio of the video that it completes, and its image if sampled."""

    start: float
    end: float
    progress: float
    image: Image.Image | None

    def ends_after(self, time: float) -> bool:
        """Whether the frame is still displayed at `time`, allowing for rounded timestamps."""
        return _ends_after(self.start, self.end, time)


class _TimedFrame(NamedTuple):
    """A decoded frame and its display interval, in seconds from the first frame."""

    frame: av.VideoFrame
    start: float
    end: float

    def ends_after(self, time: float) -> bool:
        return _ends_after(self.start, self.end, time)


def _ends_after(start: float, end: float, time: float) -> bool:
    return time < end - min(_TIMESTAMP_TOLERANCE_SECONDS, (end - start) / 2)


def is_video_file(path: StrPath) -> bool:
    """Return whether `path` has one of `VIDEO_SUFFIXES`."""
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


def read_visual_input(
    video: StrPath | None, images: ImageInput | Iterable[ImageInput] | None, size: int
) -> VisualInput:
    """Read one image per second of `video`, or every image of `images`.

    Args:
        video: a video file, an image file or an image directory.
        images: one image or several, if `video` is None.
        size: the width and height of the returned images, in pixels.

    Raises:
        MogicError: the input is unreadable, truncated or longer than `MAX_SECONDS`.
    """
    if (inputs := list_image_inputs(video, images)) is None:
        assert video is not None
        return _read_video_per_second(Path(video), size)
    return VisualInput([pad_to_square(open_image(image), size) for image in inputs])


def list_image_inputs(video: object, images: ImageInput | Iterable[ImageInput] | None) -> list[ImageInput] | None:
    """Return the images of the arguments of `read_visual_input`, or None if `video` is a video file.

    Raises:
        MogicError: both are given, or the number of images is not from 1 to `MAX_SECONDS`.
    """
    if video is not None:
        if images is not None or not isinstance(video, str | os.PathLike):
            raise MogicError("give either a video file or images")
        path = Path(video)
        if not path.is_dir() and path.suffix.lower() not in IMAGE_SUFFIXES + UNSUPPORTED_IMAGE_SUFFIXES:
            return None
        images = list_images(path) if path.is_dir() else [path]
    is_sequence = isinstance(images, Iterable) and not isinstance(images, str) and getattr(images, "ndim", 4) == 4
    inputs: list[ImageInput] = list(images) if is_sequence else [images]  # type: ignore[arg-type]
    if not 1 <= len(inputs) <= MAX_SECONDS:
        raise MogicError(f"give 1 to {MAX_SECONDS} images, not {len(inputs)}" + (f" as in {video}" if video else ""))
    return inputs


def iterate_video_frames(
    path: Path, fps: float | None, max_size: int, frame_indices: Collection[int] = ()
) -> Generator[VideoFrame]:
    """Yield every frame of a video. Only the sampled frames have an image, since the conversion is slow.

    Args:
        path: a video file.
        fps: the rate at which the displayed frame is sampled, or None.
        max_size: the maximum width and height of the images, in pixels.
        frame_indices: other frames to sample.

    Raises:
        MogicError: the video is unreadable, truncated or longer than `MAX_SECONDS`.
    """
    with open_video(path) as container:
        stream = container.streams.video[0]
        stated_seconds = _get_stream_seconds(stream) or (container.duration or 0) / _MICROSECONDS_PER_SECOND
        _check_duration(_get_stream_seconds(stream) or 0)
        sample_count = 0
        for index, timed_frame in enumerate(_decode_frames(container)):
            frame, start, end = timed_frame
            _check_duration(end)
            if start >= MAX_SECONDS:
                continue
            is_sampled = index in frame_indices
            while fps and end > start and timed_frame.ends_after(sample_count / fps):
                is_sampled = True
                sample_count += 1
            image = _convert_frame(frame, stream, max_size) if is_sampled else None
            yield VideoFrame(start, min(end, MAX_SECONDS), min(1, end / (stated_seconds or MAX_SECONDS)), image)


def sample_video_frames(path: Path, times: Sequence[float], seconds: float, size: int) -> Iterator[Image.Image]:
    """Yield the image that is displayed at each of `times`, until the video ends.

    Args:
        path: a video file or an image directory.
        times: increasing times in seconds.
        seconds: the duration over which the images of a directory are evenly distributed.
        size: the maximum width and height of the images, in pixels.

    Raises:
        MogicError: the video is unreadable, or is truncated before the last of `times`.
    """
    for image in _sample_directory(path, times, seconds) if path.is_dir() else _sample_video(path, times):
        image.thumbnail((size, size))
        yield image


def _sample_directory(directory: Path, times: Sequence[float], seconds: float) -> Iterator[Image.Image]:
    paths = list_images(directory)
    return (open_image(paths[min(round(time / seconds * len(paths)), len(paths) - 1)]) for time in times)


def _sample_video(path: Path, times: Sequence[float]) -> Iterator[Image.Image]:
    sample_count = 0
    with open_video(path) as container:
        for timed_frame in _decode_frames(container):
            while sample_count < len(times) and timed_frame.ends_after(times[sample_count]):
                yield _convert_frame(timed_frame.frame, container.streams.video[0])
                sample_count += 1
            if sample_count == len(times):
                return


def _read_video_per_second(path: Path, size: int) -> VisualInput:
    images: list[np.ndarray] = []
    with open_video(path) as container:
        stream = container.streams.video[0]
        _check_duration(_get_stream_seconds(stream) or 0)
        for timed_frame in _decode_frames(container):
            _check_duration(timed_frame.end)
            while timed_frame.ends_after(len(images)):
                images.append(pad_to_square(_convert_frame(timed_frame.frame, stream), size))
    return VisualInput(images, min(timed_frame.end, MAX_SECONDS))


def _check_duration(seconds: float) -> None:
    if seconds > MAX_SECONDS + 1:
        raise MogicError(f"the duration is over {MAX_SECONDS} s, which is the limit")


def _get_stream_seconds(stream: av.VideoStream) -> float | None:
    return float(stream.duration * stream.time_base) if stream.duration and stream.time_base else None


@contextmanager
def open_video(path: Path) -> Iterator[av.container.InputContainer]:
    """Open a file that has a video stream. Errors in the block become a `MogicError` that names `path`."""
    with require_extra("mp4", f"reading the video {path}"):
        import av
    with wrap_errors(f"cannot read the video {path}", OSError, av.FFmpegError):
        if path.stat().st_size == 0:
            raise MogicError("the file is empty")
        # With a file object and no protocols, a playlist with a video suffix cannot open other files or URLs.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video:
                raise MogicError("the file has no video stream")
            yield container


def _decode_frames(container: av.container.InputContainer) -> Iterator[_TimedFrame]:
    """Yield the frames of the first video stream. Each lasts until the next, since the frame rate may vary."""
    stream = container.streams.video[0]
    default_interval = 1 / float(stream.average_rate or stream.guessed_rate or 30)
    last_packet_end = 0.0

    def decode_packets() -> Iterator[av.VideoFrame]:
        nonlocal last_packet_end
        for packet in container.demux():
            if packet.pts is not None and packet.time_base:
                last_packet_end = max(last_packet_end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream_index == stream.index:
                yield from stream.decode(packet)

    def get_time(frame: av.VideoFrame) -> float | None:
        if container.format.name != "avi":
            return frame.time
        # AVI stores no presentation times, and those that FFmpeg infers are out of order if there are B-frames.
        return None if frame.dts is None or frame.time_base is None else float(frame.dts * frame.time_base)

    origin = None
    end = 0.0
    for frame, next_frame in itertools.pairwise(itertools.chain(decode_packets(), [None])):
        assert frame is not None
        if origin is None:
            origin = get_time(frame) or 0
        start = end
        if next_frame is not None and (next_time := get_time(next_frame)) is not None:
            end = max(start, next_time - origin)
        else:
            end += float(frame.duration * frame.time_base) if frame.duration and frame.time_base else default_interval
        yield _TimedFrame(frame, start, end)
    if origin is None:
        raise MogicError("the video stream has no frames")
    if (stream_seconds := _get_stream_seconds(stream)) is not None:
        _check_truncation(stream_seconds, end)
    elif container.duration and last_packet_end:
        # Matroska and WebM store only the duration of the longest stream, which may be the audio.
        _check_truncation(container.duration / _MICROSECONDS_PER_SECOND, last_packet_end)


def _check_truncation(expected_seconds: float, actual_seconds: float) -> None:
    if actual_seconds < 0.95 * expected_seconds - 0.5:
        raise MogicError(
            f"the file is truncated: the header states {expected_seconds:.1f} s, "
            f"but the data ends at {actual_seconds:.1f} s"
        )


def _convert_frame(frame: av.VideoFrame, stream: av.VideoStream, max_size: float = math.inf) -> Image.Image:
    """Convert `frame` to sRGB with square pixels and at most `max_size` a side, and apply its display matrix."""
    width = max(1, round(frame.width * float(stream.sample_aspect_ratio or 1)))
    is_hdr = frame.color_trc in (PQ_TRANSFER, HLG_TRANSFER)
    scale = min(1, min(max_size, _MAX_TONE_MAPPED_SIZE if is_hdr else math.inf) / max(width, frame.height))
    width, height = (math.ceil(side * scale) for side in (width, frame.height))
    if is_hdr:
        signal = frame.to_ndarray(width=width, height=height, format="rgb48le")
        image = Image.fromarray(tone_map(signal / 65535, frame.color_trc))
    else:
        image = frame.to_image(width=width, height=height)
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    # The rows of the 2 x 2 linear part are the displayed directions of the stored x and y axes, with y down.
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].astype(np.float64)
    if np.linalg.det(matrix) < 0:
        image = ImageOps.mirror(image)
        matrix[0] *= -1
    return image.rotate(-round(math.degrees(math.atan2(matrix[0, 1], matrix[0, 0]))), expand=True)
