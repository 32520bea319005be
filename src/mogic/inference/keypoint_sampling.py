"""Generating a motion that follows a `PoseTrack`: one window at a time, each sampled and then fitted."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from mogic.animation.geometry import smooth_signal
from mogic.constraints.segments import wrap_angle
from mogic.inference.clips import SampleFunction, SeedSequence
from mogic.inference.generation import GenerationRequest
from mogic.inference.inpainting import TokenContext
from mogic.inference.keypoint_blending import align_sample, blend_samples, encode_fitted_poses
from mogic.inference.plans import overlay_controls
from mogic.inference.pose_regressor import regress_poses
from mogic.inference.reprojection import Camera, fit_rotations
from mogic.models.config import ModelConfig
from mogic.representations.controls import set_root_controls
from mogic.representations.keypoints import HIP_KEYPOINTS, LEG_KEYPOINTS
from mogic.representations.positions import pad_to_stride
from mogic.representations.root import ROOT, ROOT_VELOCITY, YAW_RATE, crossfade_features, decode_root
from mogic.representations.rotations import Poses, motion_to_features
from mogic.tracking.observations import Observations, sample_observations

_SAMPLE_COUNT = 4
_OVERLAP_SECONDS = 1.0
_LOOSE_ROOT_SECONDS = 0.25
_MIN_TRAVEL_SPEED = 0.5
_SEED_TAG = 3


class _HeadingAnchor(NamedTuple):
    """The `headings` in front of the camera of `shot`, in those `frames` of one window that have keypoints."""

    shot: int
    frames: np.ndarray
    headings: np.ndarray


def sample_with_keypoints(
    sample: SampleFunction, config: ModelConfig, requests: Sequence[GenerationRequest], seeds: Sequence[SeedSequence]
) -> list[np.ndarray]:
    """Return the features of `requests`. `sample` is the model's sampler, which does not read their `keypoints`."""
    plain_indices = [index for index, request in enumerate(requests) if request.keypoints is None]
    plain_features = iter(
        sample([requests[i] for i in plain_indices], [seeds[i] for i in plain_indices]) if plain_indices else []
    )
    return [
        _follow_keypoints(sample, config, request, seed) if request.keypoints else next(plain_features)
        for request, seed in zip(requests, seeds, strict=True)
    ]


def _sample_request_observations(request: GenerationRequest, config: ModelConfig) -> Observations:
    """Return observations for each row of `request`. A video spans the clip, and photos span its generated rows."""
    assert request.keypoints is not None
    track = request.keypoints.track
    if (context := request.inpainting) is None:
        assert request.seconds is not None
        frame_count = max(1, round(request.seconds * config.fps))
        times = np.arange(frame_count) / config.fps * track.seconds / request.seconds
        return sample_observations(track, times, config.fps)
    generation_mask = context.masked.repeat(config.autoencoder.stride)
    ratios = context.compute_row_ratios()
    if not track.is_continuous:
        # Kept rows get a time that is nearest to no photo.
        ratios = np.where(generation_mask, generation_mask.cumsum() / generation_mask.sum(), -1)
    observations = sample_observations(track, ratios * track.seconds, config.fps)
    return observations.mask_frames(generation_mask)


def _follow_keypoints(
    sample: SampleFunction, config: ModelConfig, request: GenerationRequest, seed: SeedSequence
) -> np.ndarray:
    """Return the features of `request`, crossfaded from overlapping windows."""
    assert request.keypoints is not None
    observations = _sample_request_observations(request, config)
    stride = config.autoencoder.stride
    frame_count = len(observations.shots)
    features = np.zeros((frame_count, config.representation.feature_count), np.float32)
    seeds = ([*seed, _SEED_TAG, index] for index in count())
    end = 0
    anchor: _HeadingAnchor | None = None
    for rows, shot in _list_windows(observations.shots, config):
        window = observations.select_frames(rows)
        window = window.mask_frames(window.shots == shot)
        overlap = max(0, end - rows.start)
        context = _slice_context(request.inpainting, rows, stride)
        if overlap and not window.confidences[:overlap, LEG_KEYPOINTS].any(1).all():
            # Without the legs, independent windows would disagree about the gait.
            context = _prepend_context(context, features[rows], overlap // stride, stride)
        controls = None if request.controls is None else request.controls[rows]
        window_request = GenerationRequest(request.text, None, len(window.shots) / config.fps, context, controls)
        output, headings = _fit_window(sample, window_request, window, seeds, request.keypoints.is_loose)
        features[rows] = crossfade_features(features[rows.start : end], output, overlap) if overlap else output
        if len(seen_frames := np.flatnonzero(window.confidences.any(1))):
            if anchor and anchor.shot == shot:
                frame = seen_frames[min(np.searchsorted(seen_frames, overlap), len(seen_frames) - 1)]
                _match_heading(features, anchor, rows.start, rows.start + frame, headings[frame])
            anchor = _HeadingAnchor(shot, rows.start + seen_frames, headings[seen_frames])
        end = rows.stop
        if request.keypoints.progress:
            request.keypoints.progress(end / frame_count)
    return features


def _match_heading(features: np.ndarray, anchor: _HeadingAnchor, start: int, frame: int, heading: float) -> None:
    """Adjust yaw rates in place, so that `frame` of the window from row `start` has `heading` in the anchor's camera.

    Windows are joined by their yaw rates, which loses the heading if the person is not seen where they overlap.
    """
    index = max(0, np.searchsorted(anchor.frames, start, side="right") - 1)
    if (first := anchor.frames[index]) < frame:
        turn = decode_root(features[first : frame + 1]).headings[-1]
        features[first:frame, YAW_RATE] -= wrap_angle(heading - anchor.headings[index] - turn) / (2 * (frame - first))


def _list_windows(shots: np.ndarray, config: ModelConfig) -> Iterator[tuple[slice, int]]:
    """Yield the rows of overlapping windows that start on tokens, each with the one shot that it follows."""
    stride = config.autoencoder.stride
    size = config.window_tokens
    overlap = min(round(_OVERLAP_SECONDS * config.fps / stride), size // 2)
    token_shots = shots[np.minimum(np.arange(0, len(shots), stride) + stride // 2, len(shots) - 1)]
    for first, last in pairwise([0, *(np.flatnonzero(np.diff(token_shots)) + 1).tolist(), len(token_shots)]):
        start = max(0, first - 1)
        stop = min(last + 1, len(token_shots))
        window_count = max(1, math.ceil((stop - start - overlap) / (size - overlap)))
        for begin, end in pairwise(np.linspace(start, stop - overlap, window_count + 1).round().astype(int).tolist()):
            yield slice(begin * stride, min((end + overlap) * stride, len(shots))), int(token_shots[first])


def _slice_context(context: TokenContext | None, rows: slice, stride: int) -> TokenContext | None:
    if context is None:
        return None
    window = TokenContext(context.features[rows], context.masked[rows.start // stride : rows.stop // stride])
    window.controls = None if context.controls is None else context.controls[rows]
    return window


def _prepend_context(context: TokenContext | None, features: np.ndarray, token_count: int, stride: int) -> TokenContext:
    """Return `context`, or an empty one for the rows of `features`, with their first `token_count` tokens known."""
    features = pad_to_stride(features, stride)
    context = context or TokenContext(features, np.ones(len(features) // stride, bool))
    is_known = np.arange(len(context.masked)) < token_count
    result = TokenContext(
        np.where(is_known.repeat(stride)[:, None], features, context.features), context.masked & ~is_known
    )
    result.controls = context.controls
    return result


def _fit_window(
    sample: SampleFunction,
    request: GenerationRequest,
    observations: Observations,
    seeds: Iterator[SeedSequence],
    is_loose: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features of one window, which is no longer than the model's, and its headings before the camera."""
    frame_count = len(observations.shots)

    def draw_samples(controls: np.ndarray, sample_count: int) -> list[np.ndarray]:
        controlled = replace(request, controls=overlay_controls(controls, request.controls))
        outputs = sample([controlled] * sample_count, [next(seeds) for _ in range(sample_count)])
        return [features[:frame_count] for features in outputs]

    if frame_count < 2 or not observations.confidences.any():
        return draw_samples(observations.create_controls(), 1)[0], np.zeros(frame_count)
    # A first fit calibrates the camera, the scale and the proportions, on which the control input depends.
    length_prior = observations.length_ratios
    regressed, camera = regress_poses(observations, regress_poses(observations, Camera())[1])
    _, camera, observations = fit_rotations(regressed.global_rotations, observations, camera, length_prior)
    regressed, camera = regress_poses(observations, camera)
    if is_loose and observations.is_continuous:
        observations, controls = _select_key_poses(observations, regressed, camera)
    else:
        controls = observations.create_controls(camera.roll)
    outputs = draw_samples(controls, _SAMPLE_COUNT if observations.is_continuous else 1)
    samples = [align_sample(features, observations, camera) for features in outputs]
    generated = blend_samples(regressed, samples, observations, camera)
    rotations, camera, observations = fit_rotations(generated.global_rotations, observations, camera, length_prior)
    return encode_fitted_poses(generated, rotations, observations, camera)


def _select_key_poses(observations: Observations, regressed: Poses, camera: Camera) -> tuple[Observations, np.ndarray]:
    """Return one frame per second of `observations`, and controls with those and the smoothed root of `regressed`.

    While the person travels the legs are omitted, since a sample's gait has its own phase.
    """
    fps = observations.fps
    is_seen = observations.confidences.any(1)
    seen_frames = np.flatnonzero(is_seen)
    key_frames = [
        frames[len(frames) // 2] for frames in np.split(seen_frames, np.flatnonzero(np.diff(seen_frames // fps)) + 1)
    ]
    root_features = smooth_signal(motion_to_features(regressed.to_motion(fps))[:, ROOT], _LOOSE_ROOT_SECONDS * fps)
    confidences = np.zeros_like(observations.confidences)
    confidences[key_frames] = observations.confidences[key_frames]
    is_travelling = np.linalg.norm(root_features[:, ROOT_VELOCITY], axis=1) * fps > _MIN_TRAVEL_SPEED
    confidences[np.ix_(is_travelling & confidences[:, HIP_KEYPOINTS].any(1), LEG_KEYPOINTS)] = 0
    unknown_velocities = np.full_like(observations.hip_velocities, np.nan)
    key_poses = replace(observations, confidences=confidences, hip_velocities=unknown_velocities, is_continuous=False)
    controls = key_poses.create_controls(camera.roll)
    set_root_controls(controls, root_features, is_seen, is_seen, fps)
    return key_poses, controls
