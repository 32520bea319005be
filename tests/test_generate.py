import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest

import bodies
from mogic import MoGIC, MogicError, Motion
from mogic.inference import SamplingOptions
from mogic.models.config import SamplingConfig
from mogic.models.text_encoder import TextEncoder

WALK = "a person walks forward"
HAND = "a person raises the left hand and then walks very very slowly"


@pytest.mark.parametrize("solver", ["ode", "sde"])
def test_seed_determines_motion(model, solver):
    first, repeated, other_seed, random_seed = (
        model.generate(WALK, seconds=2, seed=seed, solver=solver).joints for seed in (7, 7, 8, None)
    )
    np.testing.assert_array_equal(first, repeated)
    assert not np.allclose(first, other_seed, atol=1e-3)
    assert not np.allclose(first, random_seed, atol=1e-3)


@pytest.mark.parametrize("solver", ["ode", "sde"])
@pytest.mark.parametrize("seconds", [1.15, None, 12])
def test_motion_is_independent_of_its_batch(model, solver, seconds):
    single = model.generate(WALK, seconds=seconds, seed=3, solver=solver)
    batched = model.generate([WALK, HAND, WALK], seconds=[seconds, 21, seconds], seed=3, solver=solver)
    np.testing.assert_allclose(batched[0].joints, single.joints, atol=1e-4)
    assert not np.allclose(batched[2].joints, single.joints, atol=1e-3), "a repeated prompt gives a variation"


def test_noise_depends_on_item_index_across_batches(model):
    walks, mixed = (model.generate([first] * 33 + [WALK], seconds=1, seed=0) for first in (WALK, HAND))
    np.testing.assert_allclose(mixed[33].joints, walks[33].joints, atol=1e-4)
    assert not np.allclose(walks[33].joints, walks[1].joints, atol=1e-3)


@pytest.mark.parametrize(
    ("seconds", "frame_count"), [(0.05, 1), (0.35, 7), (4, 80), (9.8, 196), (10.05, 201), (33, 660)]
)
def test_frame_count_matches_duration(model, seconds, frame_count):
    assert model.generate(WALK, seconds=seconds, seed=0).joints.shape == (frame_count, 22, 3)


def test_explicit_cpu_device_overrides_available_gpu(run, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    model = MoGIC.from_pretrained(run, device="cpu")
    assert len(model.generate(WALK, seconds=1)) == 20
    assert model.device.type == model.text_encoder.device.type == "cpu"


def test_saved_model_generates_identical_motion(model, tmp_path):
    model.save_pretrained(tmp_path / "copy")
    assert {path.name for path in (tmp_path / "copy").iterdir()} == {"config.json", "model.safetensors"}
    copy = MoGIC.from_pretrained(tmp_path / "copy", device="cpu")
    np.testing.assert_array_equal(copy.generate(WALK, seed=0).joints, model.generate(WALK, seed=0).joints)


@pytest.mark.parametrize(
    ("name", "corrupt", "cause"),
    [
        ("model.safetensors", lambda content: content[:-100], "cannot load"),
        ("config.json", lambda content: content[:30], "cannot load"),
        ("config.json", lambda content: content.replace(b'"format_version": ', b'"format_version": 9'), "upgrade"),
        ("config.json", lambda content: content.replace(b'"latent": 16', b'"latent": 17'), "do not fit"),
        ("config.json", lambda content: content.replace(b'"rounds": 4', b'"rounds": 0'), "sampling.rounds = 0"),
    ],
)
def test_corrupt_model_error_names_the_cause(model, tmp_path, name, corrupt, cause):
    model.save_pretrained(tmp_path)
    (tmp_path / name).write_bytes(corrupt((tmp_path / name).read_bytes()))
    with pytest.raises(MogicError, match=cause):
        MoGIC.from_pretrained(tmp_path)


def test_cli_output_matches_api(cli, run, model, tmp_path):
    (tmp_path / "prompts.txt").write_text(f"\ufeff{WALK}\r\n\r\n  {HAND}\r\n")
    options = ["--count", 2, "--seed", 5, "--seconds", 1, "--model", run, "--device", "cpu"]
    result = cli("generate", "--prompts", "prompts.txt", "-o", "out/a.npz", "-o", "a.bvh", *options)
    assert len(result.out.splitlines()) == 8
    for number, expected in enumerate(model.generate([WALK, WALK, HAND, HAND], seconds=1, seed=5), 1):
        actual = Motion.load(tmp_path / f"out/a-{number}.npz")
        np.testing.assert_array_equal(actual.joints, expected.joints)
        assert actual.text == expected.text


@pytest.mark.parametrize("prompt", ['../a/b "walks" \\ $(x)', "walks" * 100, "con", "走" * 200])
def test_default_file_names_are_portable_and_unique(cli, run, tmp_path, prompt):
    for _ in range(2):
        assert cli("generate", prompt, "--model", run, "--seconds", 0.1).code == 0
    files = list(tmp_path.iterdir())
    assert len(files) == 6
    assert all(len(file.name.encode()) < 64 and file.stem.replace("-", "").replace("_", "").isalnum() for file in files)
    assert {Motion.load(file).text for file in tmp_path.glob("*.npz")} == {prompt}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["  "], "blank"),
        ([], "either a prompt"),
        ([WALK, "--seconds", "-1"], "seconds"),
        ([WALK, "--seconds", "1e9"], "seconds"),
        ([WALK, "--seconds", "nan"], "seconds"),
        ([WALK, "--seed", "-1"], "seed"),
        ([WALK, "-o", "a.xyz"], "unknown suffix '.xyz'"),
        ([WALK, "--model", "missing"], "no model directory missing"),
        ([WALK, "--model", "."], "no config.json"),
        ([WALK, "--device", "cuda:99"], "no device"),
        ([WALK, "--solver", "guess"], "solver"),
        (["--prompts", "missing.txt"], "missing.txt"),
        (["walks " * 60], "62 tokens"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(cli, run, tmp_path, arguments, cause):
    result = cli("generate", "-o", "out/a.npz", "--model", run, *arguments)
    assert (result.code, result.out, result.err.count("\n"), list(tmp_path.iterdir())) == (1, "", 1, [])
    assert cause in result.err


def test_failed_encoder_download_prints_one_line(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "model")
    config = json.loads((copy / "config.json").read_text()) | {"text_encoder": "sentence-transformers/all-MiniLM-L6-v2"}
    (copy / "config.json").write_text(json.dumps(config))
    offline_environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = [sys.executable, "-m", "mogic", "generate", WALK, "--model", copy, "-o", tmp_path / "a.npz"]
    result = subprocess.run(command, env=offline_environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "text encoder" in result.stderr and not (tmp_path / "a.npz").exists()


def test_sampling_options_match_the_sampling_config():
    assert SamplingOptions.__optional_keys__ == SamplingConfig.model_fields.keys()


@pytest.mark.parametrize("method", ["generate", "timeline", "inbetween", "loop", "predict_intention"])
def test_unknown_keyword_raises_mogic_error(model, method):
    argument = {"generate": WALK, "timeline": [(WALK, 1)]}.get(method, bodies.make_walk(1))
    with pytest.raises(MogicError, match="unknown keyword 'temprature'"):
        getattr(model, method)(argument, temprature=1)


def test_timeline_accepts_solver_steps(cli, run, model, tmp_path):
    assert cli("timeline", f"{WALK}:1", "--steps", 1, "--seed", 0, "-o", "a.npz", "--model", run).code == 0
    actual = Motion.load(tmp_path / "a.npz").joints
    np.testing.assert_allclose(actual, model.timeline([(WALK, 1)], seed=0, steps=1).joints, atol=1e-5)
    assert not np.allclose(actual, model.timeline([(WALK, 1)], seed=0).joints, atol=1e-3)


def test_concurrent_first_use_loads_the_text_encoder_once(run, model):
    new_model = MoGIC.from_pretrained(run, device="cpu")
    barrier = threading.Barrier(4)

    def generate_joints(seed):
        barrier.wait()
        return new_model.generate(WALK, seconds=1, seed=seed).joints

    with (
        patch.object(TextEncoder, "from_config", wraps=TextEncoder.from_config) as constructor,
        ThreadPoolExecutor(4) as pool,
    ):
        results = list(pool.map(generate_joints, range(4)))
    assert constructor.call_count == 1
    for seed, joints in enumerate(results):
        np.testing.assert_allclose(joints, model.generate(WALK, seconds=1, seed=seed).joints, atol=1e-5)


def test_edit_without_output_includes_the_input_format(cli, run, tmp_path):
    bodies.make_walk(1).save(tmp_path / "take.json")
    result = cli("inbetween", "take.json", "--model", run)
    assert result.out.split() == [f"take-inbetween{suffix}" for suffix in (".json", ".npz", ".bvh", ".gif")]


@pytest.mark.parametrize(
    "arguments", [["inbetween"], ["loop"], ["intent"], ["transition", "second.npz"]], ids=lambda arguments: arguments[0]
)
def test_edit_command_keeps_hierarchy_unit_and_frame_rate(cli, run, tmp_path, arguments):
    def read_header(name):
        """Return the BVH text before the first frame as tokens, without the frame count."""
        hierarchy, _, motion = (tmp_path / name).read_text().partition("MOTION")
        return [*hierarchy.split(), round(float(motion.split()[4]), 9)]

    bodies.make_walk(2, fps=60).save(tmp_path / "first.bvh", names="mixamo", unit="cm")
    bodies.make_walk(1).save(tmp_path / "second.npz")
    result = cli(arguments[0], "first.bvh", *arguments[1:], "-o", "out.bvh", "--seed", 0, "--model", run)
    assert result.code == 0, result.err
    assert read_header("out.bvh") == read_header("first.bvh")
