"""The programs: functions from tensors to tensors that the torch backend calls, and that are exported to ONNX.

The export traces them, so they and the networks take no branch on a dynamic size, and use `x.shape[0]`, not `len(x)`.
When the inputs, outputs or results of a program change, increase `graphs.GRAPH_VERSION` and export the bundled model.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from mogic.models.conditions import ConditionInputs, Conditions, EmbeddingBatch
from mogic.models.flow import FlowHead
from mogic.models.intention import IntentionHead
from mogic.models.network import Generator, Network
from mogic.models.transformer import Context

type Program = Callable[..., Sequence[Tensor]]


def bind_programs(network: Network) -> dict[str, Program]:
    """Return, by name, the programs that `network` has the components for."""
    generator = network.generator
    programs: dict[str, Program] = {
        "encode": lambda features, valid: [network.autoencoder.encode(features, valid)],
        "decode": lambda latents, valid: [network.autoencoder.decode(latents, valid)],
        "duration": partial(_predict_duration, generator),
        "context": partial(_build_context, generator, False),
        "guided_context": partial(_build_context, generator, True),
        "transformer": partial(_run_transformer, generator),
        **_bind_head("head", generator.head),
    }
    if generator.fast_head is not None:
        programs |= _bind_head("fast_head", generator.fast_head)
    if network.config.transformer.experts:
        programs["attention"] = partial(_compute_attention, generator)
    if generator.intention is not None:
        programs["text_memory"] = partial(_build_text_memory, generator, generator.intention)
        programs["text_step"] = partial(_decode_text_step, generator.intention)
    return programs


def _bind_head(name: str, head: FlowHead) -> dict[str, Program]:
    return {
        f"{name}_condition": lambda z: [head.project_condition(z)],
        f"{name}_time": lambda times: [head.project_time(times)],
        f"{name}_velocity": lambda x, conditions, time: [head(x.to(time.dtype), conditions, time).float()],
    }


def _predict_duration(
    generator: Generator, text: Tensor, text_lengths: Tensor, frames: Tensor, frame_lengths: Tensor
) -> list[Tensor]:
    conditions = generator.embed_conditions(EmbeddingBatch(text, text_lengths), EmbeddingBatch(frames, frame_lengths))
    return [generator.predict_duration(conditions)]


def _build_context(
    generator: Generator,
    guided: bool,
    text: Tensor,
    text_lengths: Tensor,
    frames: Tensor,
    frame_lengths: Tensor,
    controls: Tensor,
    valid: Tensor,
    pace_mask: Tensor,
) -> list[Tensor]:
    """Return the `Context` as a flat list, in the order of the parameters of `_run_transformer`."""
    inputs = ConditionInputs(EmbeddingBatch(text, text_lengths), EmbeddingBatch(frames, frame_lengths), controls)
    context = generator.build_context(inputs, valid, guided=guided, pace_mask=pace_mask)
    layer_inputs = [
        tensor
        for modulations, memory in zip(context.modulations, context.memories, strict=True)
        for tensor in (*modulations, memory)
        if tensor is not None
    ]
    return [*context.conditions, context.valid, context.offset, context.rotation, *layer_inputs]


def _run_transformer(
    generator: Generator,
    latents: Tensor,
    masked: Tensor,
    token_indices: Tensor,
    summary: Tensor,
    condition_tokens: Tensor,
    condition_mask: Tensor,
    valid: Tensor,
    offset: Tensor,
    rotation: Tensor,
    *layer_inputs: Tensor,
) -> list[Tensor]:
    """Return z (branches, K, width) at `token_indices` (K,) into the flattened tokens (B, N)."""
    config = generator.config.transformer
    count = len(layer_inputs) // config.layers
    layers = [layer_inputs[start : start + count] for start in range(0, len(layer_inputs), count)]
    context = Context(
        modulations=[layer[:-1] if config.experts else layer for layer in layers],
        memories=[layer[-1] if config.experts else None for layer in layers],
        conditions=Conditions(summary, condition_tokens, condition_mask),
        valid=valid,
        offset=offset,
        rotation=rotation,
    )
    branch_count = valid.shape[0] // latents.shape[0]
    z = generator.transformer(latents.repeat(branch_count, 1, 1), masked.repeat(branch_count, 1), context)
    return [z.reshape(branch_count, -1, config.width).index_select(1, token_indices)]


def _compute_attention(
    generator: Generator, text: Tensor, text_lengths: Tensor, latents: Tensor, valid: Tensor
) -> list[Tensor]:
    """Return the cross-attention weights (B, N, L), averaged over layers, experts and heads."""
    context = generator.build_context(ConditionInputs(EmbeddingBatch(text, text_lengths)), valid)
    layer_weights: list[Tensor] = []
    generator.transformer.forward(latents, ~valid, context, layer_weights)
    return [torch.stack(layer_weights).mean(0)]


def _build_text_memory(
    generator: Generator,
    head: IntentionHead,
    latents: Tensor,
    valid: Tensor,
    is_caption: Tensor,
    masked: Tensor,
    frames: Tensor,
    frame_lengths: Tensor,
) -> list[Tensor]:
    z = generator.encode_for_text(latents, valid, is_caption, masked, EmbeddingBatch(frames, frame_lengths))
    return [head.project_memory(z)]


def _decode_text_step(
    head: IntentionHead, ids: Tensor, parent_indices: Tensor, cache: Tensor, memory: Tensor, valid: Tensor
) -> Sequence[Tensor]:
    """Like `IntentionHead.decode_step`, where hypothesis i continues the row `parent_indices[i]` of `cache`."""
    return head.decode_step(ids, cache.index_select(1, parent_indices), memory, valid)
