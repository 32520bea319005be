"""The report rows of each task: the paper's Tables 1 to 5 and A1, and Figure 2."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal, get_args

from mogic.animation.spans import NAMED_SPANS
from mogic.errors import MogicError
from mogic.evaluation.base import EvaluationItem, Sample
from mogic.evaluation.completion import (
    crop_first_half,
    make_inpainting_baseline,
    make_inpainting_pair,
    make_intention_method,
)
from mogic.evaluation.methods import MethodPair, make_generation_pair, make_request_builder
from mogic.evaluation.protocol import CaptionFunction, EvaluatedMethod
from mogic.evaluation.video_inputs import UNSEEN_STYLE, VideoEmbeddingCache
from mogic.inference import MoGIC, SamplingOptions
from mogic.inference.text_generation import DEFAULT_BEAMS, generate_intentions
from mogic.models.config import Task

type EvaluationTask = Task | Literal["control"]

TASKS: tuple[EvaluationTask, ...] = (*get_args(Task), "control")
_TASKS_BY_GAP = {"prefix": "video", "suffix": "intention"}
"""The in-betweening rows that the paper compares with another task."""


def resolve_tasks(names: Collection[str], model: MoGIC) -> list[EvaluationTask]:
    """Return the tasks in `names`, where "all" expands to the tasks of `model`.

    Raises:
        MogicError: a name is unknown, or `model` was not trained for that task.
    """
    if unknown := sorted(set(names) - {*TASKS, "all"}):
        raise MogicError(f"there is no task {unknown[0]!r}; use {', '.join(TASKS)} or all")
    supported = [*model.config.tasks, "control"] if model.config.transformer.controls else model.config.tasks
    tasks = [task for task in TASKS if task in names or ("all" in names and task in supported)]
    for task in tasks:
        if task == "control":
            model.require_controls()
        else:
            model.require_tasks(task)
    return tasks


def make_motion_rows(
    model: MoGIC, video: VideoEmbeddingCache, tasks: Collection[EvaluationTask], sampling: SamplingOptions
) -> dict[str, EvaluatedMethod]:
    """Return by row name the methods that score `model` on `tasks`, with the frames of `video` and `sampling`."""
    rows: dict[str, EvaluatedMethod] = {}

    def add_rows(name: str, pair: MethodPair) -> None:
        rows[f"{name}_raw"] = pair.raw  # First, so that the post-processed row reuses its generations.
        rows[name] = pair.postprocessed

    if "text" in tasks or "video" in tasks:
        add_rows("model", make_generation_pair(model, make_request_builder(text=True), sampling))
        rows["model"] = replace(rows["model"], has_multimodality=True)
    gaps = NAMED_SPANS if "inbetween" in tasks else [gap for gap, task in _TASKS_BY_GAP.items() if task in tasks]
    for gap in gaps:
        add_rows(gap, make_inpainting_pair(model, gap, make_request_builder(text=False), sampling))
        add_rows(f"{gap}+text", make_inpainting_pair(model, gap, make_request_builder(text=True), sampling))
        rows[f"{gap}_held"] = make_inpainting_baseline(gap, interpolate=False)
    if "inbetween" in tasks:
        rows["infix_interpolated"] = make_inpainting_baseline("infix", interpolate=True)
    if "intention" in tasks:
        rows["suffix+intention"] = make_intention_method(model, sampling)
    if "video" in tasks:
        video_only = make_request_builder(text=False, video=video)
        text_and_video = make_request_builder(text=True, video=video)
        add_rows("video", make_generation_pair(model, video_only, sampling))
        if not model.config.uses_keypoints:
            unseen_style = make_request_builder(False, VideoEmbeddingCache(model, video.dataset, UNSEEN_STYLE))
            add_rows("video_unseen_look", make_generation_pair(model, unseen_style, sampling))
        add_rows("text+video", make_generation_pair(model, text_and_video, sampling))
        add_rows("prefix+video", make_inpainting_pair(model, "prefix", video_only, sampling))
        add_rows("prefix+text+video", make_inpainting_pair(model, "prefix", text_and_video, sampling))
    return rows


def make_sweep_rows(
    model: MoGIC, sweep: Collection[tuple[int, int]], sampling: SamplingOptions
) -> dict[str, EvaluatedMethod]:
    """Return the timed raw rows of Table A1: `model` with `sampling` at each (rounds, steps) pair of `sweep`."""
    return {
        f"{rounds}x{steps}": _make_timed_method(model, {**sampling, "rounds": rounds, "steps": steps})
        for rounds, steps in sweep
    }


def _make_timed_method(model: MoGIC, sampling: SamplingOptions) -> EvaluatedMethod:
    model.resolve_sampling(**sampling)
    timings: dict[str, float] = {}

    def generate_samples(items: Sequence[EvaluationItem], seed: int) -> list[Sample]:
        method = make_generation_pair(model, make_request_builder(text=True), sampling).raw
        start_time = time.perf_counter()
        samples = method.generate_samples(items, seed)
        timings["seconds_per_32"] = (time.perf_counter() - start_time) * 32 / len(items)
        return samples

    return EvaluatedMethod(generate_samples, compute_paired_metrics=lambda *_: timings)


def make_caption_rows(
    model: MoGIC, video: VideoEmbeddingCache, tasks: Collection[EvaluationTask]
) -> dict[str, CaptionFunction]:
    """Return by row name the text outputs of `model` for `tasks`, with the frames of `video`, and a baseline."""
    rows: dict[str, CaptionFunction] = {}
    if "caption" in tasks:
        rows["caption"] = lambda items: model.caption([item.real.motion for item in items])
    if "intention" in tasks:
        rows["intention"] = lambda items: model.intent([crop_first_half(item.real.motion) for item in items])
        if "video" in tasks and model.config.intention and model.config.intention.from_frames:
            rows["intention_from_frames"] = lambda items: generate_intentions(
                model.backend, [None] * len(items), DEFAULT_BEAMS, [video.embed_first_half(item) for item in items]
            )
    counts = Counter(caption.lower() for clip in video.dataset.clips("train") for caption in clip.captions)
    if rows and counts:
        constant = max(counts, key=lambda caption: (len(caption.split()) > 3, counts[caption]))
        rows["constant_sentence"] = lambda items: [constant] * len(items)
    return rows
