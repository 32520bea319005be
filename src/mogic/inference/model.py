"""The `MoGIC` class."""

import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Unpack, cast, overload

import numpy as np
from pydantic import ValidationError

from mogic.animation import Motion
from mogic.animation.postprocess import postprocess_motion
from mogic.animation.spans import Spans, spans_to_mask
from mogic.constraints import ConstraintSet, apply_implied_path, apply_prompt, estimate_duration, needs_draft
from mogic.errors import MogicError, MogicWarning, UnfamiliarPromptWarning, wrap_errors
from mogic.files import StrPath, is_nonempty_path, write_atomically
from mogic.inference import text_generation
from mogic.inference.attention import Attention, compute_word_attention
from mogic.inference.clips import ClipGenerator, GeneratedClip, SeedSequence, TimelineStep, plan_clip
from mogic.inference.generation import GenerationRequest, predict_request_durations, sample_features
from mogic.inference.inpainting import InpaintingInput, PositionInpaintingInput, Timebase, append_gap, validate_motion
from mogic.inference.options import (
    ConditionedSamplingOptions,
    ConstrainedSamplingOptions,
    GenerationOptions,
    IntentionOptions,
    SamplingOptions,
    VisualOptions,
    VisualSamplingOptions,
    has_visual_input,
    split_options,
    split_visual_options,
)
from mogic.inference.rotation_inpainting import RotationInpaintingInput, attach_rig
from mogic.inference.sequencing import InpaintFunction, append_steps, make_loop
from mogic.inference.text_generation import DEFAULT_BEAMS
from mogic.models.backend import Backend, BackendName, Device, Embeddings, FrameEncoder
from mogic.models.config import ModelConfig, SamplingConfig, Task
from mogic.models.loading import load_backend, wrap_network
from mogic.models.prompt_index import PromptIndex, read_prompt_index
from mogic.models.storage import find_model
from mogic.models.tokenization import PromptEncoder
from mogic.representations.positions import features_to_motion
from mogic.validation import (
    Seconds,
    resolve_seed,
    validate_duration,
    validate_durations,
    validate_loop_duration,
    validate_prompts,
    validate_timeline,
)

if TYPE_CHECKING:
    from mogic.models.network import Network

_BATCH_SIZE = 32
_MIN_PHOTO_SECONDS = 2.0
_MIN_IMPLIED_PATH_SECONDS = 1.0
_TASK_NAMES = {
    "text": "text to motion",
    "video": "video or images to motion",
    "inbetween": "in-betweening",
    "intention": "intention prediction",
    "caption": "captioning",
}
_LOAD_LOCK = threading.RLock()
"""Serializes loading across all instances, since transformers patches global torch state while it loads weights."""


class Intention(NamedTuple):
    """The predicted goal of a motion as text, and the motion continued towards that goal."""

    text: str
    motion: Motion


class MoGIC:
    """A trained model. Load one with `MoGIC.from_pretrained`. An instance may be shared between threads.

    Every method raises `MogicError` for invalid input, and for a task that is not in `config.tasks`.
    """

    def __init__(self, network: Network | Backend) -> None:
        self.backend: Backend = network if isinstance(network, Backend) else wrap_network(network)
        self.prompt_index: PromptIndex | None = None
        """Detects unfamiliar prompts, each of which gets an `UnfamiliarPromptWarning`. None turns that off."""
        self._text_encoder: PromptEncoder | None = None
        self._image_encoder: FrameEncoder | None = None

    @classmethod
    def from_pretrained(
        cls,
        source: StrPath | None = None,
        *,
        device: Device | None = None,
        compile: bool = False,
        backend: BackendName | None = None,
    ) -> MoGIC:
        """Load a model.

        Args:
            source: a model directory or a Hugging Face id. None is the bundled model.
            device: "cpu", "cuda", "cuda:N" or "mps". None is a CUDA GPU if torch finds one, else the CPU.
            compile: whether to compile the sampler on a GPU. It is faster after a first call of many seconds.
            backend: "onnx" or "torch". None is ONNX Runtime on a CPU, if it is installed and the model has graphs.

        Raises:
            MogicError: if the model is missing or invalid, or `device` or `backend` is unavailable.
        """
        model_directory = find_model(source)
        with _LOAD_LOCK:
            model = cls(load_backend(model_directory, device, backend, compile))
        model.prompt_index = read_prompt_index(model_directory, model.config.text_width)
        return model

    def save_pretrained(self, output_directory: StrPath) -> None:
        """Write the model atomically to `output_directory`.

        Raises:
            MogicError: if `output_directory` is not empty or cannot be written.
        """
        path = Path(output_directory)
        if is_nonempty_path(path):
            raise MogicError(f"{path} already exists; choose a new directory")
        with wrap_errors(f"cannot write {path}", OSError), write_atomically(path) as temporary_path:
            self.backend.save_model(temporary_path)
            if self.prompt_index:
                self.prompt_index.write(temporary_path)

    @property
    def config(self) -> ModelConfig:
        """The contents of the model's `config.json`."""
        return self.backend.config

    @property
    def device(self) -> Device:
        """The device that holds the weights: a `torch.device`, or "cpu" with the ONNX backend."""
        return self.backend.device

    @property
    def network(self) -> Network:
        """The torch network. With the ONNX backend it is a copy that inference does not use, and requires torch."""
        return self.backend.network

    @property
    def text_encoder(self) -> PromptEncoder:
        """The frozen text encoder, loaded once on first use."""
        if self._text_encoder is None:
            with _LOAD_LOCK:
                if self._text_encoder is None:
                    self._text_encoder = self.backend.load_text_encoder()
        return self._text_encoder

    @text_encoder.setter
    def text_encoder(self, encoder: PromptEncoder) -> None:
        self._text_encoder = encoder

    @property
    def image_encoder(self) -> FrameEncoder:
        """The frozen image encoder, loaded once on first use."""
        self.require_tasks("video")
        if self.config.vision is None:
            raise MogicError("this model has no image encoder (config.vision is None); video is read as 2D keypoints")
        if self._image_encoder is None:
            with _LOAD_LOCK:
                if self._image_encoder is None:
                    self._image_encoder = self.backend.load_image_encoder()
        return self._image_encoder

    @overload
    def generate(  # type: ignore[overload-overlap]  # A str is also a Sequence[str].
        self, prompt: str | None = None, **options: Unpack[GenerationOptions]
    ) -> Motion: ...
    @overload
    def generate(self, prompt: Sequence[str | None], **options: Unpack[GenerationOptions]) -> list[Motion]: ...
    def generate(
        self, prompt: str | Sequence[str | None] | None = None, **options: Unpack[GenerationOptions]
    ) -> Motion | list[Motion]:
        """Generate a motion from a prompt, visual input or both, or a list of motions from a list of prompts.

        Args:
            prompt: a description or a list of them. None requires visual input or constraints.
            options: the keywords of `stream`.
        """
        if prompt is None or isinstance(prompt, str):
            return next(self.stream([prompt], **options))
        return list(self.stream(prompt, **options))

    def stream(
        self,
        prompts: Sequence[str | None],
        *,
        seconds: Seconds = None,
        seed: int | None = None,
        loop: bool = False,
        clean: bool = True,
        **options: Unpack[ConditionedSamplingOptions],
    ) -> Iterator[Motion]:
        """Yield one motion per prompt, as each batch is generated. All input is validated before this returns.

        Args:
            prompts: the descriptions. An item may be None if `video`, `images` or a constraint is given.
            seconds: the duration, or a list with one per prompt. None is the video's duration, the one that the
                constraints imply, or a predicted one.
            seed: item i draws its noise from (seed, i), so a repeated prompt gives variations. None draws a seed.
            loop: whether to make each motion cyclic.
            clean: whether to plant the feet and meet the constraints exactly. False gives the raw model output.
            options: `video` or `images`, which condition every prompt (see `VisualOptions`); `speed`,
                `direction_degrees`, `turn_degrees` and `constraints`, which apply to every prompt and take precedence
                over quantities in it (see `ConstraintOptions`); and overrides of the sampling settings.
        """
        visual_input, other_options = split_visual_options(options)
        constraint_set, sampling = self._split_options(other_options)
        prompts = validate_prompts(prompts, optional=has_visual_input(visual_input) or bool(constraint_set))
        durations = validate_durations(seconds, len(prompts))
        seed = resolve_seed(seed)
        self.resolve_sampling(**sampling)
        self._validate_requests([GenerationRequest(prompt) for prompt in prompts])
        visual_request = self._encode_visual_input(visual_input, len(prompts))
        requests = [
            replace(visual_request, text=prompt, seconds=duration or visual_request.seconds)
            for prompt, duration in zip(prompts, durations, strict=True)
        ]
        if loop:
            validate_loop_duration(min((request.seconds for request in requests if request.seconds), default=math.inf))
        if self._has_rotations:
            is_text_only = not has_visual_input(visual_input)
            resolve_constraints = cache(partial(self._apply_prompt, constraint_set))
            # A video determines the travel, so quantities in the prompts are not added.
            constraint_sets = [
                resolve_constraints(None if _follows_video(one) else one.text, one.seconds, loop, is_text_only)
                for one in requests
            ]
            clips = self.generate_clips(requests, constraint_sets, seed, loop=loop, **sampling)
            return (clip.to_motion(clean) for clip in clips)
        motions = (
            features_to_motion(features, self.config.fps, prompt)
            for features, prompt in zip(self.generate_features(requests, seed, **sampling), prompts, strict=True)
        )
        if loop:
            motions = (
                make_loop(motion, motion.text, self._create_inpaint_function([seed, index], sampling))
                for index, motion in enumerate(motions)
            )
        return map(postprocess_motion, motions) if clean else motions

    def timeline(
        self,
        timeline_steps: Sequence[tuple[str, float | None]],
        /,
        *,
        seed: int | None = None,
        loop: bool = False,
        clean: bool = True,
        **options: Unpack[ConstrainedSamplingOptions],
    ) -> Motion:
        """Generate one continuous motion from a sequence of prompts.

        Args:
            timeline_steps: (prompt, seconds) pairs. Where seconds is None, the duration is predicted.
            seed, loop, clean, options: as in `stream`. `speed` and `direction_degrees` apply to every step.
                `turn_degrees` and `constraints` apply to the whole clip, and replace the quantities in the prompts.
        """
        constraint_set, sampling = self._split_options(options)
        prompts, requested_durations = validate_timeline(timeline_steps)
        seed = resolve_seed(seed)
        sampling_config = self.resolve_sampling(**sampling)
        self._validate_requests([GenerationRequest(prompt) for prompt in prompts])
        if len(prompts) > 1 or loop:
            self.require_tasks("inbetween")
        if constraint_set.constraints or constraint_set.turn_degrees is not None:
            step_sets = [ConstraintSet()] * len(prompts)
        else:
            step_sets = [
                self._apply_prompt(constraint_set, prompt, duration, False, not loop)
                for prompt, duration in zip(prompts, requested_durations, strict=True)
            ]
            constraint_set = ConstraintSet()
        durations = [
            duration or estimate_duration(step_set) or self._predict_duration(GenerationRequest(prompt))
            for duration, prompt, step_set in zip(requested_durations, prompts, step_sets, strict=True)
        ]
        validate_timeline(list(zip(prompts, durations, strict=True)))
        fps = self.config.fps
        frame_counts = np.diff(np.rint(np.cumsum([0, *durations]) * fps)).astype(int).tolist()
        text = ", then ".join(prompts)
        if self._has_rotations:
            steps = list(map(TimelineStep, prompts, frame_counts, step_sets, strict=True))
            clip = self._create_clip_generator(sampling_config).generate_timeline(steps, constraint_set, seed, loop)
            return replace(clip, text=text).to_motion(clean)
        motion = self.generate(prompts[0], seconds=frame_counts[0] / fps, seed=seed, clean=False, **sampling)
        inpaint = self._create_inpaint_function([seed], sampling)
        motion = append_steps(motion, list(zip(prompts[1:], frame_counts[1:], strict=True)), inpaint)
        if loop:
            motion = make_loop(motion, None, inpaint)
        motion = replace(motion, text=text)
        return postprocess_motion(motion) if clean else motion

    def loop(
        self,
        motion: Motion,
        text: str | None = None,
        *,
        seed: int | None = None,
        clean: bool = True,
        **sampling: Unpack[SamplingOptions],
    ) -> Motion:
        """Return a cyclic motion of the same duration and rig. The end is regenerated, and the root path is warped.

        Args:
            motion: a motion of at least 0.5 s.
            text: an optional description of the whole clip.
            seed, clean, sampling: as in `stream`.
        """
        validate_prompts([text], optional=True)
        validate_loop_duration(validate_motion(motion).seconds)
        inpaint = self._create_inpaint_function([resolve_seed(seed)], sampling, clean=clean, floor_height=None)
        return make_loop(attach_rig(motion) if self._has_rotations else motion, text, inpaint)

    def inbetween(
        self,
        motion: Motion,
        regenerate: Spans = "infix",
        text: str | None = None,
        *,
        seed: int | None = None,
        clean: bool = True,
        **options: Unpack[ConditionedSamplingOptions],
    ) -> Motion:
        """Regenerate spans of a motion. The result has the input's rig and frame rate, and other frames are copied.

        Args:
            motion: the motion to edit.
            regenerate: (start, end) spans in seconds, or "prefix", "suffix", "infix" or "circumfix".
            text: an optional description of each span; for a model without controls, of the whole clip.
            seed, clean, options: as in `stream`. A video spans the whole clip. Constraints are in the motion's
                coordinates and within the spans. `speed`, `direction_degrees` and `turn_degrees` apply to each span.
        """
        visual_input, other_options = split_visual_options(options)
        constraint_set, sampling = self._split_options(other_options)
        validate_prompts([text], optional=True)
        seed = resolve_seed(seed)
        inpainting = self.prepare_inpainting(motion, spans_to_mask(regenerate, validate_motion(motion)))
        conditions = replace(self._encode_visual_input(visual_input), text=text)
        return self._edit_spans(inpainting, conditions, constraint_set, seed, clean, sampling)

    def transition(
        self,
        first: Motion,
        second: Motion,
        seconds: float = 1,
        text: str | None = None,
        *,
        seed: int | None = None,
        clean: bool = True,
        **options: Unpack[ConditionedSamplingOptions],
    ) -> Motion:
        """Join two clips or poses with a generated transition.

        Args:
            first: the opening clip. The result has its rig and frame rate.
            second: the closing clip, which is retargeted and moved to the end of the transition.
            seconds: the duration of the transition.
            text: an optional description of the transition; for a model without controls, of the whole result.
            seed, clean, options: as in `inbetween`. Times count from the start of `first`.
        """
        visual_input, other_options = split_visual_options(options)
        constraint_set, sampling = self._split_options(other_options)
        validate_prompts([text], optional=True)
        seed = resolve_seed(seed)
        first, second = (validate_motion(motion, allow_pose=True) for motion in (first, second))
        if self._has_rotations and second.has_rotations:
            first = attach_rig(first)
        joined = append_gap(first, validate_duration(seconds), second)
        inpainting = self.prepare_inpainting(*joined, loose=True)
        conditions = replace(self._encode_visual_input(visual_input), text=text)
        return self._edit_spans(inpainting, conditions, constraint_set, seed, clean, sampling)

    @overload
    def caption(self, motion: Motion, *, beams: int = DEFAULT_BEAMS) -> str: ...
    @overload
    def caption(self, motion: Sequence[Motion], *, beams: int = DEFAULT_BEAMS) -> list[str]: ...
    def caption(self, motion: Motion | Sequence[Motion], *, beams: int = DEFAULT_BEAMS) -> str | list[str]:
        """Describe a motion in a sentence.

        Args:
            motion: a motion, or a list for a list of captions.
            beams: the beam search width; 1 is greedy decoding.
        """
        self.require_tasks("caption")
        captions = text_generation.generate_captions(self.backend, self._extract_features(motion), beams)
        return captions[0] if isinstance(motion, Motion) else captions

    @overload
    def intent(
        self, motion: Motion | None = None, *, beams: int = DEFAULT_BEAMS, **visual_input: Unpack[VisualOptions]
    ) -> str: ...
    @overload
    def intent(
        self, motion: Sequence[Motion], *, beams: int = DEFAULT_BEAMS, **visual_input: Unpack[VisualOptions]
    ) -> list[str]: ...
    def intent(
        self,
        motion: Motion | Sequence[Motion] | None = None,
        *,
        beams: int = DEFAULT_BEAMS,
        **visual_input: Unpack[VisualOptions],
    ) -> str | list[str]:
        """Predict the goal of an action from its first half, as text.

        Args:
            motion: the first half of an action, or a list for a list of results. None requires `video` or `images`.
            beams: the beam search width; 1 is greedy decoding.
            visual_input: `video` or `images` of that first half, as in `stream`. A model with keypoints reads the
                motion that it recovers from them, unless `motion` is given. Any other model requires
                `config.intention.from_frames`.
        """
        self.require_tasks("intention")
        if unknown_names := sorted(visual_input.keys() - VisualOptions.__optional_keys__):
            raise MogicError(f"unknown keyword {unknown_names[0]!r}")
        if has_visual_input(visual_input) and self.config.uses_keypoints:
            if motion is None:
                motion = self.generate(seed=0, **visual_input)
            else:
                message = "the intention is predicted from the motion; this model uses video or images only without one"
                warnings.warn(message, MogicWarning, stacklevel=2)
            visual_input = {}
        elif has_visual_input(visual_input) and not (self.config.intention and self.config.intention.from_frames):
            raise MogicError("this model was not trained for intention prediction from video or images")
        features: Sequence[np.ndarray | None] = [None] if motion is None else self._extract_features(motion)
        frames = [self._encode_visual_input(visual_input).frames] * len(features)
        goals = text_generation.generate_intentions(self.backend, features, beams, frames)
        return goals if isinstance(motion, list | tuple) else goals[0]

    @overload
    def predict_intention(self, motion: Motion, **options: Unpack[IntentionOptions]) -> Intention: ...
    @overload
    def predict_intention(self, motion: Sequence[Motion], **options: Unpack[IntentionOptions]) -> list[Intention]: ...
    def predict_intention(
        self,
        motion: Motion | Sequence[Motion],
        *,
        seconds: Seconds = None,
        beams: int = DEFAULT_BEAMS,
        seed: int | None = None,
        clean: bool = True,
        **options: Unpack[VisualSamplingOptions],
    ) -> Intention | list[Intention]:
        """Predict the goal of an action from its first half, and continue the motion towards that goal.

        Args:
            motion: the first half of an action, or a list for a list of results. The result has its rig.
            seconds: the duration to append. None is the input's duration, up to the model's window.
            beams: as in `intent`.
            seed, clean, options: as in `stream`, without constraints. Visual input is passed to `intent` only.
        """
        visual_input, other_options = split_visual_options(options)
        sampling = cast("SamplingOptions", other_options)
        self.require_tasks("intention", "text", "inbetween")
        prefixes = _validate_motions(motion)
        durations = validate_durations(seconds, len(prefixes))
        seed = resolve_seed(seed)
        goals = self.intent(prefixes, beams=beams, **visual_input)
        prompts = [goal if self.text_encoder.is_within_limit(goal) else None for goal in goals]
        inpaintings = [
            self.prepare_inpainting(*append_gap(prefix, duration or min(prefix.seconds, self.config.window_seconds)))
            for prefix, duration in zip(prefixes, durations, strict=True)
        ]
        requests = [
            GenerationRequest(prompt, inpainting=inpainting)
            for prompt, inpainting in zip(prompts, inpaintings, strict=True)
        ]
        generated_features = self.generate_features(requests, seed, **sampling)
        intentions = [
            Intention(goal, inpainting.merge_generated_frames(features, goal, clean))
            for goal, inpainting, features in zip(goals, inpaintings, generated_features, strict=True)
        ]
        return intentions[0] if isinstance(motion, Motion) else intentions

    def attention(self, motion: Motion, text: str | None = None) -> Attention:
        """Return the attention weights from each motion token to each word.

        Args:
            motion: the motion to analyze.
            text: the words to attend to. None is `motion.text`.
        """
        text = text or validate_motion(motion).text
        if not text:
            raise MogicError("motion.text is empty; pass the words to attend to as text")
        validate_prompts([text])
        if not self.config.transformer.experts:
            raise MogicError("this model has no mixture of attention (config.transformer.experts is empty)")
        (features,) = self._extract_features([motion])
        return compute_word_attention(self.backend, self.text_encoder, features, text, motion.seconds)

    def generate_features(
        self, requests: Sequence[GenerationRequest], seed: int, **sampling: Unpack[SamplingOptions]
    ) -> Iterator[np.ndarray]:
        """Yield the features (frames, width) in `config.representation` for each request.

        Args:
            requests: the conditions of each motion. They are validated before this returns.
            seed: request i draws its noise from (seed, i).
            sampling: overrides of the sampling settings.
        """
        sampling_config = self.resolve_sampling(**sampling)
        self._validate_requests(requests)
        return (
            features
            for batch, seeds in _iterate_batches(len(requests), seed)
            for features in self._sample_batch(sampling_config, requests[batch], seeds)
        )

    def generate_clips(
        self,
        requests: Sequence[GenerationRequest],
        constraint_sets: Sequence[ConstraintSet],
        seed: int,
        *,
        loop: bool = False,
        **sampling: Unpack[SamplingOptions],
    ) -> Iterator[GeneratedClip]:
        """Yield a rotation model's clip for each request, before refinement. Input is validated before this returns.

        Args:
            requests: the conditions of each clip, without `inpainting`. Their `controls`, such as keypoints, are
                combined with those of the constraints.
            constraint_sets: one for each request. Quantities in the prompts are not added.
            seed, loop, sampling: as in `stream`.
        """
        if not self._has_rotations:
            raise MogicError("generate_clips requires a model with the rotation representation")
        generator = self._create_clip_generator(self.resolve_sampling(**sampling))
        self._validate_requests(requests)
        if loop:
            self.require_tasks("inbetween")
        if any(constraint_sets):
            self.require_controls()
        requests = list(requests)
        durations: dict[tuple[int, str | None, float | None, int], float] = {}
        for index, (request, constraint_set) in enumerate(zip(requests, constraint_sets, strict=True)):
            if constraint_set:
                key = id(constraint_set), request.text, request.seconds, id(request.frames)
                if key not in durations:
                    durations[key] = (
                        request.seconds or estimate_duration(constraint_set) or self._predict_duration(request)
                    )
                    plan_clip(constraint_set, durations[key], self.config.fps, loop)
                requests[index] = replace(request, seconds=durations[key])
        return (
            clip
            for batch, seeds in _iterate_batches(len(requests), seed)
            for clip in generator.generate_batch(requests[batch], constraint_sets[batch], seeds, loop)
        )

    def prepare_inpainting(
        self,
        motion: Motion,
        generation_mask: np.ndarray | None = None,
        *,
        loose: bool = False,
        floor: float | None = None,
    ) -> InpaintingInput:
        """Convert a motion to this model's features and token mask.

        Args:
            motion: the source motion, of T frames.
            generation_mask: (T,) booleans, True for the frames to generate. None generates no frame.
            loose: whether the frames after a gap move to where the generated frames end.
            floor: the floor height in metres. None estimates it from the context frames.
        """
        timebase = Timebase(self.config.fps, self.config.autoencoder.stride, self.config.convention)
        if generation_mask is None:
            generation_mask = np.zeros(len(motion), bool)
        input_class = RotationInpaintingInput if self._has_rotations else PositionInpaintingInput
        return input_class(motion, generation_mask, timebase, loose, floor)

    def resolve_sampling(self, **sampling: Unpack[SamplingOptions]) -> SamplingConfig:
        """Return the model's sampling settings with the overrides in `sampling`.

        Raises:
            MogicError: if a keyword is unknown or a value is out of range.
        """
        if unknown_names := sorted(sampling.keys() - SamplingOptions.__optional_keys__):
            known_names = ", ".join(sorted(SamplingOptions.__optional_keys__))
            raise MogicError(f"unknown keyword {unknown_names[0]!r}; the sampling settings are {known_names}")
        with wrap_errors("invalid sampling setting", ValidationError):
            return self.config.settings(sampling)

    def require_tasks(self, *tasks: Task) -> None:
        """Raise `MogicError` unless the model was trained for all `tasks`."""
        if missing_tasks := [task for task in tasks if task not in self.config.tasks]:
            trained_tasks = ", ".join(_TASK_NAMES[task] for task in self.config.tasks)
            raise MogicError(
                f"this model was not trained for {_TASK_NAMES[missing_tasks[0]]}; its tasks are {trained_tasks}"
            )

    def require_controls(self) -> None:
        """Raise `MogicError` unless the model has the control input."""
        if not self.config.transformer.controls:
            raise MogicError(
                "this model has no control input (config.transformer.controls is false), so it cannot follow "
                "speed, direction_degrees, turn_degrees, constraints or controls; use a model trained with controls"
            )

    @property
    def _has_rotations(self) -> bool:
        return self.config.autoencoder.representation == "rotations"

    def _split_options(self, options: ConstrainedSamplingOptions) -> tuple[ConstraintSet, SamplingOptions]:
        """Return the constraints and the sampling settings in `options`. Constraints require the control input."""
        constraint_set, sampling = split_options(options)
        if constraint_set:
            self.require_controls()
        return constraint_set, sampling

    def _apply_prompt(
        self, constraint_set: ConstraintSet, prompt: str | None, seconds: float | None, loop: bool, implies_path: bool
    ) -> ConstraintSet:
        """Add the quantities in `prompt` and, with `implies_path`, its path, if the model can follow them."""
        if not self.config.transformer.controls:
            return constraint_set
        constraint_set = apply_prompt(constraint_set, prompt)
        if not implies_path or (seconds is not None and seconds < _MIN_IMPLIED_PATH_SECONDS):
            return constraint_set
        return apply_implied_path(constraint_set, prompt, loop or (seconds or 0) > self.config.window_seconds)

    def _validate_requests(self, requests: Sequence[GenerationRequest]) -> None:
        """Raise `MogicError` for an input that the model was not trained for, or a prompt that it cannot tokenize."""
        if texts := dict.fromkeys(request.text for request in requests if request.text is not None):
            self.require_tasks("text")
        if any(request.inpainting for request in requests):
            self.require_tasks("inbetween")
        if any(request.controls is not None or request.keypoints for request in requests):
            self.require_controls()
        for text in texts:
            self.text_encoder.tokenize(text)

    def _sample_batch(
        self, sampling: SamplingConfig, requests: Sequence[GenerationRequest], seeds: Sequence[SeedSequence]
    ) -> list[np.ndarray]:
        """Return the features of one batch of `requests`, each with the noise of its item of `seeds`."""
        if not any(request.keypoints for request in requests):
            return self._run_sampler(sampling, requests, seeds)
        from mogic.inference.keypoint_sampling import sample_with_keypoints

        requests = [
            replace(request, seconds=self._predict_duration(request))
            if request.keypoints and not (request.seconds or request.inpainting)
            else request
            for request in requests
        ]
        return sample_with_keypoints(partial(self._run_sampler, sampling), self.config, requests, seeds)

    def _run_sampler(
        self, sampling: SamplingConfig, requests: Sequence[GenerationRequest], seeds: Sequence[SeedSequence]
    ) -> list[np.ndarray]:
        rngs = [np.random.default_rng(seed) for seed in seeds]
        return sample_features(self.backend, requests, self._encode_prompts(requests), rngs, sampling)

    def _create_clip_generator(self, sampling: SamplingConfig) -> ClipGenerator:
        return ClipGenerator(partial(self._sample_batch, sampling), self.config)

    def _predict_duration(self, request: GenerationRequest) -> float:
        """Return the duration in seconds that the model predicts for the text and visual input of `request`."""
        seconds = predict_request_durations(self.backend, [request], self._encode_prompts([request]))[0]
        if request.keypoints is None:
            return seconds
        return max(request.keypoints.track.seconds, _MIN_PHOTO_SECONDS if request.text is None else seconds)

    def _extract_features(self, motion: Motion | Sequence[Motion]) -> list[np.ndarray]:
        """Return the features of a motion or of each in a list, on the standard skeleton at the model's rate."""
        return [self.prepare_inpainting(item).features for item in _validate_motions(motion)]

    def _encode_prompts(self, requests: Sequence[GenerationRequest]) -> Embeddings:
        """Embed the prompts of a batch. If there is none, the text encoder is not loaded."""
        token_ids = [[] if request.text is None else self.text_encoder.tokenize(request.text) for request in requests]
        if not any(token_ids):
            return Embeddings.stack([None] * len(requests), self.config.text_width)
        embeddings = Embeddings(*self.text_encoder.embed_prompts(token_ids))
        for request, ids, vectors in zip(requests, token_ids, embeddings.vectors, strict=True):
            if ids and self.prompt_index and (captions := self.prompt_index.find_suggestions(ids, vectors[0])):
                message = f"{request.text!r:.80} is unlike the model's training captions; the nearest are "
                warnings.warn(message + ", ".join(map(repr, captions)), UnfamiliarPromptWarning, stacklevel=1)
        return embeddings

    def _encode_visual_input(self, visual_input: VisualOptions, motion_count: int = 1) -> GenerationRequest:
        """Return a request with the keypoints or embeddings of `visual_input`, and the duration of a video."""
        if not has_visual_input(visual_input):
            if visual_input.get("video_person") is not None or visual_input.get("loose_video"):
                raise MogicError("video_person and loose_video require video or images")
            return GenerationRequest()
        from mogic.inference.visual_input import create_keypoint_condition, read_embedded_images

        self.require_tasks("video")
        if self.config.vision is None:
            keypoints = create_keypoint_condition(visual_input, motion_count)
            seconds = keypoints.track.seconds if keypoints.track.is_continuous else None
            return GenerationRequest(seconds=seconds, keypoints=keypoints)
        video_frames, seconds = read_embedded_images(visual_input, self.config.vision.image_size)
        return GenerationRequest(frames=self.image_encoder.embed_images(video_frames), seconds=seconds)

    def _edit_spans(
        self,
        inpainting: InpaintingInput,
        conditions: GenerationRequest,
        constraint_set: ConstraintSet,
        seed: int,
        clean: bool,
        sampling: SamplingOptions,
    ) -> Motion:
        """As `_inpaint`, but with a model that has controls the text and `constraint_set` describe the gaps."""
        if isinstance(inpainting, RotationInpaintingInput) and self.config.transformer.controls:
            gap_sets = inpainting.resolve_constraints(
                constraint_set, None if _follows_video(conditions) else conditions.text
            )
            inpainting.plan_gaps(gap_sets)
            if conditions.text is not None and any(map(needs_draft, gap_sets)):
                seconds = max(gap.segment.row_count for gap in inpainting.gaps) / self.config.fps
                request = GenerationRequest(conditions.text, seconds=min(seconds, self.config.window_seconds))
                (features,) = self.generate_features([request], seed, **sampling)
                inpainting.plan_gaps(
                    gap_sets, Motion(self.config.representation.decode_joints(features), self.config.fps)
                )
            has_visual_condition = conditions.frames is not None or conditions.keypoints is not None
            conditions = replace(conditions, short_context=conditions.text is not None and not has_visual_condition)
        return self._inpaint(inpainting, conditions, seed, clean, sampling)

    def _inpaint(
        self,
        inpainting: InpaintingInput,
        conditions: GenerationRequest,
        seed: int,
        clean: bool,
        sampling: SamplingOptions,
    ) -> Motion:
        """Generate the masked frames of `inpainting` from the text and visual input in `conditions`."""
        (features,) = self.generate_features([replace(conditions, inpainting=inpainting)], seed, **sampling)
        return inpainting.merge_generated_frames(features, conditions.text, clean)

    def _create_inpaint_function(
        self, seed_sequence: list[int], sampling: SamplingOptions, clean: bool = False, floor_height: float | None = 0
    ) -> InpaintFunction:
        """Return an inpainting function that draws a new seed from `seed_sequence` on each call.

        `floor_height` is 0 for generated motion, even if it ends in mid-air. None estimates it from the motion.
        """
        rng = np.random.default_rng([*seed_sequence, 1, 1])

        def inpaint_frames(motion: Motion, generation_mask: np.ndarray, text: str | None) -> Motion:
            inpainting = self.prepare_inpainting(motion, generation_mask, floor=floor_height)
            return self._inpaint(inpainting, GenerationRequest(text), int(rng.integers(2**31)), clean, sampling)

        return inpaint_frames


def _follows_video(request: GenerationRequest) -> bool:
    keypoints = request.keypoints
    return keypoints is not None and keypoints.track.is_continuous and not keypoints.is_loose


def _iterate_batches(request_count: int, seed: int) -> Iterator[tuple[slice, list[SeedSequence]]]:
    """Yield each batch's slice of the requests, with the seed sequence (seed, index) of each request in it."""
    for start in range(0, request_count, _BATCH_SIZE):
        stop = min(start + _BATCH_SIZE, request_count)
        yield slice(start, stop), [(seed, index) for index in range(start, stop)]


def _validate_motions(motion: Motion | Sequence[Motion]) -> list[Motion]:
    """Return a motion or a list of motions as a validated list."""
    return [validate_motion(item) for item in (motion if isinstance(motion, list | tuple) else [motion])]
