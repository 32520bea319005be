"""Weighted sources, the paper's presets, and the content of training batches."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from accelerate import Accelerator, PartialState
from fixtures import copy_format1

import bodies
from mogic import MoGIC, MogicError, Motion
from mogic.data import Dataset, build
from mogic.errors import MogicWarning
from mogic.inference.text_generation import generate_intentions
from mogic.models.network import Network
from mogic.models.sampler import draw_unmasking_schedule
from mogic.representations.rotations import decode_joints
from mogic.training import PRESETS, get_recipe, train
from mogic.training.clips import ClipSampler, TrainingClip
from mogic.training.examples import ExampleBuilder
from mogic.training.generator import GeneratorStage


@pytest.fixture
def train_briefly(small_encoders, tmp_path):
    def run_training(data, settings=(), **options):
        settings = (
            small_encoders
            | {"autoencoder.steps": 1, "generator.steps": 2, "generator.foreign_context": 0}
            | dict(settings)
        )
        train(data, tmp_path / "run", "tiny", settings=settings, device="cpu", **options)
        return tmp_path / "run"

    return run_training


@pytest.fixture
def examples(monkeypatch):
    """Every example that training builds."""
    built = []
    build_example = ExampleBuilder.build_example

    def record_example(*arguments):
        built.append(build_example(*arguments))
        return built[-1]

    monkeypatch.setattr(ExampleBuilder, "build_example", record_example)
    return built


def build_dataset(directory, captions, **options):
    for index, caption in enumerate(captions):
        Motion(bodies.make_standing_motion(2, left_arm=60 + index).joints, text=caption).save(
            directory / f"{index}.npz"
        )
    return build(directory, directory.with_suffix(".data"), frames=False, **options).directory


def get_source(directory):
    return Dataset(directory).index.takes[0].source


def test_weight_multiplies_clip_probability_regardless_of_caption_count():
    features = np.zeros((8, 67), np.float32)
    clips = [TrainingClip(features, ("a", "b", "c"), "x", False), TrainingClip(features, ("d",), "y", False)]
    clips.append(TrainingClip(features, ("e",), "z", False))
    sampler = ClipSampler(clips, [], get_recipe("tiny", {"source_weights": {"y": 3, "z": 0}}))
    assert sampler.compute_source_ratios() == pytest.approx({"x": 0.25, "y": 0.75, "z": 0})
    counts = Counter(caption for _, caption in sampler.draw_batch(np.random.default_rng(0), 12_000, 1, 0))
    assert counts == pytest.approx({"a": 1000, "b": 1000, "c": 1000, "d": 9000}, rel=0.1)


def test_extra_dataset_is_sampled_and_reported(train_briefly, examples, tmp_path, capsys):
    primary = build_dataset(tmp_path / "primary", ["a person walks"])
    extra = build_dataset(tmp_path / "extra", ["a person walks slowly"])
    train_briefly(primary, add_data=[extra], weights={get_source(extra): 3})
    assert f"{get_source(primary)} 25.0%, {get_source(extra)} 75.0%" in capsys.readouterr().err
    assert {example.caption for example in examples} == {"a person walks", "a person walks slowly"}
    with pytest.raises(MogicError, match="source_weights"):
        train_briefly(primary, add_data=[extra])
    with pytest.raises(MogicError, match="other data"):
        train_briefly(primary)


def test_invalid_sources_are_refused(cli, tmp_path):
    primary = build_dataset(tmp_path / "primary", ["a person walks"])
    for options, cause in [
        (["--add-data", build_dataset(tmp_path / "extra", ["walks"], fps=30)], "--fps 20"),
        (["--weight", "missing=2"], "no source 'missing'"),
        (["--weight", "2"], "SOURCE=W"),
        (["--weight", f"{get_source(primary)}=0"], "weight 0"),
        (["--weight", f"{get_source(primary)}=-1"], "source_weights"),
        (["--set", "generator.described=0.2"], "mogic data synthesize"),
    ]:
        result = cli("train", primary, "-o", "run", *options)
        assert result.code == 1 and cause in result.err
        assert not (tmp_path / "run").exists()


def test_clip_with_unmirrorable_caption_is_not_mirrored(train_briefly, examples, tmp_path):
    captions = ["hebt die linke Hand", "a person raises the left hand"]
    train_briefly(build_dataset(tmp_path / "takes", captions), {"generator.steps": 4})
    observed = set()
    for example in examples:
        left_height, right_height = decode_joints(example.features)[:, 20:, 1].mean(0)
        observed.add((example.caption, "left" if left_height > right_height else "right"))
    assert observed == {(captions[0], "left"), (captions[1], "left"), ("a person raises the right hand", "right")}


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_keep_captions_as_written(preset):
    settings = get_recipe(preset).generator
    assert not settings.reworded and not settings.mend_sides


@pytest.mark.parametrize("preset", ["paper-humanml3d", "paper-mo440h"])
def test_paper_presets_have_no_additions(preset):
    recipe = get_recipe(preset)
    assert recipe.generator.spans == 0 and recipe.generator.telling_mask > 0
    with torch.device("meta"):
        assert Network(recipe.model).generator.transformer.length is None
    sampling = recipe.model.settings({"rounds": 3})
    schedule = draw_unmasking_schedule([np.ones(49, bool)], [np.random.default_rng(0)], 2, sampling)
    assert (schedule.rounds == 0).sum() == round(49 * (1 - np.cos(np.pi / 6)))


def test_finished_run_without_checkpoints_is_refused(train_briefly, tmp_path):
    data = build_dataset(tmp_path / "takes", ["a person walks"])
    run = train_briefly(data, {"model.transformer.length_input": False})
    weights = (run / "model.safetensors").read_bytes()
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(MogicError, match=r"generator\.pt is missing"):
        train_briefly(data, {"model.transformer.length_input": False})
    assert (run / "model.safetensors").read_bytes() == weights
    model = MoGIC.from_pretrained(run, device="cpu")
    assert model.config.format_version == 2 and len(model.generate("walks", seconds=1)) == 20


def test_format1_run_warns_once_and_keeps_its_settings(tmp_path, recwarn):
    root = copy_format1(tmp_path / "format1")
    settings = json.loads((root / "run_settings.json").read_bytes())
    for _ in range(2):
        train(root / "dataset", root / "run", settings=settings, pause_after=1, device="cpu", quiet=True)
    assert sum(item.category is MogicWarning and "format-1 run" in str(item.message) for item in recwarn) == 1
    assert json.loads((root / "run/run.json").read_bytes())["recipe"]["generator"]["reworded"] == 0.5


def test_intention_depends_only_on_first_half_of_motion_and_frames(run, dataset, tmp_path, monkeypatch):
    compute_losses = GeneratorStage.compute_losses
    losses = {}

    def probe(stage, generator, batch):
        def compute_loss(**changes):
            return compute_losses(stage, generator, batch._replace(**changes))["intention"].item()

        if not losses:
            targets = batch.text_targets
            assert (targets.observed_mask.sum(1) == batch.token_counts // 2).all() and targets.masked.any()
            # Frames are 20 rows apart, and the first can be up to 10 rows before the crop.
            assert (targets.frames.lengths <= (4 * targets.observed_mask.sum(1) + 29) // 20).all()
            assert 0 < targets.frames.lengths.sum() < batch.frames.lengths.sum()
            observed = targets.observed_mask.repeat_interleave(4, 1)[..., None]
            negated_frames = targets.frames._replace(vectors=-targets.frames.vectors)
            losses["baseline"] = compute_loss()
            losses["prompt"] = compute_loss(prompt_ids=batch.prompt_ids.flip(1))
            losses["all frames"] = compute_loss(frames=batch.frames._replace(vectors=-batch.frames.vectors))
            losses["second half"] = compute_loss(features=torch.where(observed, batch.features, -batch.features))
            losses["length"] = compute_loss(token_counts=batch.token_counts - 3)
            losses["first half"] = compute_loss(features=torch.where(observed, -batch.features, batch.features))
            losses["first frames"] = compute_loss(text_targets=targets._replace(frames=negated_frames))
        return compute_losses(stage, generator, batch)

    monkeypatch.setattr(GeneratorStage, "compute_losses", probe)
    settings = {"generator.steps": 1, "generator.video": 0.5, "precision": "float32"}
    train(dataset, tmp_path, "finetune-text", start_from=run, settings=settings, device="cpu", quiet=True)
    assert [name for name, loss in losses.items() if loss != losses["baseline"]] == ["first half", "first frames"]

    backend = MoGIC.from_pretrained(tmp_path, device="cpu").backend
    frames = torch.randn(2, backend.config.vision.width).numpy()
    features = backend.config.representation.encode(bodies.make_walk(2))
    mixed = generate_intentions(backend, [None, features, features], 1, [frames, frames, None])
    assert all(mixed) and mixed[2:] == generate_intentions(backend, [features], 1)


def test_second_run_in_one_process_ignores_the_previous_device(train_briefly, tmp_path):
    Accelerator(cpu=True).state.device = PartialState().device = torch.device("meta")
    run = train_briefly(build_dataset(tmp_path / "takes", ["a person walks"]))
    assert (run / "model.safetensors").exists() and PartialState().device.type == "cpu"
