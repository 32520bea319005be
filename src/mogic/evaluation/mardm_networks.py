"""Networks with the keys and shapes of MARDM's public HumanML3D evaluators. For inference only."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from mogic.models.layers import lengths_to_mask
from mogic.representations.positions import FEATURE_COUNT

WORD_WIDTH = 300
WORD_CLASSES = 15
CLIP_TOKENS = 77
_CLIP_VOCABULARY = 49408
_WIDTH = 512


class MovementEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Identity replaces dropout, which preserves the layer indices in the checkpoint keys.
        blocks = [(nn.Conv1d(c, _WIDTH, 4, 2, 1), nn.Identity(), nn.LeakyReLU(0.2)) for c in (FEATURE_COUNT, _WIDTH)]
        self.main = nn.Sequential(*blocks[0], *blocks[1])
        self.out_net = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        """(B, T, 67) to (B, T / 4, 512)."""
        return self.out_net(self.main(features.mT).mT)


class SequenceEncoder(nn.Module):
    """A bidirectional GRU, read out from its two final states."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.input_emb = nn.Linear(input_width, width)
        self.hidden = nn.Parameter(torch.zeros(2, 1, width))
        self.gru = nn.GRU(width, width, batch_first=True, bidirectional=True)
        readout = nn.Linear(2 * width, width), nn.LayerNorm(width), nn.LeakyReLU(0.2), nn.Linear(width, _WIDTH)
        self.output_net = nn.Sequential(*readout)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """(B, N, input_width) with lengths (B,) to (B, 512)."""
        packed = pack_padded_sequence(self.input_emb(x), lengths.cpu(), batch_first=True, enforce_sorted=False)
        _, final_states = self.gru(packed, self.hidden.repeat(1, len(x), 1))
        return self.output_net(final_states.transpose(0, 1).flatten(1))


class WordEncoder(SequenceEncoder):
    def __init__(self) -> None:
        super().__init__(WORD_WIDTH, _WIDTH)
        self.pos_emb = nn.Linear(WORD_CLASSES, WORD_WIDTH)

    def embed(self, vectors: Tensor, classes: Tensor, lengths: Tensor) -> Tensor:
        """GloVe vectors (B, N, 300) and word classes (B, N) to (B, 512)."""
        return self(vectors + self.pos_emb(nn.functional.one_hot(classes, WORD_CLASSES).float()), lengths)


def build_recurrent_networks() -> tuple[MovementEncoder, SequenceEncoder, WordEncoder]:
    """Return the entries `movement_encoder`, `motion_encoder` and `text_encoder` of `text_mot_match`."""
    return MovementEncoder(), SequenceEncoder(_WIDTH, 1024), WordEncoder()


def _build_transformer() -> nn.TransformerEncoder:
    layer = nn.TransformerEncoderLayer(_WIDTH, 8, 1024, dropout=0, activation="gelu", batch_first=True)
    return nn.TransformerEncoder(layer, 8, enable_nested_tensor=False)


class _PositionalEncoding(nn.Module):
    pe: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("pe", torch.zeros(2000, _WIDTH))


class _ContrastiveMotionEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query_token = nn.Parameter(torch.zeros(1, _WIDTH))
        self.embed_motion = nn.Linear(FEATURE_COUNT, _WIDTH)
        self.sequence_pos_encoder = _PositionalEncoding()
        self.transformer = _build_transformer()
        self.out_ln = nn.LayerNorm(_WIDTH)
        self.out = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, 67) with lengths (B,) to (B, 512)."""
        x = torch.cat([self.query_token.expand(len(features), 1, -1), self.embed_motion(features)], 1)
        padding = ~lengths_to_mask(lengths + 1, x.shape[1])
        x = self.transformer(x + self.sequence_pos_encoder.pe[: x.shape[1]], src_key_padding_mask=padding)
        return self.out(self.out_ln(x[:, 0]))


class ContrastiveModel(nn.Module):
    """The entry `contrast_model` of `text_mot_match_clip`."""

    def __init__(self) -> None:
        super().__init__()
        self.motion_encoder = _ContrastiveMotionEncoder()
        self.token_embedding = nn.Embedding(_CLIP_VOCABULARY, _WIDTH)
        self.positional_embedding = nn.Parameter(torch.zeros(CLIP_TOKENS, _WIDTH))
        self.logit_scale = nn.Parameter(torch.zeros(()))
        self.textTransEncoder = _build_transformer()
        self.text_ln = nn.LayerNorm(_WIDTH)
        self.out = nn.Linear(_WIDTH, _WIDTH)

    def embed_texts(self, ids: Tensor) -> Tensor:
        """CLIP's ids (B, 77) to (B, 512). Nothing is masked, so the padding must be 0 as it was in training."""
        x = self.textTransEncoder(self.token_embedding(ids) + self.positional_embedding)
        return self.out(self.text_ln(x[torch.arange(len(ids)), ids.argmax(1)]))
