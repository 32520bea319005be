"""Methods that complete a partial clip, and the metrics of their gaps and seams."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mogic.animation import Motion
from mogic.animation.spans import spans_to_mask
from mogic.evaluation.base import EvaluationItem, Sample
from mogic.evaluation.methods import MethodPair, RequestBuilder, make_method_pair, sort_by_length
from mogic.evaluation.protocol import EvaluatedMethod
from mogic.inference import MoGIC, SamplingOptions
from mogic.inference.inpainting import InpaintingInput

type _InpaintingOutput = tuple[InpaintingInput, np.ndarray]


def make_inpainting_pair(
    model: MoGIC, gap: str, build_request: RequestBuilder, sampling: SamplingOptions
) -> MethodPair:
    """Return methods that regenerate a part of each real crop.

    Args:
        model: the model to evaluate.
        gap: "prefix", "suffix", "infix" or "circumfix".
        build_request: gives an item's other conditions.
        sampling: overrides of the model's sampling settings.
    """

    def generate_outputs(items: Sequence[EvaluationItem], seed: int) -> Iterable[_InpaintingOutput]:
        inputs = [model.prepare_inpainting(item.real.motion, spans_to_mask(gap, item.real.motion)) for item in items]
        requests = [
            replace(build_request(item), inpainting=inpainting) for item, inpainting in zip(items, inputs, strict=True)
        ]
        return zip(inputs, model.generate_features(requests, seed, **sampling), strict=True)

    def merge_output(output: _InpaintingOutput, clean: bool) -> Sample:
        inpainting, features = output
        return Sample(inpainting.merge_generated_frames(features, clean=clean))

    pair = make_method_pair(generate_outputs, merge_output)
    return MethodPair(*(replace(method, compute_paired_metrics=partial(_compute_gap_metrics, gap)) for method in pair))


def make_intention_method(model: MoGIC, sampling: SamplingOptions) -> EvaluatedMethod:
    """Return a method that continues each first half towards the intention that `model` predicts, with `sampling`."""

    def generate_samples(items: Sequence[EvaluationItem], seed: int) -> list[Sample]:
        prefixes = [crop_first_half(item.real.motion) for item in items]
        return [Sample(result.motion) for result in model.predict_intention(prefixes, seed=seed, **sampling)]

    return EvaluatedMethod(sort_by_length(generate_samples))


def crop_first_half(motion: Motion) -> Motion:
    """Return the joint positions of the first half of `motion`, with at least 2 frames."""
    return Motion(motion.joints[: max(2, len(motion) // 2)], motion.fps)


def make_inpainting_baseline(gap: str, interpolate: bool) -> EvaluatedMethod:
    """Return a method that fills `gap` with the previous context pose, or linearly if `interpolate` is True.

    A gap at the start of a clip holds the first context pose.
    """

    def fill_gap(motion: Motion) -> Sample:
        context_frames = np.flatnonzero(~spans_to_mask(gap, motion))
        frames = np.arange(len(motion))
        before = context_frames[(np.searchsorted(context_frames, frames, "right") - 1).clip(min=0)]
        after = context_frames[np.searchsorted(context_frames, frames).clip(max=len(context_frames) - 1)]
        weights = (interpolate * (frames - before) / (after - before).clip(min=1) * (after > before))[:, None, None]
        return Sample(Motion((1 - weights) * motion.joints[before] + weights * motion.joints[after], motion.fps))

    return EvaluatedMethod(
        lambda items, _: [fill_gap(item.real.motion) for item in items],
        compute_paired_metrics=partial(_compute_gap_metrics, gap),
    )


def _compute_gap_metrics(gap: str, samples: list[Sample], real_samples: list[Sample]) -> dict[str, float]:
    """Return the maximum context error, the mean world-space error in `gap`, and the seam acceleration ratio."""
    max_context_error = 0.0
    gap_errors = []
    accelerations = np.zeros(2)
    for sample, real in zip(samples, real_samples, strict=True):
        generation_mask = spans_to_mask(gap, real.motion)
        joints = np.stack([sample.motion.joints, real.motion.joints])
        distances = np.linalg.norm(joints[0] - joints[1], axis=-1)
        max_context_error = max(max_context_error, float(distances[~generation_mask].max()))
        gap_errors.append(distances[generation_mask].mean())
        seam_mask = generation_mask[:-2] != generation_mask[2:]  # The last context frame and the first generated one.
        accelerations += np.linalg.norm(np.diff(joints, 2, axis=1)[:, seam_mask], axis=-1).mean(axis=(1, 2))
    return {
        "kept_moved_mm": 1000 * max_context_error,
        "gap_error_mm": 1000 * float(np.mean(gap_errors)),
        "seam_acceleration": float(accelerations[0] / max(accelerations[1], 1e-12)),
    }
