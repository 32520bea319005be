"""Each metric against a closed form or an independent calculation."""

import math

import numpy as np
import pytest
import scipy.linalg
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import bodies
from mogic import Motion
from mogic.evaluation import metrics, score_captions
from mogic.evaluation.physics import compute_physical_metrics

seeds = st.integers(0, 2**32 - 1)


@given(seeds)
def test_fid_matches_scipy_sqrtm(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6)), rng.normal(1, 2, size=(150, 6))
    a, b = np.cov(x.T), np.cov(y.T)
    expected = np.sum((x.mean(0) - y.mean(0)) ** 2) + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
    assert metrics.compute_fid(x, y) == pytest.approx(expected, rel=1e-6)


@given(seeds, st.floats(0, 3), st.floats(-2, 2))
def test_fid_with_fewer_samples_than_dimensions(seed, scale, shift):
    x = np.random.default_rng(seed).normal(size=(10, 512))
    expected = 512 * shift**2 + (scale - 1) ** 2 * np.trace(np.cov(x.T))
    assert metrics.compute_fid(x, (x - x.mean(0)) * scale + x.mean(0) + shift) == pytest.approx(expected, abs=1e-6)


def test_r_precision_counts_ranks_within_groups_of_32():
    motions = np.tile(np.arange(32.0), 2)[:, None]
    texts = motions.copy()
    texts[4:12] += 0.7  # One other motion is nearer.
    texts[36:40] += 1.2  # Two are.
    texts[44:48] += 9
    assert metrics.compute_r_precision(texts, motions) == [48 / 64, 56 / 64, 60 / 64]


def test_unrelated_or_identical_motions_score_chance():
    texts, motions = np.random.default_rng(0).normal(size=(2, 6400, 8))
    assert metrics.compute_r_precision(texts, motions) == pytest.approx([1 / 32, 2 / 32, 3 / 32], abs=0.012)
    assert metrics.compute_r_precision(texts, 0 * motions) == [1 / 32, 2 / 32, 3 / 32]


def test_distance_metrics_match_closed_form():
    a, b = np.array([[3.0, 0], [0, 2]]), np.array([[0.0, 4], [0, 3]])
    assert (metrics.compute_mean_distance(a, b), metrics.compute_mean_cosine(a, b)) == (3, 0.5)
    assert metrics.compute_nearest_distance(a, np.array([[3.0, 1], [0, 2], [9, 9]])) == 0.5
    # Two standard normal points in 100 dimensions are 2 * gamma(50.5) / gamma(50) apart on average.
    points = np.random.default_rng(0).normal(size=(5000, 100))
    expected = 2 * math.exp(math.lgamma(50.5) - math.lgamma(50))
    assert metrics.compute_diversity(points, np.random.default_rng(1)) == pytest.approx(expected, rel=0.015)
    assert metrics.compute_confidence_interval([1, 3, 1, 3]) == {"mean": 2, "ci95": 0.98}


@pytest.mark.parametrize("fps", [20, 30])
def test_physical_metrics_match_known_motions(fps):
    still = bodies.make_standing_motion(2, fps=fps).joints.astype(float)
    still[..., 1] -= still[..., 1].min()
    time = np.arange(len(still))[:, None, None] / fps

    def compute_metrics(joints):
        return compute_physical_metrics([Motion(joints, fps)])

    assert set(compute_metrics(still).values()) == {0}
    assert [compute_metrics(still + time * [0, 0, speed])["foot_sliding"] for speed in (0.45, 0.55)] == [0, 1]
    assert compute_metrics(still + time * [0, 0, 1] + [0, 0.06, 0])["foot_sliding"] == 0
    for lift in (0, 0.06):
        assert compute_metrics(still + time * [0, 0, 0.3] + [0, lift, 0])["support_foot_speed"] == pytest.approx(
            0.3, abs=1e-4
        )
    one_foot_planted = still + time * [0, 0, 1] * (np.arange(22) != 10)[:, None]
    assert compute_metrics(one_foot_planted)["support_foot_speed"] == 0
    assert compute_metrics(still + (time >= 1.5) * [0, 0.06, 0])["floating"] == 0.25
    assert compute_metrics(still - (time >= 1) * [0, 0.03, 0])["penetration"] == 0.5
    assert compute_metrics(still * np.where(time >= 1.5, 1.2, 1))["bone_stretch"] == pytest.approx(0.05, abs=1e-5)
    assert compute_metrics(still + time**3 * [0.5, 0, 0])["jerk"] == pytest.approx(3, rel=0.01)


def test_bleu_and_rouge_match_closed_form():
    scores = score_captions(
        ["A man walks slowly home"], [["a man walks slowly to the door", "he strolls off to bed now"]], bert_model=None
    )
    brevity = math.exp(1 - 6 / 5)  # The reference nearest in length has 6 words.
    assert scores["bleu_1"]["value"] == pytest.approx(100 * brevity * 4 / 5)
    assert scores["bleu_4"]["value"] == pytest.approx(100 * brevity * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)
    assert scores["rouge_l"]["value"] == pytest.approx(100 * 2 * 4 / (5 + 7))
    assert all("raw references" in score["variant"] for score in scores.values())


@torch.no_grad()
def test_bert_score_agrees_with_its_definition():
    name = "FacebookAI/roberta-base"
    predictions, references = ["walks home slowly", "a man jumps"], ["someone strolls to a house", "a man hops twice"]
    score = score_captions(predictions, [[text] for text in references], bert_model=name, device="cpu")["bert_score"]
    assert name in score["variant"]

    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), transformers.AutoModel.from_pretrained(name)
    documents = [tokenizer.encode(f" {text}") for text in references] * 3

    def embed_text(text):
        ids = tokenizer.encode(f" {text}")
        idf = torch.tensor([math.log(7 / (1 + sum(token in document for document in documents))) for token in ids])
        states = model(torch.tensor([ids]), output_hidden_states=True).hidden_states[10][0]
        return torch.nn.functional.normalize(states), idf / idf.sum()

    values = []
    for (a, a_weights), (b, b_weights) in zip(map(embed_text, predictions), map(embed_text, references), strict=True):
        precision, recall = (a @ b.T).amax(1) @ a_weights, (a @ b.T).amax(0) @ b_weights
        values.append((2 * precision * recall / (precision + recall)).item())
    baseline = 0.8145  # bert-score's published F1 for unrelated sentences, at this layer of this model.
    assert score["value"] == pytest.approx(100 * (np.mean(values) - baseline) / (1 - baseline), abs=0.1)
