"""Timelines and loops. Both are inpainting: a step continues the previous one, and a loop's end leads to its start."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mogic.animation import Motion
from mogic.animation.loops import warp_into_cycle
from mogic.inference.inpainting import append_gap

InpaintFunction = Callable[[Motion, np.ndarray, str | None], Motion]
"""Generates the frames of a motion that a generation mask marks, guided by text, and returns the whole motion."""
_STEP_CONTEXT_SECONDS = 0.6
_TRANSITION_SECONDS = 3
_WRAP_SECONDS = 1.6
_WRAP_CONTEXT_SECONDS = 3


def append_steps(opening: Motion, steps: Sequence[tuple[str, int]], inpaint: InpaintFunction) -> Motion:
    """Extend `opening` by `steps`, each a prompt and a frame count.

    A position model was trained on captions of whole clips, so a window with the previous step gets both prompts.
    """
    fps = opening.fps
    context_count = round(_STEP_CONTEXT_SECONDS * fps)
    parts = [opening]
    previous_text = opening.text
    for text, frame_count in steps:
        transition_count = min(frame_count, round(_TRANSITION_SECONDS * fps))
        transition_prompt = text if text == previous_text else f"{previous_text}, then {text}"
        for prompt, count in ((transition_prompt, transition_count), (text, frame_count - transition_count)):
            if count:
                recent = Motion.concatenate(parts[-context_count:])
                context = recent.select_frames(max(0, len(recent) - context_count), len(recent))
                extended = inpaint(*append_gap(context, count / fps), prompt)
                parts.append(extended.select_frames(len(context), len(extended)))
        previous_text = text
    return Motion.concatenate(parts)


def choose_wrap_lengths(frame_count: int, fps: float) -> tuple[int, int]:
    """Return how many of a loop's `frame_count` frames to regenerate at its end, and the context on each side."""
    gap = max(1, min(round(_WRAP_SECONDS * fps), frame_count * 2 // 5))
    return gap, min(frame_count - gap, round(_WRAP_CONTEXT_SECONDS * fps))


def make_loop(motion: Motion, text: str | None, inpaint: InpaintFunction) -> Motion:
    """Return a loop of the same length and rig, whose end is regenerated so that it leads into the start."""
    warped = warp_into_cycle(motion)
    count = len(motion)
    gap, context = choose_wrap_lengths(count, motion.fps)
    window = replace(warped.select_frames(count - gap - context, count + context), text=None)
    generation_mask = np.repeat([False, True, False], [context, gap, context])
    ending = inpaint(window, generation_mask, text).select_frames(context, context + gap)
    return replace(
        Motion.concatenate([warped.select_frames(0, count - gap), ending]), text=motion.text, cycle=warped.cycle
    )
