"""Standard text-to-motion metrics, computed on an evaluator's embeddings of shape (items, width)."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

RETRIEVAL_GROUP_SIZE = 32
"""R-precision ranks this many motions for each caption."""


def compute_fid(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Frechet distance between Gaussians fitted to `first` and `second`, with the n - 1 covariance.

    With covariances A'A and B'B, the trace of the root of their product is the sum of the singular values of AB'.
    That needs no matrix root, so it is exact and real with fewer items than dimensions too.
    """
    first = first.astype(np.float64)
    second = second.astype(np.float64)
    a, b = (np.linalg.qr((x - x.mean(0)) / np.sqrt(len(x) - 1)).R for x in (first, second))
    covariance_term = np.sum(a**2) + np.sum(b**2) - 2 * np.linalg.norm(a @ b.T, "nuc")
    return max(0.0, float(np.sum((first.mean(0) - second.mean(0)) ** 2) + covariance_term))


def compute_r_precision(texts: np.ndarray, motions: np.ndarray) -> list[float]:
    """Return the top-1, top-2 and top-3 accuracy of retrieving paired `motions` from `texts`, in groups of 32.

    Ties are broken by index, so identical motions score at chance level.
    """
    ranks = [
        cdist(texts[start : start + RETRIEVAL_GROUP_SIZE], motions[start : start + RETRIEVAL_GROUP_SIZE])
        .argsort(1, stable=True)
        .argsort(1)
        .diagonal()
        for start in range(0, len(texts), RETRIEVAL_GROUP_SIZE)
    ]
    return [float(np.mean(np.concatenate(ranks) < top_k)) for top_k in (1, 2, 3)]


def compute_mean_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean Euclidean distance between paired rows of `first` and `second`."""
    return float(np.linalg.norm(first - second, axis=-1).mean())


def count_diversity_pairs(item_count: int) -> int:
    """Return the number of pairs that diversity uses for `item_count` motions."""
    return 300 if item_count > 300 else min(100, item_count)


def compute_diversity(motions: np.ndarray, rng: np.random.Generator) -> float:
    """Return the mean distance between two subsets of `motions`, each sampled by `rng` without replacement."""
    return compute_mean_distance(
        *(rng.choice(motions, count_diversity_pairs(len(motions)), replace=False) for _ in range(2))
    )


def compute_mean_cosine(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean cosine similarity between paired rows of `first` and `second`: the CLIP-score."""
    return float(np.mean(np.sum(first * second, 1) / (np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1))))


def compute_nearest_distance(items: np.ndarray, references: np.ndarray) -> float:
    """Return the mean distance from each of `items` to its nearest neighbour in `references`."""
    items = items.astype(np.float64)
    min_distances = np.full(len(items), np.inf)
    for start in range(0, len(references), 4096):
        block = references[start : start + 4096].astype(np.float64)
        min_distances = np.minimum(min_distances, (np.sum(block**2, 1) - 2 * items @ block.T).min(1))
    return float(np.sqrt((min_distances + np.sum(items**2, 1)).clip(min=0)).mean())


def compute_confidence_interval(values: Sequence[float]) -> dict[str, float]:
    """Return the `mean` of `values` and its `ci95`, 1.96 population standard deviations over the root of the count."""
    return {"mean": float(np.mean(values)), "ci95": float(1.96 * np.std(values) / np.sqrt(len(values)))}
