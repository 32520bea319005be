"""Segmentation of a track at NaN frames and capture glitches."""

import itertools

import numpy as np

from mogic.animation.glitches import compute_glitch_threshold, detect_glitches

_MIN_SEGMENT_SECONDS = 0.5
_MIN_UNCUT_SECONDS = 0.2
"""A whole file may be shorter than a segment of a cut one: a game's dodge or hit reaction lasts under 0.5 s."""


def find_valid_segments(joints: np.ndarray, fps: float) -> tuple[list[tuple[int, int]], list[str]]:
    """Return the usable (start, end) frame ranges of a track, and a message for each cut or dropped range.

    Args:
        joints: (T, 22, 3) in metres; frames may be NaN.
        fps: the frame rate.
    """
    is_finite = np.isfinite(joints).all(axis=(1, 2))
    glitches = set(detect_glitches(joints, fps).tolist())
    boundaries = sorted({0, len(joints), *glitches, *(np.flatnonzero(np.diff(is_finite)) + 1).tolist()})
    glitch_reason = f"a glitch: a joint jumps over {compute_glitch_threshold(fps):.2f} m in a frame"
    min_seconds = _MIN_UNCUT_SECONDS if len(boundaries) == 2 else _MIN_SEGMENT_SECONDS
    segments = []
    dropped: list[tuple[int, int, str]] = []

    def drop_range(start: int, end: int, reason: str) -> None:
        if dropped and dropped[-1][1:] == (start, reason):
            start = dropped.pop()[0]
        dropped.append((start, end, reason))

    for start, end in itertools.pairwise(boundaries):
        if not is_finite[start]:
            drop_range(start, end, "joints are NaN")
        elif end - start >= max(2, round(min_seconds * fps)):
            segments.append((start, end))
            if start in glitches:
                drop_range(start, start, glitch_reason)
        elif glitches & {start, end}:
            drop_range(start, end, glitch_reason)
        else:
            drop_range(start, end, f"too short: a take needs at least {min_seconds} s and 2 frames")
    return segments, [
        f"{start / fps:.2f} s to {end / fps:.2f} s: {reason}"
        if end > start
        else f"cut at {start / fps:.2f} s: {reason}"
        for start, end, reason in dropped
    ]
