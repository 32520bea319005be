"""Generating a batch of motions. Every task is a `GenerationRequest`, and they differ only in masks and conditions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mogic.animation.geometry import find_true_intervals
from mogic.inference.inpainting import SHORT_CONTEXT_TOKENS, TokenContext
from mogic.inference.plans import overlay_controls
from mogic.models.backend import Backend, Embeddings, SamplerInputs, build_valid_mask, compute_array, stack_padded
from mogic.models.config import ModelConfig, SamplingConfig
from mogic.models.sampler import draw_unmasking_schedule
from mogic.representations.positions import pad_to_stride

if TYPE_CHECKING:
    from mogic.tracking.track import PoseTrack, ProgressCallback


@dataclass(frozen=True)
class KeypointCondition:
    """A `track` to follow. With `is_loose`, a video gives only its path and one key pose per second."""

    track: PoseTrack
    is_loose: bool = False
    progress: ProgressCallback | None = None


@dataclass(frozen=True)
class GenerationRequest:
    """One motion to generate: the gaps of `inpainting`, or else a whole clip of `seconds` or of a predicted duration.

    `frames` (count, width) are embedded images, spread evenly over the whole clip. `controls`
    (frame count, CONTROL_COUNT) is the control input, with a row for each row of the resulting features; it is
    combined with the controls of `inpainting` and of constraints. With `short_context`, each gap is generated with
    only `SHORT_CONTEXT_TOKENS` of context on each side, so that `text` describes the gap. `keypoints` takes the
    place of `frames` for a model with `config.uses_keypoints`, and requires `seconds` or `inpainting`.
    """

    text: str | None = None
    frames: np.ndarray | None = None
    seconds: float | None = None
    inpainting: TokenContext | None = None
    controls: np.ndarray | None = None
    short_context: bool = False
    keypoints: KeypointCondition | None = None


def sample_features(
    backend: Backend,
    requests: Sequence[GenerationRequest],
    text: Embeddings,
    rngs: list[np.random.Generator],
    sampling: SamplingConfig,
) -> list[np.ndarray]:
    """Sample and decode a batch. A clip longer than the model's window is generated in overlapping windows."""
    config = backend.config
    stride = config.autoencoder.stride
    if all(request.text is None and request.frames is None for request in requests):
        sampling = sampling.model_copy(update={"guidance": 1})
    rows = _resolve_frame_counts(backend, requests, text)
    masks = [
        request.inpainting.masked.copy() if request.inpainting else np.ones(math.ceil(count / stride), bool)
        for request, count in zip(requests, rows, strict=True)
    ]
    latents = [
        _encode_context(backend, request.inpainting, len(mask)) for request, mask in zip(requests, masks, strict=True)
    ]
    while windows := {
        i: _select_window(requests[i], mask, config.window_tokens) for i, mask in enumerate(masks) if mask.any()
    }:
        active = list(windows)
        schedule = draw_unmasking_schedule(
            [masks[i][windows[i]] for i in active], [rngs[i] for i in active], config.autoencoder.latent, sampling
        )
        intervals = [(windows[i].start / len(masks[i]), windows[i].stop / len(masks[i])) for i in active]
        active_requests = [requests[i] for i in active]
        inputs = SamplerInputs(
            text.vectors[active],
            text.lengths[active],
            *_select_video_frames(config, active_requests, intervals),
            _collate_controls(config, active_requests, list(windows.values())),
        )
        known = stack_padded([latents[i][windows[i]] for i in active])
        sampled = backend.sample_latents(inputs, known, schedule, sampling)
        for (i, window), generated in zip(windows.items(), sampled, strict=True):
            latents[i][window] = generated[: window.stop - window.start]
            masks[i][window] = False
    features = compute_array(backend, "decode", stack_padded(latents), build_valid_mask(latents))
    return [item[:count] for item, count in zip(features, rows, strict=True)]


def predict_request_durations(backend: Backend, requests: Sequence[GenerationRequest], text: Embeddings) -> list[float]:
    """Return predicted durations times `length_margin`, rounded to 0.5 s and clamped to the window."""
    config = backend.config
    frames = _select_video_frames(config, requests, [(0, 1)] * len(requests))
    seconds = compute_array(backend, "duration", *text, *frames)
    return [min(round(2 * config.length_margin * duration) / 2, config.window_seconds) for duration in seconds.tolist()]


def _resolve_frame_counts(backend: Backend, requests: Sequence[GenerationRequest], text: Embeddings) -> list[int]:
    """Return each request's frame count: as requested, or else predicted."""
    config = backend.config
    durations = [0.0] * len(requests)
    if any(request.seconds is None and request.inpainting is None for request in requests):
        durations = predict_request_durations(backend, requests, text)
    return [
        len(request.inpainting.features)
        if request.inpainting
        else max(1, round((request.seconds or duration) * config.fps))
        for request, duration in zip(requests, durations, strict=True)
    ]


def _encode_context(backend: Backend, inpainting: TokenContext | None, tokens: int) -> np.ndarray:
    """Latents (tokens, latent) of the kept frames, encoded without the gaps."""
    if inpainting is None:
        return np.zeros((tokens, backend.config.autoencoder.latent), np.float32)
    features = np.asarray(inpainting.features, np.float32)
    return compute_array(backend, "encode", features[None], ~inpainting.masked[None])[0].copy()


def _select_window(request: GenerationRequest, masked: np.ndarray, size: int) -> slice:
    """Return the next token window of `request`, whose tokens in `masked` remain to be generated."""
    if not (request.short_context and request.inpainting):
        return _find_next_window(masked, size)
    first = masked.argmax()
    gaps = find_true_intervals(request.inpainting.masked)
    index = next(index for index, (_, end) in enumerate(gaps) if first < end)
    start = max(0, gaps[index][0] - SHORT_CONTEXT_TOKENS)
    next_gap_start = gaps[index + 1][0] if index + 1 < len(gaps) else len(masked)
    window = _find_next_window(masked[start : min(gaps[index][1] + SHORT_CONTEXT_TOKENS, next_gap_start)], size)
    return slice(start + window.start, start + window.stop)


def _find_next_window(masked: np.ndarray, size: int) -> slice:
    """Return the next token window: the first gap with context on both sides, or the start of a longer gap."""
    first = int(masked.argmax())
    ahead = masked[first : first + size]
    gap = size if ahead.all() else int(ahead.argmin())
    start = max(0, min(first - max(1, size // 4, (size - gap) // 2), len(masked) - size))
    return slice(start, min(start + size, len(masked)))


def _select_video_frames(
    config: ModelConfig, requests: Sequence[GenerationRequest], intervals: Sequence[tuple[float, float]]
) -> Embeddings:
    """For each request, select the video frames of one window, within an interval given as ratios of its clip."""
    max_count = math.ceil(config.window_seconds)
    chosen = []
    for request, (start, end) in zip(requests, intervals, strict=True):
        frames = request.frames
        if frames is not None:
            frames = frames[math.floor(start * len(frames)) : math.ceil(end * len(frames))]
            frames = frames[np.linspace(0, len(frames) - 1, min(max_count, len(frames))).round().astype(int)]
        chosen.append(frames)
    return Embeddings.stack(chosen, config.frame_width)


def _collate_controls(
    config: ModelConfig, requests: Sequence[GenerationRequest], windows: Sequence[slice]
) -> np.ndarray:
    """Return the `controls` of `SamplerInputs` for one window of each request. They are 0 where there are none."""
    stride = config.autoencoder.stride
    blocks: list[np.ndarray | None] = []
    for request, window in zip(requests, windows, strict=True):
        if config.transformer.controls:
            rows = slice(window.start * stride, window.stop * stride)
            sources = request.inpainting.controls if request.inpainting else None, request.controls
            base, overlay = (None if source is None else pad_to_stride(source[rows], stride) for source in sources)
            blocks.append(overlay_controls(base, overlay))
        else:
            has_goals = config.transformer.goals and request.inpainting
            blocks.append(request.inpainting.goals[window] if has_goals and request.inpainting else None)
    width = config.control_width
    controls = np.zeros((len(requests), max(window.stop - window.start for window in windows), width), np.float32)
    for row, block in zip(controls, blocks, strict=True):
        if block is not None:
            row[: block.size // width] = block.reshape(-1, width)
    return controls
