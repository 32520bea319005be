"""The methods that a report compares with real motion: generation, reconstruction and a retrieval baseline."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import normalize

from mogic.animation.postprocess import postprocess_motion
from mogic.evaluation.base import EvaluationItem, Sample
from mogic.evaluation.caching import load_or_compute_embeddings
from mogic.evaluation.model_features import decode_model_features, encode_model_features
from mogic.evaluation.protocol import EvaluatedMethod, Protocol
from mogic.evaluation.video_inputs import VideoEmbeddingCache
from mogic.inference import MoGIC, SamplingOptions
from mogic.inference.clips import GeneratedClip
from mogic.inference.generation import GenerationRequest
from mogic.representations.positions import pad_to_stride

type RequestBuilder = Callable[[EvaluationItem], GenerationRequest]
type BatchFunction[Output] = Callable[[Sequence[EvaluationItem], int], Iterable[Output]]
"""Maps items and a seed to one output for each item."""

_QUERY_BATCH_SIZE = 256


class MethodPair(NamedTuple):
    """The same generations without and with post-processing."""

    raw: EvaluatedMethod
    postprocessed: EvaluatedMethod


def make_request_builder(text: bool, video: VideoEmbeddingCache | None = None) -> RequestBuilder:
    """Return a function that conditions on an item's caption if `text` is True, and on its frames from `video`."""

    def build_request(item: EvaluationItem) -> GenerationRequest:
        caption = item.caption if text else None
        return video.create_request(item, caption) if video else GenerationRequest(caption)

    return build_request


def make_generation_method(model: MoGIC, build_request: RequestBuilder, sampling: SamplingOptions) -> EvaluatedMethod:
    """Return the post-processed method of `make_generation_pair`, which has the same parameters."""
    return make_generation_pair(model, build_request, sampling).postprocessed


def make_generation_pair(model: MoGIC, build_request: RequestBuilder, sampling: SamplingOptions) -> MethodPair:
    """Return methods that generate a whole motion with each real crop's duration.

    Args:
        model: the model to evaluate.
        build_request: gives an item's conditions.
        sampling: overrides of the model's sampling settings.
    """

    config = model.config

    def generate_outputs(items: Sequence[EvaluationItem], seed: int) -> Iterable[np.ndarray]:
        requests = [replace(build_request(item), seconds=item.real.motion.seconds) for item in items]
        return model.generate_features(requests, seed, **sampling)

    def decode_output(features: np.ndarray, clean: bool) -> Sample:
        if clean and config.representation.name == "rotations":
            return Sample(GeneratedClip(features, config.fps).to_motion(clean))
        sample = decode_model_features(features, config)
        return Sample(postprocess_motion(sample.motion)) if clean else sample

    return make_method_pair(generate_outputs, decode_output)


def make_method_pair[Output](
    generate_outputs: BatchFunction[Output], to_sample: Callable[[Output, bool], Sample]
) -> MethodPair:
    """Return two methods that generate only once if the raw one is called first, with the same items and seed.

    Args:
        generate_outputs: runs the model.
        to_sample: converts an output, with post-processing if its second argument is True.
    """
    generate_sorted = sort_by_length(generate_outputs)
    pending: dict[object, list[Output]] = {}

    def get_key(items: Sequence[EvaluationItem], seed: int) -> object:
        return seed, *((item.clip, item.caption, id(item.real)) for item in items)

    def generate_raw(items: Sequence[EvaluationItem], seed: int) -> list[Sample]:
        pending.clear()
        outputs = pending[get_key(items, seed)] = generate_sorted(items, seed)
        return [to_sample(output, False) for output in outputs]

    def generate_postprocessed(items: Sequence[EvaluationItem], seed: int) -> list[Sample]:
        outputs = pending.pop(get_key(items, seed), None) or generate_sorted(items, seed)
        return [to_sample(output, True) for output in outputs]

    return MethodPair(EvaluatedMethod(generate_raw), EvaluatedMethod(generate_postprocessed))


def sort_by_length[Output](
    generate_outputs: BatchFunction[Output],
) -> Callable[[Sequence[EvaluationItem], int], list[Output]]:
    """Wrap `generate_outputs` to receive items by increasing length, to minimize padding. Outputs keep their order."""

    def generate_sorted(items: Sequence[EvaluationItem], seed: int) -> list[Output]:
        order = np.argsort([len(item.real.motion) for item in items], stable=True)
        outputs = list(generate_outputs([items[index] for index in order], seed))
        return [outputs[index] for index in order.argsort()]

    return generate_sorted


def make_reconstruction_method(model: MoGIC) -> EvaluatedMethod:
    """Return a method that encodes and decodes each real crop with the autoencoder of `model`."""
    autoencoder = model.network.autoencoder

    @torch.inference_mode()
    def reconstruct_sample(real: Sample) -> Sample:
        features = encode_model_features(real, model.config)
        batch = torch.from_numpy(pad_to_stride(features, autoencoder.stride))[None].to(model.device)
        reconstruction = autoencoder.decode(autoencoder.encode(batch))[0, : len(features)]
        return decode_model_features(reconstruction.cpu().numpy(), model.config)

    return EvaluatedMethod(
        lambda items, _: [reconstruct_sample(item.real) for item in items], compute_paired_metrics=_compute_mpjpe
    )


def make_nearest_caption_method(protocol: Protocol) -> EvaluatedMethod | None:
    """Return a method that retrieves the training clip with the most similar caption, by cosine similarity.

    The result is None if the data set of `protocol` has no training captions.
    """
    encoder = protocol.evaluator.text_encoder
    clips_by_caption = {
        caption: clip
        for clip in protocol.dataset.clips("train")
        for caption in clip.captions
        if encoder.is_within_limit(caption)
    }
    if not clips_by_caption:
        return None

    def embed_captions(captions: Sequence[str]) -> np.ndarray:
        return normalize(encoder.embed_sentences([encoder.tokenize(caption) for caption in captions])).cpu().numpy()

    clips = list(clips_by_caption.values())
    cache_key = ["captions", protocol.evaluator.about["id"], *clips_by_caption]
    embeddings = load_or_compute_embeddings(cache_key, list(clips_by_caption), embed_captions)

    def retrieve_samples(items: Sequence[EvaluationItem], _: int) -> list[Sample]:
        queries = embed_captions([item.caption for item in items])
        indices = [
            (queries[start : start + _QUERY_BATCH_SIZE] @ embeddings.T).argmax(1)
            for start in range(0, len(queries), _QUERY_BATCH_SIZE)
        ]
        return [protocol.crop_start(clips[index]) for index in np.concatenate(indices)]

    return EvaluatedMethod(retrieve_samples)


def _compute_mpjpe(samples: list[Sample], real_samples: list[Sample]) -> dict[str, float]:
    """Return the mean per-joint position error, with the pelvis aligned in every frame."""
    errors = []
    for sample, real in zip(samples, real_samples, strict=True):
        joints = sample.motion.resample(real.motion.fps).joints
        difference = joints[: len(real.motion)] - real.motion.joints[: len(joints)]
        errors.append(np.linalg.norm(difference - difference[:, :1], axis=-1).ravel())
    return {"mpjpe_mm": 1000 * float(np.concatenate(errors).mean())}
