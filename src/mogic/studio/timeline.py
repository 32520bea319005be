"""Timelines that are generated block by block, so that an edit keeps the frames of the blocks before it."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np

from mogic.animation import Motion
from mogic.constraints import Constraint, JointTarget, RootPath, parse_constraints
from mogic.errors import MogicWarning, wrap_errors
from mogic.inference import MoGIC
from mogic.inference.generation import GenerationRequest
from mogic.inference.inpainting import append_gap
from mogic.inference.sequencing import append_steps
from mogic.studio.projects import Project
from mogic.studio.schema import Block, Clip
from mogic.validation import validate_timeline


class GeneratedTimeline(NamedTuple):
    """A timeline's motion, its record, and how many leading blocks were copied from an earlier clip."""

    motion: Motion
    clip: Clip
    kept_block_count: int


def generate_timeline(model: MoGIC, project: Project, report_progress: Callable[[float], None]) -> GeneratedTimeline:
    """Generate the project's blocks. The longest unchanged prefix of a timeline in the library is copied."""
    blocks = project.state.blocks
    prompts, _ = validate_timeline([(block.prompt, block.seconds) for block in blocks])
    fps = model.config.fps
    boundaries = _compute_boundaries(blocks, fps)
    constraints = parse_constraints(project.state.constraints)
    for constraint in constraints:
        if not isinstance(constraint, RootPath) and round(constraint.time * fps) > boundaries[-1]:
            warnings.warn(f"{constraint} is ignored, because the timeline ends before it", MogicWarning, stacklevel=1)

    kept_count, previous_clip = _find_longest_prefix(project, fps)
    motion = None
    ratios = [0.0]
    if previous_clip is not None:
        motion = project.load_motion(previous_clip).select_frames(0, boundaries[kept_count])
        ratios += previous_clip.path_ratios[:kept_count]
    ratios += np.interp(
        boundaries[kept_count + 1 :], [boundaries[kept_count], boundaries[-1]], [ratios[-1], 1]
    ).tolist()

    for index in range(kept_count, len(blocks)):
        report_progress((index - kept_count) / (len(blocks) - kept_count))
        block = blocks[index]
        frames = range(boundaries[index], boundaries[index + 1])
        selected = select_constraints(constraints, frames, boundaries[-1], fps, (ratios[index], ratios[index + 1]))
        with wrap_errors(f"block {index + 1} ({block.prompt!r:.40})"):
            if motion is None:
                motion = model.generate(block.prompt, seconds=len(frames) / fps, seed=block.seed, constraints=selected)
            else:
                motion = _append_block(model, replace(motion, text=prompts[index - 1]), block, len(frames), selected)
    assert motion is not None
    text = ", then ".join(prompts)
    clip = Clip(
        action="timeline", prompt=text, blocks=blocks, path_ratios=ratios[1:], constraints=project.state.constraints
    )
    return GeneratedTimeline(replace(motion, text=text), clip, kept_count)


def select_constraints(
    constraints: Sequence[Constraint], frames: range, frame_count: int, fps: float, path_ratios: tuple[float, float]
) -> list[Constraint]:
    """Return the parts of `constraints` that lie in `frames`.

    Args:
        constraints: in the time of the whole clip.
        frames: a span of the clip.
        frame_count: the length of the clip. A time at its end belongs to the last frame.
        fps: the frame rate of the clip.
        path_ratios: the ratios of an untimed path's length at `frames.start` and `frames.stop`.
    """

    def get_frame(seconds: float) -> int:
        frame = round(seconds * fps)
        return frame - (frame == frame_count)

    selected: list[Constraint] = []
    for constraint in constraints:
        if isinstance(constraint, RootPath):
            selected += _crop_path(constraint, frames, fps, path_ratios)
        elif isinstance(constraint, JointTarget) and constraint.end_time is not None:
            first = max(get_frame(constraint.time), frames[0])
            last = min(get_frame(constraint.end_time), frames[-1])
            if first <= last:
                selected.append(replace(constraint, time=first / fps, end_time=last / fps))
        elif (frame := get_frame(constraint.time)) in frames:
            selected.append(replace(constraint, time=frame / fps))
    return selected


def _is_untimed_path(constraint: Constraint) -> bool:
    return isinstance(constraint, RootPath) and constraint.times is None and constraint.speed is None


def _crop_path(path: RootPath, frames: range, fps: float, ratios: tuple[float, float]) -> list[RootPath]:
    """Return the part of `path` in `frames` with explicit times, or no path if that part is empty."""
    if not _is_untimed_path(path):
        times = path.compute_times(0, 0)
    elif ratios[0] < ratios[1]:
        progress = (path.arc_lengths / path.length - ratios[0]) / (ratios[1] - ratios[0])
        times = (frames.start + progress * len(frames)) / fps
    else:
        return []
    start = max(times[0], frames[0] / fps)
    end = min(times[-1], frames[-1] / fps)
    if start >= end:
        return []
    cropped_times = np.unique(times.clip(start, end))
    points = np.column_stack([np.interp(cropped_times, times, axis) for axis in np.transpose(path.points)])
    return [RootPath(points.tolist(), cropped_times.tolist())]


def _compute_boundaries(blocks: Sequence[Block], fps: float) -> list[int]:
    """Return the first frame of each block, and then the frame count."""
    return np.rint(np.cumsum([0, *(block.seconds for block in blocks)]) * fps).astype(int).tolist()


def _list_block_inputs(blocks: Sequence[Block], items: list[dict[str, Any]], fps: float) -> list[object]:
    """Return, for each block, a value that is equal between two timelines if the block's inputs are."""
    boundaries = _compute_boundaries(blocks, fps)
    constraints = parse_constraints(items)
    inputs: list[object] = []
    for block, (start, stop) in zip(blocks, pairwise(boundaries), strict=True):
        active_items = [
            item
            for item, constraint in zip(items, constraints, strict=True)
            if _is_untimed_path(constraint)
            or select_constraints([constraint], range(start, stop), boundaries[-1], fps, (0, 1))
        ]
        inputs.append((block.prompt, block.seed, stop, active_items))
    return inputs


def _find_longest_prefix(project: Project, fps: float) -> tuple[int, Clip | None]:
    """Return the most leading blocks that a timeline clip shares with the project, and the newest such clip."""
    current_inputs = _list_block_inputs(project.state.blocks, project.state.constraints, fps)
    best: tuple[int, Clip | None] = (0, None)
    for clip in map(project.get_clip, reversed(project.state.library)):
        if clip.blocks and clip.fps == fps:
            pairs = zip(current_inputs, _list_block_inputs(clip.blocks, clip.constraints, fps), strict=False)
            if (count := len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))) > best[0]:
                best = (count, clip)
    return best


def _append_block(
    model: MoGIC, motion: Motion, block: Block, frame_count: int, constraints: list[Constraint]
) -> Motion:
    """Extend `motion`, whose text is the previous block's prompt, by `frame_count` frames. Its frames are copied."""
    if model.config.transformer.controls or constraints:
        padded, _ = append_gap(motion, frame_count / motion.fps)
        span = (motion.seconds, padded.seconds)
        extended = model.inbetween(padded, [span], block.prompt, seed=block.seed, constraints=constraints)
        return Motion.concatenate([motion, extended.select_frames(len(motion), len(extended))])

    rng = np.random.default_rng(block.seed)

    def inpaint_frames(context: Motion, generation_mask: np.ndarray, text: str | None) -> Motion:
        inpainting = model.prepare_inpainting(context, generation_mask, floor=0)
        request = GenerationRequest(text, inpainting=inpainting)
        (features,) = model.generate_features([request], int(rng.integers(2**31)))
        return inpainting.merge_generated_frames(features, text, clean=True)

    return append_steps(motion, [(block.prompt, frame_count)], inpaint_frames)
