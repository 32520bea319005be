"""Conversion of captioned spans of a file, in seconds, to clips of its takes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mogic.data.index import Clip, Take
from mogic.data.table import Row

_END_TOLERANCE_SECONDS = 0.5
_MIN_COVERAGE_RATIO = 0.8
_MIN_UNCAPTIONED_SECONDS = 4


def locate_span(takes: Mapping[int, Take], start: float, end: float, fps: float) -> Clip | None:
    """Return the part of the span from `start` to `end` (seconds) in one of `takes`, if that is at least 80% of it."""
    first_frame = round(start * fps)
    end_frame = round(end * fps)
    for take_index, take in takes.items():
        local_start = max(first_frame - take.offset, 0)
        local_end = min(end_frame - take.offset, take.end - take.start)
        if local_end - local_start >= max(2, _MIN_COVERAGE_RATIO * (end_frame - first_frame)):
            return Clip(take_index, take.start + local_start, take.start + local_end)
    return None


def make_clips(
    takes: Mapping[int, Take],
    rows: Sequence[Row],
    seconds: float,
    fps: float,
    max_seconds: float,
    skipped_items: list[str],
) -> list[Clip]:
    """Return the clips of one track: one for each captioned span, and more for the gaps between spans.

    Args:
        takes: the track's takes, by index in the data set.
        rows: the track's captions.
        seconds: the track's duration.
        fps: the data set's frame rate.
        max_seconds: a longer span is divided into equal clips, which all get its captions.
        skipped_items: receives the rows that cannot be used.
    """
    name = next(iter(takes.values())).name
    rows_by_span: dict[Clip, list[Row]] = defaultdict(list)
    for row in rows:
        end = seconds if row.end is None else row.end
        if not row.caption:
            skipped_items.append(f"{row.where}: the caption is empty")
        elif end > seconds + _END_TOLERANCE_SECONDS or (min(end, seconds) - row.start) * fps < 1.5:
            skipped_items.append(
                f"{row.where}: {row.start:g} s to {end:g} s is not a span of at least 2 frames within {name}, "
                f"which lasts {seconds:g} s"
            )
        elif row.start == 0 and row.end is None:
            for take_index, take in takes.items():
                rows_by_span[Clip(take_index, take.start, take.end)].append(row)
        elif span := locate_span(takes, row.start, min(end, seconds), fps):
            rows_by_span[span].append(row)
        else:
            skipped_items.append(f"{row.where}: a glitch or NaN cuts {row.start:g} s to {end:g} s of {name}")
    max_frames = max(2, math.floor(max_seconds * fps + 1e-6))
    rows_by_clip: dict[Clip, list[Row]] = defaultdict(list)
    for span, span_rows in rows_by_span.items():
        for clip in _divide_clip(span, max_frames):
            rows_by_clip[clip] += span_rows
    clips = [_attach_captions(clip, clip_rows) for clip, clip_rows in rows_by_clip.items()]
    for take_index, take in takes.items():
        spans = sorted((span.start, span.end) for span in rows_by_span if span.take == take_index)
        covered_end = take.start
        for start, end in [*spans, (take.end, take.end)]:
            if not spans or start - covered_end >= _MIN_UNCAPTIONED_SECONDS * fps:
                clips += _divide_clip(Clip(take_index, covered_end, start), max_frames)
            covered_end = max(covered_end, end)
    return sorted(clips, key=lambda clip: (clip.start, clip.end))


def _attach_captions(clip: Clip, rows: Sequence[Row]) -> Clip:
    """Return `clip` with the distinct captions of `rows`, the model-labelled ones last."""
    human_captions = dict.fromkeys(row.caption or "" for row in rows if not row.model_labelled)
    captions = human_captions | dict.fromkeys(row.caption or "" for row in rows)
    return replace(clip, captions=tuple(captions), model_labelled=len(captions) - len(human_captions))


def _divide_clip(clip: Clip, max_frames: int) -> list[Clip]:
    frame_count = clip.end - clip.start
    part_count = math.ceil(frame_count / max_frames)
    boundaries = [clip.start + frame_count * part // part_count for part in range(part_count + 1)]
    return [replace(clip, start=start, end=end) for start, end in itertools.pairwise(boundaries)]
