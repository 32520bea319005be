import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bodies
import encoders
from mogic import MoGIC, MogicError, Motion
from mogic.data import build
from mogic.training import train


@pytest.fixture
def briefly(dataset, small_encoders):
    def call(directory, data=dataset, settings=(), **options):
        short = small_encoders | {"autoencoder.steps": 4, "generator.steps": 4}
        return train(data, directory, "tiny", settings=short | dict(settings), device="cpu", quiet=True, **options)

    return call


def weights(directory):
    """The exported model, and the generator's own float32 weights."""
    return load_file(directory / "model.safetensors") | torch.load(directory / "checkpoints/generator.pt")["model"]


def test_trained_model_follows_its_prompts(model):
    def mean(prompt, measure):
        return np.mean(
            [
                measure(motion.joints)
                for motion in model.generate([prompt] * 6, seconds=4 if "walks" in prompt else 2, seed=0)
            ]
        )

    assert mean("a person walks forward", lambda joints: joints[-1, 0, 2]) > 2
    assert mean("a person walks backward", lambda joints: joints[-1, 0, 2]) < -2
    assert mean("left hand", lambda joints: abs(joints[-1, 0, 2])) < 1
    # Which hand is beyond so short a run. The bundled model's tests cover sides.
    assert mean("left hand", lambda joints: joints[:, 20:, 1].mean()) > 0.25 + mean(
        "a person walks forward", lambda joints: joints[:, 20:, 1].mean()
    )


def test_lengths_are_learned(model):
    walk, hand = model.generate(["a person walks forward", "left hand"], seed=0)
    assert (walk.seconds, hand.seconds) == pytest.approx((3.8, 2), abs=0.55)


def test_logs_show_falling_losses(run):
    log = EventAccumulator(str(run / "logs"), purge_orphaned_data=False).Reload()
    for name in ("autoencoder/train_loss", "autoencoder/val_loss", "generator/train_loss", "generator/val_loss"):
        assert log.Scalars(name)[-1].value < log.Scalars(name)[0].value


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_pausing_and_resuming_gives_the_same_weights(briefly, tmp_path, optimizer):
    settings = {"generator.optimizer": optimizer, "model.transformer.width": 96}
    assert briefly(tmp_path / "whole", settings=settings)
    assert [briefly(tmp_path / "parts", settings=settings, pause_after=2) for _ in range(4)] == [False] * 3 + [True]
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_finished_run_can_be_extended(briefly, tmp_path):
    briefly(tmp_path / "whole")
    briefly(tmp_path / "parts", settings={"generator.steps": 2})
    briefly(tmp_path / "parts")
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_time_budget_ends_with_a_model(briefly, tmp_path):
    assert briefly(tmp_path, settings={"autoencoder.steps": 10**9, "generator.steps": 10**9}, minutes=0.01)
    assert len(MoGIC.from_pretrained(tmp_path).generate("walks", seconds=1)) == 20


def test_other_run_or_directory_is_not_modified(briefly, takes, tmp_path):
    briefly(tmp_path / "run")
    with pytest.raises(MogicError, match="seed = 0, not 1"):
        briefly(tmp_path / "run", settings={"seed": 1})
    with pytest.raises(MogicError, match="other data"):
        briefly(tmp_path / "run", build(takes, tmp_path / "set", fps=30).directory)
    with pytest.raises(MogicError, match="not a training run"):
        briefly(tmp_path / "set")


def test_diverging_run_keeps_its_checkpoint(briefly, tmp_path):
    briefly(tmp_path)
    before = weights(tmp_path)
    with pytest.raises(MogicError, match="not finite"):
        briefly(tmp_path, settings={"generator.steps": 50, "generator.learning_rate": 1e20})
    torch.testing.assert_close(weights(tmp_path), before)


def test_one_short_take_at_30_fps_trains_with_clip(briefly, tmp_path):
    Motion(bodies.make_walk(0.5).joints, text="a person walks").save(tmp_path / "in/a.npz")
    encoders.save_small_dual_encoder(tmp_path / "clip", "CLIP")
    data = build(tmp_path / "in", tmp_path / "set", fps=30).directory
    briefly(tmp_path / "run", data, {"model.text_encoder": str(tmp_path / "clip")})
    motion = MoGIC.from_pretrained(tmp_path / "run").generate("a person walks", seconds=2)
    assert (motion.fps, len(motion)) == (30, 60)


def test_caption_past_the_limit_is_reported(cli, encoder, tmp_path):
    for name, text in (("long", "walks " * 60), ("short", "walks")):
        Motion(bodies.make_walk(1).joints, text=text).save(tmp_path / f"in/{name}.npz")
    cli("data", "build", "in", "-o", "set")
    options = ["--preset", "tiny", "--set", f"model.text_encoder={encoder}", "--pause-after", 1]
    result = cli("train", "set", "-o", "run", *options)
    assert result.code == 0
    assert "too long" in result.err and "long.npz" in result.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--preset", "huge"], "no preset 'huge'"),
        (["--set", "generator.bach=3"], "no setting 'generator.bach'"),
        (["--set", "generator.batch=0"], "generator.batch = 0"),
        (["--minutes", "-1"], "minutes"),
        (["--device", "abacus"], "abacus"),
    ],
)
def test_bad_options_write_nothing(cli, dataset, tmp_path, options, cause):
    result = cli("train", dataset, "-o", "run", *options)
    assert (result.code, list(tmp_path.iterdir())) == (1, [])
    assert cause in result.err


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_signal_pauses_with_a_checkpoint(dataset, encoder, tmp_path):
    command = [sys.executable, "-m", "mogic", "train", dataset, "-o", tmp_path, "--preset", "tiny"]
    command += ["--set", f"model.text_encoder={encoder}", "--set", "autoencoder.steps=100000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(tmp_path.glob("logs/*")):
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert "Paused" in process.communicate(timeout=120)[1]
    assert process.returncode == 130
    assert torch.load(tmp_path / "checkpoints/autoencoder.pt")["step"] > 0


def test_clips_may_lack_captions_or_frames(briefly, tmp_path):
    for number, text in enumerate(["a person walks", None, "a person walks forward", None]):
        Motion(bodies.make_walk(3 + number).joints, text=text).save(tmp_path / f"in/{number}.npz")
    bodies.make_walk(1).save(tmp_path / "in/3.mp4")
    for name, frames, renderings in (("a", True, 0), ("b", False, 0), ("c", False, 3)):
        data = build(tmp_path / "in", tmp_path / f"{name}-set", frames=frames).directory
        briefly(tmp_path / name, data, {"generator.renderings": renderings})
        config = MoGIC.from_pretrained(tmp_path / name).config
        assert (len(config.tasks), config.uses_keypoints) == (5, not (frames or renderings))


def test_intention_head_learns_in_one_step_of_four(briefly, tmp_path):
    heads = []
    for steps in (1, 4, 5):
        briefly(tmp_path, settings={"generator.steps": steps})
        heads.append(weights(tmp_path)["intention.t5.shared.weight"])
    assert torch.equal(heads[0], heads[1]) and not torch.equal(heads[1], heads[2])


@pytest.mark.parametrize(
    ("fps", "options", "cause"),
    [
        (30, ["--from", "RUN"], "build the data set with --fps 20"),
        (20, ["--from", "RUN", "--set", "model.head.width=8"], "model.head.width cannot be set"),
        (20, ["--from", "missing"], "no model directory missing"),
        (20, ["--preset", "teach"], "name one with --from"),
        (20, ["--ablation", "experts-9"], "no ablation 'experts-9'"),
    ],
)
def test_invalid_start_model_writes_nothing(cli, run, tmp_path, fps, options, cause):
    Motion(bodies.make_walk(1).joints, text="walks").save(tmp_path / "in/a.npz")
    build(tmp_path / "in", tmp_path / "set", fps=fps, frames=False)
    result = cli("train", "set", "-o", "new", *(run if option == "RUN" else option for option in options))
    assert (result.code, (tmp_path / "new").exists()) == (1, False)
    assert cause in result.err
