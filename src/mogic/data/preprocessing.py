"""The conversion of one motion file to rows and images. It runs in a worker process, and is cached in the data set."""

import hashlib
import io
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from PIL import Image
from pydantic import BaseModel

from mogic.animation import STANDARD_SKELETON, Motion
from mogic.animation.normalization import standardize_joints
from mogic.animation.retargeting import retarget
from mogic.data.encoding import EncodedRows, encode_features, encode_motion, parse_rows
from mogic.data.glitches import find_valid_segments
from mogic.data.index import CACHE_DIRECTORY, FRAMES_DIRECTORY
from mogic.data.output import escape_surrogates
from mogic.data.video_takes import VideoReader
from mogic.errors import MogicError, MogicWarning, wrap_errors
from mogic.extras import MissingExtraError
from mogic.files import hash_files, write_atomically
from mogic.io import ReadOptions, load_tracks
from mogic.io.images import list_images
from mogic.io.npy import extract_features, open_array
from mogic.io.read_options import Track
from mogic.io.video import sample_video_frames
from mogic.rendering import Renderer, RenderStyle
from mogic.representations.positions import features_to_motion
from mogic.tracking.pose_model import TrackerUnavailableError

_CACHE_VERSION = 3
"""Increment this when the same file would be converted differently."""
_METADATA_FILE = "about.json"
_CACHE_ERRORS = (OSError, BadZipFile, KeyError, ValueError)


@dataclass(frozen=True)
class Job:
    """The parameters for converting the file `path` into the data set `output_directory`.

    Attributes:
        name: the name of the file's takes.
        keeps_stored_features: if True, copy the file's HumanML3D features unchanged.
        video: a video file or a directory of images; None renders the motion.
        frame_size: the longer side of the images in pixels, or None for no images.
        video_reader: recovers the motion, if `path` is a video.
    """

    path: Path
    name: str
    output_directory: Path
    options: ReadOptions
    fps: float
    keeps_stored_features: bool
    video: Path | None
    frame_size: int | None
    video_reader: VideoReader | None = None

    @cached_property
    def cache_file(self) -> str:
        """The relative path of the cached rows, which is a hash of all that they depend on."""
        body_model = self.options.body_model and _get_file_stamp(Path(self.options.body_model))
        inputs: tuple[object, ...] = (
            self.name,
            self.path.resolve(),
            _get_file_stamp(self.path),
            self.options,
            body_model,
        )
        inputs += (self.video_reader.fingerprint,) if self.video_reader else ()
        return f"{CACHE_DIRECTORY}/{_hash_values(_CACHE_VERSION, *inputs, self.fps, self.keeps_stored_features)}.zip"

    @cached_property
    def frames_file(self) -> str:
        """The relative path of the archive of images, which is a hash of all that they depend on."""
        paths = list_images(self.video) if self.video and self.video.is_dir() else filter(None, [self.video])
        return f"{FRAMES_DIRECTORY}/{_hash_values(self.cache_file, self.frame_size, *map(_get_file_stamp, paths))}.zip"


class Segment(BaseModel):
    """A range of a track without glitches, which becomes a take. `offset` and `length` are in frames."""

    offset: int
    length: int


class TrackSummary(BaseModel):
    """One person in one animation of a file."""

    name: str
    content_id: str
    seconds: float
    text: str | None = None
    has_rotations: bool = False
    animation: str | None = None
    """The animation's name, if the file has several."""
    segments: list[Segment] = []


class FileSummary(BaseModel):
    """The tracks of a file, and what was skipped or assumed in reading it."""

    tracks: list[TrackSummary] = []
    reader_warnings: list[str] = []
    skipped_items: list[str] = []


class FramesSummary(BaseModel):
    """The image count of each segment of a file, and what was skipped in reading its video."""

    counts: list[int]
    rendered: bool = False
    skipped_items: list[str] = []


class ProcessedFile(NamedTuple):
    """The result of a `Job`. `rows` holds all segments, concatenated."""

    summary: FileSummary
    rows: EncodedRows
    frames: FramesSummary


def process_file(job: Job) -> ProcessedFile:
    """Run `job`, or load its cached result. An unreadable file gives no tracks, and the reason in `skipped_items`."""
    cache_path = job.output_directory / job.cache_file
    try:
        with ZipFile(cache_path) as archive:
            summary = FileSummary.model_validate_json(archive.read(_METADATA_FILE))
            rows = parse_rows(archive.read("features.f32"), archive.read("rotations.i16"))
    except _CACHE_ERRORS:
        try:
            with _collect_warnings() as messages:
                summary, parts = _copy_stored_features(job) if job.keeps_stored_features else _convert_tracks(job)
        except TrackerUnavailableError, MissingExtraError:
            raise
        except MogicError as error:
            return ProcessedFile(
                FileSummary(skipped_items=[str(error)]), parse_rows(b"", b""), FramesSummary(counts=[])
            )
        summary.reader_warnings = messages
        features = b"".join(part.features.tobytes() for part in parts)
        rotations = b"".join(part.rotations.tobytes() for part in parts)
        _write_archive(cache_path, summary, {"features.f32": features, "rotations.i16": rotations})
        rows = parse_rows(features, rotations)
    return ProcessedFile(summary, rows, _prepare_frames(job, summary, rows.features))


def _copy_stored_features(job: Job) -> tuple[FileSummary, list[EncodedRows]]:
    with wrap_errors(f"cannot read {job.path}", OSError):
        if len(features := extract_features(open_array(job.path))) < 2:
            raise MogicError("the clip has under 2 frames")
        track = TrackSummary(
            name=job.name,
            content_id=_compute_content_id(job.path),
            seconds=len(features) / job.fps,
            segments=[Segment(offset=0, length=len(features))],
        )
        return FileSummary(tracks=[track]), [encode_features(features, job.fps)]


def _convert_tracks(job: Job) -> tuple[FileSummary, list[EncodedRows]]:
    video_take = job.video_reader and job.video_reader.read_take(job.path)
    tracks = [video_take.track] if video_take else load_tracks(job.path, job.options)
    file_id = _compute_content_id(job.path)
    animations = [track.name for track in tracks]
    summary = FileSummary()
    parts = []
    for track_index, track in enumerate(tracks):
        animation = track.name if len(set(animations)) > 1 else None
        person = animations[: track_index + 1].count(track.name)
        suffix = (f"@{animation}" if animation else "") + (f"#{person}" if animations.count(track.name) > 1 else "")
        is_file_track = track.name is None and person == 1 and job.options.key is None
        track_summary = TrackSummary(
            name=job.name + suffix,
            content_id=file_id
            if is_file_track
            else f"{file_id}-{_hash_values(track.name, person, job.options.key):.8}",
            seconds=len(track.joints) / track.fps,
            text=track.text,
            has_rotations=track.rig is not None,
            animation=animation,
        )
        ranges, reasons = find_valid_segments(track.joints, track.fps)
        if video_take:
            ranges = video_take.intersect_ranges(ranges)
            reasons += [] if ranges else ["the person is never visible for a whole second"]
        summary.skipped_items += [f"{track_summary.name}, {reason}" for reason in reasons]
        with wrap_errors(track_summary.name):
            for (start, _), motion in zip(ranges, _standardize_segments(track, ranges), strict=True):
                parts.append(encode_motion(motion.resample(job.fps)))
                offset = round(start / track.fps * job.fps)
                track_summary.segments.append(Segment(offset=offset, length=len(parts[-1].features)))
        summary.tracks.append(track_summary)
    return summary, parts


def _standardize_segments(track: Track, ranges: Sequence[tuple[int, int]]) -> list[Motion]:
    """Return the frame `ranges` of `track` on the standard body.

    A rig keeps the floor that its reader determined. Bare positions are placed on an estimated one.
    """
    if track.rig is not None:
        return [retarget(replace(track.to_motion(start, end), cycle=None), STANDARD_SKELETON) for start, end in ranges]
    joints = standardize_joints(track.joints) if ranges else track.joints
    return [Motion(joints[start:end], track.fps) for start, end in ranges]


def _prepare_frames(job: Job, summary: FileSummary, features: np.ndarray) -> FramesSummary:
    """Write the file's archive of images, one per second of each segment, unless it exists."""
    segments = [
        (number, track, segment) for number, track in enumerate(summary.tracks, 1) for segment in track.segments
    ]
    if job.frame_size is None or not segments:
        return FramesSummary(counts=[0] * len(segments))
    path = job.output_directory / job.frames_file
    with suppress(*_CACHE_ERRORS), ZipFile(path) as archive:
        return FramesSummary.model_validate_json(archive.read(_METADATA_FILE))
    frames = FramesSummary(counts=[])
    jpegs: list[list[bytes]] = []
    if job.video:
        try:
            if any(track.animation for track in summary.tracks):
                raise MogicError(f"{job.video} cannot be matched to one of several animations")
            for _, track, segment in segments:
                times = [segment.offset / job.fps + second for second in range(math.ceil(segment.length / job.fps))]
                jpegs.append(_encode_jpegs(sample_video_frames(job.video, times, track.seconds, job.frame_size)))
        except MogicError as error:
            frames.skipped_items.append(f"{error}; {job.name} has rendered frames instead")
    if len(jpegs) < len(segments):
        frames.rendered = True
        parts = np.split(features, np.cumsum([segment.length for *_, segment in segments])[:-1])
        jpegs = [_encode_jpegs(_render_images(part, job, job.frame_size, index)) for index, part in enumerate(parts)]
    frames.counts = list(map(len, jpegs))
    entries = {
        f"{number}-{segment.offset}-{second}.jpg": jpeg
        for (number, _, segment), segment_jpegs in zip(segments, jpegs, strict=True)
        for second, jpeg in enumerate(segment_jpegs)
    }
    _write_archive(path, frames, entries)
    return frames


def _render_images(features: np.ndarray, job: Job, size: int, segment_index: int) -> Iterator[Image.Image]:
    style = RenderStyle.random(np.random.default_rng(int(_hash_values(job.name, segment_index), 16)))
    renderer = Renderer(features_to_motion(features, job.fps), size, style)
    return (renderer.render_frame(int(second * job.fps)) for second in range(math.ceil(len(features) / job.fps)))


def _encode_jpegs(images: Iterable[Image.Image]) -> list[bytes]:
    jpegs = []
    for image in images:
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
        jpegs.append(buffer.getvalue())
    return jpegs


def _write_archive(path: Path, metadata: FileSummary | FramesSummary, entries: dict[str, bytes]) -> None:
    metadata.skipped_items = list(map(escape_surrogates, metadata.skipped_items))
    with write_atomically(path) as temporary_path, ZipFile(temporary_path, "w") as archive:
        archive.writestr(_METADATA_FILE, metadata.model_dump_json())
        for name, content in entries.items():
            archive.writestr(name, content)


@contextmanager
def _collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the block's `MogicWarning` messages on exit."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=MogicWarning) as records:
        yield messages
    for record in records:
        if issubclass(record.category, MogicWarning):
            messages.append(escape_surrogates(str(record.message)))
        else:
            warnings.warn_explicit(record.message, record.category, record.filename, record.lineno)


def _compute_content_id(path: Path) -> str:
    """Hash the file `path`. The prefix keeps spreadsheets from parsing the result as a number."""
    with wrap_errors(f"cannot read {path}", OSError):
        return f"h{hash_files(path)}"


def _get_file_stamp(path: Path) -> tuple[int, ...]:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return ()


def _hash_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]
