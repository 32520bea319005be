import csv
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings
from safetensors.numpy import load_file, save_file

import bodies
import encoders
from mogic import MoGIC
from mogic.cli import main
from mogic.data import build
from mogic.training import train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"
# No test downloads the pose model. Without this file, tracking is an error.
os.environ.setdefault("MOGIC_POSE_MODEL", str(SHARED_DIRECTORY / "models/pose_landmarker_full.task"))


@pytest.fixture(scope="session")
def shared():
    """Real data that cannot be distributed with the project."""
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("needs the real samples in ../shared")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return str(encoders.save_small_bert(tmp_path_factory.mktemp("encoder")))


@pytest.fixture(scope="session")
def small_encoders(encoder, tmp_path_factory):
    """Settings that make training download nothing."""
    images = encoders.save_small_dino(tmp_path_factory.mktemp("images"))
    return {"model.text_encoder": encoder, "model.vision.encoder": str(images)}


@pytest.fixture(scope="session")
def takes(tmp_path_factory):
    """A directory of synthetic takes with a captions table."""
    directory = tmp_path_factory.mktemp("takes")
    rows = [("file", "caption", "split")]
    for number in range(12):
        kinds = {
            "a person walks forward": bodies.make_walk(4, speed=0.9 + number / 50),
            "a person walks backward": bodies.make_walk(4, speed=-0.9 - number / 50),
            "left hand": bodies.make_standing_motion(2, left_arm=70 + number),
        }
        for kind, (caption, motion) in enumerate(kinds.items()):
            motion.save(directory / f"{kind}_{number}.npz")
            rows.append((f"{kind}_{number}.npz", caption, "val" if number == 0 else "train"))
    with (directory / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return directory


@pytest.fixture(scope="session")
def dataset(takes, tmp_path_factory):
    return build(takes, tmp_path_factory.mktemp("data") / "set").directory


@pytest.fixture(scope="session")
def run(dataset, small_encoders, tmp_path_factory):
    """A tiny model trained on the synthetic takes. MOGIC_TEST_MODEL names an earlier one, to save that minute."""
    if cached_directory := os.environ.get("MOGIC_TEST_MODEL"):
        return Path(cached_directory)
    directory = tmp_path_factory.mktemp("runs") / "tiny"
    train(dataset, directory, "tiny", settings=small_encoders, device="cpu", quiet=True)
    return directory


@pytest.fixture(scope="session")
def model(run):
    return MoGIC.from_pretrained(run, device="cpu")


@pytest.fixture(scope="session")
def keypoint_run(run, tmp_path_factory):
    """The tiny model without its frame embeddings, so that it follows video through keypoints."""
    directory = tmp_path_factory.mktemp("keypoint_run")
    config = json.loads((run / "config.json").read_text())
    config["vision"] = None
    config["intention"]["from_frames"] = False
    config["tasks"].remove("video")
    (directory / "config.json").write_text(json.dumps(config))
    weights = load_file(run / "model.safetensors")
    save_file(
        {name: value for name, value in weights.items() if ".vision." not in name}, directory / "model.safetensors"
    )
    return directory


@pytest.fixture(scope="session")
def keypoint_model(keypoint_run):
    return MoGIC.from_pretrained(keypoint_run, device="cpu")


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs `mogic ARGS` in an empty directory. An exception that would print a traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["mogic", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code or 0, out=out, err=err)

    return run_command
