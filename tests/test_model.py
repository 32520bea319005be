"""The paper's equations against plain loops and closed forms."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import encoders
from mogic import MogicError
from mogic.models.attention import MixtureOfAttention, compute_expert_attention
from mogic.models.backend import Embeddings, SamplerInputs
from mogic.models.conditions import EmbeddingBatch
from mogic.models.config import ExpertConfig, SamplingConfig
from mogic.models.layers import apply_gated_residual
from mogic.models.network import Network
from mogic.models.sampler import draw_unmasking_schedule, integrate_flow
from mogic.models.text_encoder import TextEncoder
from mogic.models.torch_backend import TorchBackend, round_up_shapes
from mogic.training import PRESETS, get_recipe
from plain_sampler import plain_sample

CPU = torch.device("cpu")


def plain_expert(query, keys, values, expert):
    """Equations 2 and 3 for one query, over real tokens only."""
    weights = torch.softmax(keys @ query / len(query) ** 0.5, 0).tolist()
    order = sorted(range(len(weights)), key=lambda j: -weights[j])
    k = 1
    while k < len(order) and sum(weights[j] for j in order[:k]) < expert.threshold:
        k += 1
    top = order[: min(max(k, expert.k_min), expert.k_max or len(order))]
    return sum(weights[j] * values[j] for j in top) / sum(weights[j] for j in top)


experts = st.builds(
    lambda least, more, threshold: ExpertConfig(k_min=least, k_max=more and least + more, threshold=threshold),
    st.integers(0, 7),
    st.none() | st.integers(1, 6),
    st.sampled_from([0.05, 0.5, 0.8, 1.0]),
)


@given(st.integers(0, 999), experts, st.booleans())
def test_adaptive_scope_matches_a_plain_loop(seed, expert, training):
    torch.manual_seed(seed)
    query, key, value = (1.5 * torch.randn(3, 2, count, 4, dtype=torch.float64) for count in (5, 9, 9))
    lengths = [9, 4, 1]
    valid = torch.arange(9) < torch.tensor(lengths)[:, None]
    result = compute_expert_attention(query.requires_grad_(training), key, value, valid, expert)
    for b, h, n in np.ndindex(3, 2, 5):
        expected = plain_expert(query[b, h, n].detach(), key[b, h, : lengths[b]], value[b, h], expert)
        torch.testing.assert_close(result[b, h, n], expected)


def test_mixture_sums_its_experts():
    torch.manual_seed(0)
    scopes = [ExpertConfig(), ExpertConfig(k_min=1, k_max=6, threshold=0.8), ExpertConfig(k_min=6, k_max=10)]
    mixture, x, conditions = MixtureOfAttention(4, 1, scopes), 3 * torch.randn(1, 1, 4), 3 * torch.randn(1, 12, 4)
    queries, memory = mixture.query(x)[0, 0].split(4), mixture.key_value(conditions)[0].split(4, -1)
    summed = sum(plain_expert(queries[e], memory[2 * e], memory[2 * e + 1], scopes[e]) for e in range(3))
    result = mixture(x, mixture.project_memory(conditions), torch.ones(1, 12, dtype=torch.bool))
    torch.testing.assert_close(result[0, 0], mixture.out(summed))


def test_gated_residual_is_equation_1():
    x, alpha, beta, gamma = torch.randn(4, 3, 8, generator=torch.Generator().manual_seed(0))
    normalised = (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True, correction=0) + 1e-5).sqrt()
    result = apply_gated_residual(x, torch.cat([alpha - 1, beta, gamma], -1), torch.tanh)
    torch.testing.assert_close(result, x + gamma * torch.tanh(alpha * normalised + beta))


@pytest.mark.parametrize("draws", [1, 200], ids=["ode", "sde"])
def test_solvers_reach_a_gaussian_whose_velocity_is_known(draws):
    mean, std = 2.0, 0.5

    def velocity(x, step):
        t = 1 - step / 200
        return (t - (1 - t) * std**2) / ((1 - t) ** 2 * std**2 + t**2) * (x - (1 - t) * mean) - mean

    noise = torch.randn(draws, 20_000, 1, generator=torch.Generator().manual_seed(0))
    result = integrate_flow(velocity, noise, 200)
    assert (result.mean().item(), result.std().item()) == pytest.approx((mean, std), abs=0.015)
    correlation = np.corrcoef(result[:, 0], noise[0, :, 0])[0, 1]
    assert correlation > 0.999 if draws == 1 else correlation < 0.9


def random_network(**changes):
    torch.manual_seed(0)
    network = Network(get_recipe("tiny", {"model.text_width": 16, **changes}).model).eval()
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network


@pytest.mark.parametrize(("guidance", "limit"), [(1, None), (4.5, None), (4.5, 0.05)])
@pytest.mark.parametrize("scopes", [[], [{}], [{"k_min": 1, "k_max": 6, "threshold": 0.8}, {}]])
@torch.no_grad()
def test_sampler_matches_the_plain_sampler(guidance, limit, scopes):
    network = random_network(**{"model.transformer.experts": scopes})
    config = network.config
    settings = SamplingConfig(rounds=6, steps=4, guidance=guidance, guidance_limit=limit)
    text = EmbeddingBatch.stack([torch.randn(9, 16)])
    latents = torch.randn(1, 23, config.autoencoder.latent)
    schedule = draw_unmasking_schedule([np.arange(23) >= 5], [np.random.default_rng(0)], latents.shape[-1], settings)
    expected = plain_sample(network.generator, text, latents, schedule, settings)
    frames = Embeddings.stack([None], config.frame_width)
    controls = np.zeros((1, 23, config.control_width), np.float32)
    exact_inputs = SamplerInputs(text.vectors.numpy(), text.lengths.numpy(), *frames, controls)
    for inputs, variant in [(exact_inputs, schedule), round_up_shapes(exact_inputs, schedule)]:
        result = torch.from_numpy(TorchBackend(network).sample_latents(inputs, latents.numpy(), variant, settings))
        torch.testing.assert_close(result, expected, atol=1e-4, rtol=0)
        assert torch.equal(result[0, :5], latents[0, :5])
        assert (result[0, 5:] != latents[0, 5:]).all()


@given(st.integers(1, 80), st.integers(1, 30))
def test_every_token_is_revealed_and_no_round_is_idle(tokens, rounds):
    plan = draw_unmasking_schedule(
        [np.ones(tokens, bool)], [np.random.default_rng(0)], 2, SamplingConfig(rounds=rounds)
    )
    assert set(plan.rounds[0].tolist()) == set(range(min(tokens, rounds)))


@torch.no_grad()
def test_padding_does_not_reach_the_autoencoder():
    autoencoder, tokens = random_network().autoencoder, torch.arange(10)[None] < 3
    features, latents = torch.randn(1, 40, 142), torch.randn(1, 10, 16)
    torch.testing.assert_close(autoencoder.encode(features, tokens)[:, :3], autoencoder.encode(features[:, :12]))
    torch.testing.assert_close(autoencoder.decode(latents, tokens)[:, :12], autoencoder.decode(latents[:, :3]))


@pytest.mark.parametrize(("preset", "layers"), [("paper-humanml3d", 1), ("paper-mo440h", 2)])
def test_paper_presets_build_the_published_sizes(preset, layers):
    with torch.device("meta"):
        generator = Network(PRESETS[preset]().model).generator
    assert (len(generator.transformer.layers), generator.transformer.width) == (layers, 384)
    assert [block[0].out_features for block in generator.head.blocks] == [1280] * 10


@pytest.mark.parametrize("family", ["Bert", "CLIP", "Siglip"])
def test_text_encoders_ignore_padding_and_cut_nothing(tmp_path, family):
    whole = (
        encoders.save_small_bert(tmp_path) if family == "Bert" else encoders.save_small_dual_encoder(tmp_path, family)
    )
    encoder = TextEncoder(str(tmp_path), CPU)
    short, long = encoder.tokenize("a person walks"), encoder.tokenize("a person walks forward and then very slowly")
    (alone,) = encoder.embed([short])
    assert alone.shape == (1 + 5, 32)
    torch.testing.assert_close(encoder.embed([long, short])[1], alone)
    if family != "Bert":
        padded = short if family == "CLIP" else short + [0] * 15
        torch.testing.assert_close(alone[0], whole.text_model(torch.tensor([padded])).pooler_output[0])
    with pytest.raises(MogicError, match=r"52 tokens.*at most"):
        encoder.tokenize("walks " * 50)


@torch.no_grad()
def test_siglip_encoding_matches_the_reference_implementation():
    name, text = "google/siglip-base-patch16-224", "A person walks."
    encoder = TextEncoder(name, CPU)
    inputs = transformers.AutoTokenizer.from_pretrained(name)([text], padding="max_length", return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(name).text_model(**inputs).pooler_output[0]
    torch.testing.assert_close(encoder.embed([encoder.tokenize(text)])[0][0], expected)
