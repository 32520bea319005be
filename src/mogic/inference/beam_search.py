"""Beam search over the intention head, with the scoring and stopping rules that transformers has by default."""

import numpy as np

from mogic.models.backend import Array, Backend
from mogic.models.vocabulary import END, NO_REPEAT_NGRAM_SIZE, PAD, UNKNOWN


def search_beams(backend: Backend, memory: Array, valid_mask: np.ndarray, beams: int) -> list[list[int]]:
    """Return each item's token ids with the greatest mean log probability that the search finds.

    Args:
        backend: a backend whose model has an intention head.
        memory: the output of the program "text_memory".
        valid_mask: (B, N), false on the padding of `memory`.
        beams: the beam count; 1 is greedy decoding.
    """
    assert backend.config.intention is not None
    max_tokens = backend.config.intention.max_tokens
    tensor_count, batch_size, head_count, _, head_width = memory.shape
    items = np.arange(batch_size)[:, None]
    cache = np.zeros((tensor_count, batch_size, head_count, 0, head_width), np.float32)
    sequences = np.full((batch_size, 1, 1), PAD, np.int64)
    scores = np.zeros((batch_size, 1), np.float32)
    parent_indices = np.arange(batch_size, dtype=np.int64)
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in range(batch_size)]
    is_active = np.ones(batch_size, bool)
    for length in range(1, max_tokens + 1):
        last_ids = np.ascontiguousarray(sequences[..., -1])
        output, cache = backend.run_program("text_step", last_ids, parent_indices, cache, memory, valid_mask)
        totals = scores[..., None] + backend.to_numpy(output)
        _suppress_tokens(totals, sequences)
        # Each beam has one END candidate, so at least `beams` of twice as many candidates continue.
        candidate_scores, candidates = _select_top(totals.reshape(batch_size, -1), 2 * beams)
        parents, ids = np.divmod(candidates, totals.shape[-1])
        extended = np.concatenate([sequences[items, parents], ids[..., None]], -1)
        has_ended = (ids == END) | (length == max_tokens)
        for item, rank in np.argwhere(has_ended[:, :beams] & is_active[:, None]):
            finished[item].append((candidate_scores[item, rank] / length, extended[item, rank, 1:].tolist()))
        scores, survivors = _select_top(np.where(has_ended, -np.inf, candidate_scores), beams)
        parent_indices = (items * sequences.shape[1] + parents[items, survivors]).ravel()
        sequences = extended[items, survivors]
        for item, hypotheses in enumerate(finished):
            if len(hypotheses) >= beams:
                is_active[item] &= scores[item, 0] / length > sorted(hypotheses)[-beams][0]
        if not is_active.any():
            break
    return [max(hypotheses)[1] for hypotheses in finished]


def _suppress_tokens(totals: np.ndarray, sequences: np.ndarray) -> None:
    """Set `totals` (B, beams, V) to -inf for special tokens, an empty sentence and repeated n-grams."""
    length = sequences.shape[-1]
    totals[..., [PAD, UNKNOWN, END] if length == 1 else [PAD, UNKNOWN]] = -np.inf
    if length >= NO_REPEAT_NGRAM_SIZE:
        ngrams = np.lib.stride_tricks.sliding_window_view(sequences, NO_REPEAT_NGRAM_SIZE, -1)
        is_match = (ngrams[..., :-1] == sequences[..., None, 1 - NO_REPEAT_NGRAM_SIZE :]).all(-1)
        items, beams, _ = is_match.nonzero()
        totals[items, beams, ngrams[is_match][:, -1]] = -np.inf


def _select_top(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `count` greatest values of each row in descending order, and their indices."""
    count = min(count, values.shape[1])
    indices = np.argpartition(-values, count - 1, 1)[:, :count]
    indices = np.take_along_axis(indices, np.argsort(-np.take_along_axis(values, indices, 1), 1), 1)
    return np.take_along_axis(values, indices, 1), indices
