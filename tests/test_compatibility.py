"""Every release must open the format version 1 files in `fixtures/format1/`. Fix the code, never the fixtures."""

import json

import numpy as np
import pytest
from fixtures import FIXTURE_DIRECTORY, copy_format1

from mogic import MoGIC, Motion
from mogic.data import Dataset, stats
from mogic.evaluation import evaluate
from mogic.training import train

PROMPT = "a person walks forward"


@pytest.fixture
def root(tmp_path):
    return copy_format1(tmp_path / "format1")


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def generate_joints(model_directory):
    model = MoGIC.from_pretrained(model_directory, device="cpu")
    return model.generate(PROMPT, seconds=2, seed=0, clean=False).joints


def assert_contains(actual, expected):
    """Compare nested dictionaries, allowing keys that a later release adds."""
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_contains(actual[key], value)
        else:
            assert actual[key] == value, key


def test_model_keeps_its_tasks_and_output(root):
    model = MoGIC.from_pretrained(root / "model", device="cpu")
    assert set(model.config.tasks) == {"text", "video", "inbetween", "intention", "caption"}
    with np.load(root / "expected_outputs.npz") as expected:
        np.testing.assert_allclose(generate_joints(root / "model"), expected["model"], atol=1e-3)


def test_evaluator_gives_the_same_scores(root):
    skip = ["multimodality", "reconstruction", "baseline", "novelty", "obedience"]
    report = evaluate(root / "dataset", root / "model", evaluator=root / "evaluator", repeats=1, skip=skip)
    for row, scores in read_json(root / "expected_scores.json").items():
        actual = {metric: report["metrics"][row][metric]["mean"] for metric in scores}
        assert actual == pytest.approx(scores, rel=1e-2, abs=1e-3)


def test_dataset_keeps_its_splits_and_frames(root):
    assert_contains(stats(Dataset(root / "dataset")), read_json(root / "expected_stats.json"))


def test_dataset_keeps_its_features(root):
    (path,) = (FIXTURE_DIRECTORY / "format1/dataset").glob("features-*.f32")
    np.testing.assert_array_equal(Dataset(root / "dataset").features, np.fromfile(path, "<f4").reshape(-1, 67))


def test_dataset_keeps_its_captions(root, cli):
    assert cli("evaluate", root / "dataset", "--split", "test", "--list-prompts", "prompts.csv").code == 0
    actual, expected = (
        path.read_text(encoding="utf-8-sig") for path in (root.parent / "prompts.csv", root / "expected_prompts.csv")
    )
    assert actual == expected


def test_dataset_keeps_its_labels(root, cli):
    pending = cli("data", "review", root / "dataset").out.splitlines()
    assert len(pending) == 1
    assert "the person walks slowly" in pending[0]
    # The accepted, pending and corrected labels count as captions; the rejected one does not.
    caption_count = stats(Dataset(root / "dataset"))["captions"]
    assert caption_count == 48 + 3
    assert cli("data", "review", root / "dataset", "--accept", 2).code == 0
    assert stats(Dataset(root / "dataset"))["captions"] == caption_count + 1


def test_paused_run_opens_as_a_model(root):
    with np.load(root / "expected_outputs.npz") as expected:
        np.testing.assert_allclose(generate_joints(root / "run"), expected["run"], atol=1e-3)


def test_paused_run_resumes_from_its_checkpoint_and_finishes(root):
    paused_joints = generate_joints(root / "run")
    options = {"settings": read_json(root / "run_settings.json"), "device": "cpu", "quiet": True}
    # The checkpoint is at step 5 of 8. A run that restarted would not finish within 2 + 1 steps.
    assert not train(root / "dataset", root / "run", "base", pause_after=2, **options)
    assert train(root / "dataset", root / "run", "base", pause_after=1, **options)
    assert np.abs(generate_joints(root / "run") - paused_joints).max() > 0


def test_training_starts_from_the_model(root, cli):
    weights = (root / "model/model.safetensors").read_bytes()
    options = ["--steps", 2, "--set", "generator.rehearsals=4", "--set", "generator.batch=8", "--device", "cpu"]
    result = cli("train", root / "dataset", "-o", root / "finetuned", "--from", root / "model", *options)
    assert result.code == 0, result.err
    source, finetuned = (
        MoGIC.from_pretrained(root / name, device="cpu").generate(PROMPT, seconds=2, seed=0, clean=False, guidance=2)
        for name in ("model", "finetuned")
    )
    assert 0 < np.abs(finetuned.joints - source.joints).mean() < 0.05
    assert (root / "model/model.safetensors").read_bytes() == weights


@pytest.mark.parametrize("suffix", [".npz", ".json"])
@pytest.mark.parametrize(
    ("stem", "fps", "text", "cycle"), [("plain", 30, None, None), ("loop", 20, "a person walks forward, café", (0, 1))]
)
def test_motion_loads_exactly(root, suffix, stem, fps, text, cycle):
    motion = Motion.load(root / "motions" / f"{stem}{suffix}")
    with np.load(root / "expected_joints.npz") as expected:
        np.testing.assert_array_equal(motion.joints, expected[f"{stem}{suffix}"], strict=True)
    assert (motion.fps, motion.text, motion.cycle) == (fps, text, cycle)
