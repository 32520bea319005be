"""Time spans of a motion, and their frame masks."""

from collections.abc import Sequence

import numpy as np

from mogic.animation.motion import Motion
from mogic.errors import MogicError, wrap_errors

NAMED_SPANS: dict[str, list[tuple[float, float]]] = {
    "prefix": [(0, 0.5)],
    "suffix": [(0.5, 1)],
    "infix": [(0.25, 0.75)],
    "circumfix": [(0, 0.25), (0.75, 1)],
}
"""The spans that each of the paper's completion tasks makes, as fractions of the clip."""
Spans = str | Sequence[tuple[float, float]]


def spans_to_mask(spans: Spans, motion: Motion) -> np.ndarray:
    """Return the mask (T,) of a name from `NAMED_SPANS`, or of half-open (start, end) spans in seconds."""
    message = f"the spans must be (start, end) pairs of seconds, or one of {', '.join(NAMED_SPANS)}, not {spans!r:.60}"
    with wrap_errors(message, TypeError, ValueError, KeyError):
        pairs = (
            np.array(NAMED_SPANS[spans.lower()]) * motion.seconds if isinstance(spans, str) else np.array(spans, float)
        )
    if pairs.size == 0 or pairs.ndim not in (1, 2) or pairs.shape[-1] != 2:
        raise MogicError(message)
    mask = np.zeros(len(motion), bool)
    for start, end in pairs.reshape(-1, 2).tolist():
        span = f"the span from {start:g} s to {end:g} s"
        if not start < end:
            raise MogicError(f"{span} must end after it starts")
        if start < 0 or end > motion.seconds + max(0.5 / motion.fps, 0.005):
            raise MogicError(f"{span} is outside the clip, which lasts {motion.seconds:g} s")
        frames = slice(*(int(np.ceil(time * motion.fps - 1e-6)) for time in (start, end)))
        if len(mask[frames]) == 0:
            raise MogicError(f"{span} holds no frame of this clip, which has {len(motion)} at {motion.fps:g} fps")
        mask[frames] = True
    return mask
