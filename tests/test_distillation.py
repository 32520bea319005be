import numpy as np
import pytest
import torch

from mogic import MoGIC, MogicError
from mogic.inference.generation import GenerationRequest
from mogic.models.packing import pack_linear_layers
from mogic.training import train

PROMPTS = ["a person walks forward", "a person walks backward", "left hand"]


@pytest.fixture(scope="module")
def distil(run, dataset, tmp_path_factory):
    def call(steps):
        settings = {"generator.steps": steps, "generator.batch": 16, "generator.warmup": 5}
        train(
            dataset,
            directory := tmp_path_factory.mktemp("fast"),
            "distil",
            start_from=run,
            settings=settings,
            device="cpu",
            quiet=True,
        )
        return directory

    return call


def test_distilled_head_matches_guided_sampling_and_keeps_the_original_head(distil, model):
    def features(one, **sampling):
        return np.array(
            list(one.generate_features([GenerationRequest(prompt, seconds=3) for prompt in PROMPTS * 4], 0, **sampling))
        )

    fresh, trained = (MoGIC.from_pretrained(distil(steps), device="cpu") for steps in (1, 200))
    slow = features(model)
    assert np.abs(features(trained) - slow).mean() < 0.8 * np.abs(features(fresh) - slow).mean()
    assert (trained.config.tasks, trained.resolve_sampling().guidance, trained.resolve_sampling().steps) == (
        model.config.tasks,
        1,
        2,
    )
    for sampling in ({"distilled": False}, {"guidance": 2}):
        np.testing.assert_allclose(features(trained, **sampling), slow, atol=1e-5)
    for one, cause in ((trained, "guidance is fixed"), (model, "not distilled")):
        with pytest.raises(MogicError, match=cause):
            one.generate(PROMPTS, distilled=True, guidance=5)


def test_further_training_drops_the_stale_distilled_head(distil, dataset, tmp_path):
    settings = {"generator.steps": 1, "generator.rehearsals": 4}
    train(dataset, tmp_path, start_from=distil(1), settings=settings, device="cpu", quiet=True)
    assert MoGIC.from_pretrained(tmp_path).config.distilled is None


@torch.no_grad()
def test_packed_layers_give_the_same_result_and_follow_their_weights():
    layer, x = torch.nn.Linear(70, 30), torch.randn(3, 5, 140)[..., ::2]
    pack_linear_layers(layer)
    for _ in range(2):
        torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)
        layer.weight.mul_(2)
