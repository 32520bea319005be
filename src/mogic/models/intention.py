"""The intention prediction head (section 3.3): a T5 decoder, trained from scratch, that cross-attends to z."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import T5Config, T5ForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from mogic.models.config import IntentionConfig, TransformerConfig
from mogic.models.vocabulary import END, NO_REPEAT_NGRAM_SIZE, PAD, UNKNOWN, Vocabulary


class IntentionHead(nn.Module):
    def __init__(self, config: IntentionConfig, transformer: TransformerConfig) -> None:
        super().__init__()
        self.vocabulary = Vocabulary(config.vocabulary)
        self.max_tokens = config.max_tokens
        self.width = transformer.width
        self.heads = transformer.heads
        sizes: dict[str, Any] = {
            "vocab_size": len(self.vocabulary),
            "d_model": transformer.width,
            "d_kv": transformer.width // transformer.heads,
            "num_heads": transformer.heads,
            "d_ff": config.feed_forward,
            "num_layers": 0,  # The masked transformer is its encoder.
            "num_decoder_layers": config.layers,
            "dropout_rate": config.dropout,
        }
        ids: dict[str, Any] = {"pad_token_id": PAD, "decoder_start_token_id": PAD, "eos_token_id": END}
        self.t5: Any = T5ForConditionalGeneration(T5Config(**sizes, **ids))

    def compute_token_nll(self, z: Tensor, valid: Tensor, targets: Tensor) -> Tensor:
        """Equation 6's -log P(y_i | y_<i, z) as (B, T), for token ids (B, T). It is 0 where they are PAD."""
        previous = F.pad(targets[:, :-1], (1, 0), value=PAD)
        logits = self.t5(**_build_encoder_arguments(z, valid), decoder_input_ids=previous, use_cache=False).logits
        losses = F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), ignore_index=PAD, reduction="none")
        return losses.view_as(targets)

    def project_memory(self, z: Tensor) -> Tensor:
        """z (B, N, width) to each layer's cross-attention keys and values (2 * layers, B, H, N, D)."""
        attentions = [block.layer[1].EncDecAttention for block in self.t5.decoder.block]
        return torch.stack([self._split_heads(linear(z)) for layer in attentions for linear in (layer.k, layer.v)])

    def decode_step(self, ids: Tensor, cache: Tensor, memory: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Run the decoder for one position. Unlike the cache classes of transformers, this exports to ONNX.

        Args:
            ids: (B, beams), the last token of each hypothesis.
            cache: (2 * layers, B * beams, H, T, D), the self-attention keys and values of the T earlier positions.
            memory: from `project_memory`. All beams of an item share it.
            valid: (B, N), false on the padding of `memory`.

        Returns:
            The next token's log probabilities (B, beams, vocabulary size), and the cache of T + 1 positions.
        """
        decoder = self.t5.decoder
        first = decoder.block[0].layer[0].SelfAttention
        offsets = torch.arange(cache.shape[3] + 1, device=ids.device) - cache.shape[3]
        buckets = first._relative_position_bucket(
            offsets, False, first.relative_attention_num_buckets, first.relative_attention_max_distance
        )
        position_bias = first.relative_attention_bias(buckets).transpose(0, 1)[:, None]
        padding_bias = torch.zeros_like(valid, dtype=memory.dtype).masked_fill(~valid, -torch.inf)[:, None, None]
        x = decoder.embed_tokens(ids)
        updated_cache: list[Tensor] = []
        for index, block in enumerate(decoder.block):
            self_layer, cross_layer, feed_forward = block.layer
            attention = self_layer.SelfAttention
            normalized = self_layer.layer_norm(x).reshape(-1, 1, self.width)
            for linear in (attention.k, attention.v):
                updated_cache.append(torch.cat([cache[len(updated_cache)], self._split_heads(linear(normalized))], 2))
            x = x + self._attend(attention, normalized, updated_cache[-2], updated_cache[-1], position_bias).view_as(x)
            keys, values = memory[2 * index], memory[2 * index + 1]
            x = x + self._attend(cross_layer.EncDecAttention, cross_layer.layer_norm(x), keys, values, padding_bias)
            x = feed_forward(x)
        logits = self.t5.lm_head(decoder.final_layer_norm(x) * self.width**-0.5)
        return logits.float().log_softmax(-1), torch.stack(updated_cache)

    def _attend(self, attention: Any, x: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        """T5's attention, whose scores are not scaled, from x (B, Q, width) to keys and values (B, H, L, D)."""
        weights = (self._split_heads(attention.q(x)) @ keys.transpose(-1, -2) + bias).softmax(-1)
        return attention.o((weights @ values).transpose(1, 2).flatten(2))

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:2], self.heads, self.width // self.heads).transpose(1, 2)

    def sample_text(self, z: Tensor, valid: Tensor) -> list[str]:
        """Draw a random sentence for each item of z (B, N, width), with torch's global generator."""
        ids = self.t5.generate(
            **_build_encoder_arguments(z, valid),
            do_sample=True,
            min_new_tokens=1,
            max_new_tokens=self.max_tokens,
            no_repeat_ngram_size=NO_REPEAT_NGRAM_SIZE,
            suppress_tokens=[PAD, UNKNOWN],
            use_cache=True,
        )
        return [self.vocabulary.decode(row) for row in ids.tolist()]


def _build_encoder_arguments(z: Tensor, valid: Tensor) -> dict[str, Any]:
    return {"encoder_outputs": BaseModelOutput(z), "attention_mask": valid.long()}
