"""`mogic data build`: from a directory of motion files, or a recipe of several, to a data set."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Unpack

from mogic.data import humanml3d
from mogic.data.captions import ANIMATION_COLUMN
from mogic.data.dataset import Dataset
from mogic.data.index import Clip, Take
from mogic.data.output import open_output_directory
from mogic.data.preprocessing import Job, ProcessedFile, TrackSummary, process_file
from mogic.data.progress import ProgressTracker, ignore_progress
from mogic.data.recipe import BuildRecipe, BuildSettings, make_recipe
from mogic.data.sources import SourceFile, collect_files
from mogic.data.spans import make_clips
from mogic.data.splits import exclude_shared_takes, match_excerpts
from mogic.data.table import Row
from mogic.data.video_takes import create_video_reader
from mogic.data.workers import map_in_workers
from mogic.data.writer import DatasetWriter, open_writer
from mogic.errors import MogicError, MogicWarning
from mogic.files import StrPath
from mogic.io.video import is_video_file

_MIN_FILES_FOR_WORKERS = 40


class SkippedItemsWarning(MogicWarning):
    """A build skipped or assumed something. `Dataset.index.left_out` lists each item."""


def build(
    folder: StrPath,
    output: StrPath,
    captions: StrPath | Sequence[StrPath] = (),
    *,
    overwrite: bool = False,
    workers: int | None = None,
    track: ProgressTracker = ignore_progress,
    **settings: Unpack[BuildSettings],
) -> Dataset:
    """Build a data set. A repeated build converts only the files that changed.

    Args:
        folder: a directory of motion files or videos, or a TOML recipe.
        output: a new or empty directory, or a data set.
        captions: one table or several. The default is the directory's `captions.csv`, if it has one.
        overwrite: if True, replace a data set that was built from another input. No other directory is ever replaced.
        workers: the number of processes; by default one per core.
        track: wraps the files, to show progress.
        settings: those of a recipe (`fps`, `max_seconds`, `frames`, `frame_size`, `video_model`) and, for a
            directory, of a source.

    Raises:
        MogicError: no motion is usable, a table is invalid or ambiguous, or `output` cannot be written.
    """
    input_path = Path(folder)
    output = Path(output)
    if not input_path.is_dir() and input_path.suffix.lower() != ".toml":
        raise MogicError(f"{input_path} is neither a directory nor a .toml recipe")
    tables = [captions] if isinstance(captions, str | os.PathLike) else list(captions)
    recipe = make_recipe(input_path, {**settings, **({"captions": tables} if tables else {})})
    collector = _TakeCollector(recipe)
    inventory = collect_files(recipe, collector.skipped_items)
    has_videos = any(is_video_file(file.path) for file in inventory.files)
    video_reader = create_video_reader(recipe.video_model) if has_videos else None
    jobs = [
        Job(
            path=file.path,
            name=file.name,
            output_directory=output,
            options=file.source.reading,
            fps=recipe.fps,
            keeps_stored_features=inventory.keeps_stored_features,
            video=file.video,
            frame_size=recipe.frame_size if recipe.frames else None,
            video_reader=video_reader if is_video_file(file.path) else None,
        )
        for file in inventory.files
    ]
    job_files = [job.cache_file for job in jobs] + [job.frames_file for job in jobs if recipe.frames]
    with (
        open_output_directory(output, str(input_path.resolve()), overwrite) as directory,
        open_writer(directory) as writer,
    ):
        directory.record_files(job_files)
        uncached_count = sum(not (output / name).exists() for name in job_files[-len(jobs) :])
        worker_count = workers or (-1 if uncached_count >= _MIN_FILES_FOR_WORKERS else 1)
        with map_in_workers(process_file, jobs, worker_count) as results:
            for result, file, job in zip(track(results, len(jobs)), inventory.files, jobs, strict=True):
                writer.append_rows(result.rows)
                collector.add_file(file, job, result)
        if not collector.takes:
            reasons = collector.unusable_reasons
            raise MogicError(f"no motion could be used; {len(reasons)} left out, first: {''.join(reasons[:1])}")
        collector.report_reader_warnings()
        if not inventory.keeps_stored_features:
            collector.exclude_leaking_takes(writer)
        writer.commit(
            collector.takes,
            collector.clips,
            recipe.fps,
            convention="humanml3d" if inventory.keeps_stored_features else "native",
            has_mirrors=inventory.has_mirrors,
            skipped_items=collector.skipped_items,
            other_files=job_files,
        )
    dataset = Dataset(output)
    if skipped_items := dataset.index.left_out:
        message = f"{len(skipped_items)} items were skipped or assumed (see index.left_out), first: {skipped_items[0]}"
        warnings.warn(message, SkippedItemsWarning, stacklevel=2)
    return dataset


@dataclass
class _TakeCollector:
    """Accumulates the takes and clips of processed files, in the order of their rows."""

    recipe: BuildRecipe
    takes: list[Take] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)
    skipped_items: list[str] = field(default_factory=list)
    unusable_reasons: list[str] = field(default_factory=list)
    _names_by_warning: dict[str, list[str]] = field(default_factory=dict)
    _feature_hashes: list[list[bytes]] = field(default_factory=list)
    _source_takes: list[list[str]] = field(default_factory=list)

    def add_file(self, file: SourceFile, job: Job, result: ProcessedFile) -> None:
        self.unusable_reasons += result.summary.skipped_items
        self.skipped_items += result.summary.skipped_items + result.frames.skipped_items
        for message in result.summary.reader_warnings:
            self._names_by_warning.setdefault(message, []).append(file.name)
        first_row = self.takes[-1].end if self.takes else 0
        frame_counts = iter(result.frames.counts)
        tracks = result.summary.tracks
        for track_number, (track, rows) in enumerate(zip(tracks, self._assign_rows(file, tracks), strict=True), 1):
            track_takes = {}
            for segment in track.segments:
                start = self.takes[-1].end if self.takes else 0
                frame_count = next(frame_counts)
                take = Take(
                    name=track.name,
                    source=file.source.name,
                    split=file.split,
                    start=start,
                    end=start + segment.length,
                    offset=segment.offset,
                    person=track_number,
                    frames_file=PurePosixPath(job.frames_file).name if frame_count else "",
                    frame_count=frame_count,
                    rendered=result.frames.rendered,
                    content_id=track.content_id,
                    has_rotations=track.has_rotations,
                )
                track_takes[len(self.takes)] = take
                self.takes.append(take)
                features = result.rows.features[take.start - first_row : take.end - first_row]
                self._feature_hashes.append([hashlib.sha256(features.data).digest()])
                self._source_takes.append(sorted(file.source_takes))
            if job.keeps_stored_features:
                self.clips += humanml3d.make_protocol_clips(
                    len(self.takes) - 1, self.takes[-1], rows, self.skipped_items
                )
            elif track_takes:
                self.clips += make_clips(
                    track_takes, rows, track.seconds, self.recipe.fps, self.recipe.max_seconds, self.skipped_items
                )

    def report_reader_warnings(self) -> None:
        """List each distinct warning once, since a source's files usually share them."""
        for message, names in self._names_by_warning.items():
            others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
            self.skipped_items.append(f"{names[0]}{others}: {message}")

    def exclude_leaking_takes(self, writer: DatasetWriter) -> None:
        """Exclude each take from its split if a later split has the same motion or the same source take."""
        parent_sources = {source.name: source.excerpts_of for source in self.recipe.source if source.excerpts_of}
        excerpt_keys = match_excerpts(self.takes, writer.map_features(), self.recipe.fps, parent_sources)
        self.takes = exclude_shared_takes(self.takes, self._feature_hashes, "is a copy of", self.skipped_items)
        self.takes = exclude_shared_takes(self.takes, self._source_takes, "has the source take of", self.skipped_items)
        self.takes = exclude_shared_takes(self.takes, excerpt_keys, "matches a part of", self.skipped_items)

    def _assign_rows(self, file: SourceFile, tracks: Sequence[TrackSummary]) -> list[list[Row]]:
        """Return the caption rows of each track. In a file of several animations, a row must name one."""
        animations = list(dict.fromkeys(track.animation for track in tracks if track.animation))
        rows = []
        for row in file.rows:
            if animations and row.others.get(ANIMATION_COLUMN) not in animations:
                self.skipped_items.append(
                    f"{row.where}: {file.name} has several animations; name one in a table's {ANIMATION_COLUMN!r} "
                    f"column: {', '.join(animations):.200}"
                )
            elif file.source.reading.animation and row.others.get(ANIMATION_COLUMN, "") not in (
                "",
                file.source.reading.animation,
            ):
                self.skipped_items.append(f"{row.where}: the source reads only {file.source.reading.animation!r}")
            elif row.model_labelled and file.split != "train":
                self.skipped_items.append(f"{file.name}: model-labelled captions are not used in {file.split}")
            else:
                rows.append(row)
        rows_by_track = []
        for track in tracks:
            track_rows = [row for row in rows if not animations or row.others[ANIMATION_COLUMN] == track.animation]
            if not track_rows and track.text:
                track_rows = [Row(file.name, file.name, " ".join(track.text.split()), 0, None, None)]
            rows_by_track.append(track_rows)
        return rows_by_track
