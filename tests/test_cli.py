"""The parts of the command line that need no model."""

import os
import subprocess
import sys
import warnings
from dataclasses import fields

import numpy as np
import pytest

import bodies
from mogic import MogicError, Motion
from mogic.animation.humanoid import ANKLES
from mogic.cli.option_groups import DATASET_READING, WRITING
from mogic.errors import MogicWarning
from mogic.io import ReadOptions, WriteOptions
from mogic.validation import parse_timeline_step


class StubModel:
    """Records the prompts that the command line passes, and returns a walk for each."""

    def stream(self, prompts, **options):
        self.prompts = prompts
        return [bodies.make_walk(0.5) for _ in prompts]


@pytest.fixture
def stub_model(monkeypatch):
    model = StubModel()
    monkeypatch.setattr("mogic.cli.generate.load_model", lambda source, device: model)
    return model


def test_help_shows_option_groups_without_heavy_imports():
    command = [sys.executable, "-X", "importtime", "-m", "mogic", "inbetween", "--help"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | {"PYTHONUTF8": "1"})
    imported_packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "typer" in imported_packages
    assert not imported_packages & {"numpy", "scipy", "torch", "transformers"}
    expected_order = ["Visual input", "--image", "Writing", "--fps", "Sampling", "--rounds", "Reading", "--source-fps"]
    assert sorted(expected_order, key=result.stdout.index) == expected_order


@pytest.mark.parametrize(("group", "options_type"), [(DATASET_READING, ReadOptions), (WRITING, WriteOptions)])
def test_option_group_declares_every_api_option(group, options_type):
    expected_names = {field.name for field in fields(options_type)} - {"targets"}  # These come from --constraints.
    assert {field.name for field in fields(group.declaration)} == expected_names


def test_only_explicit_options_reach_the_api(cli, monkeypatch):
    calls = {}

    def record_load(path, **options):
        calls["load"] = options
        return bodies.make_walk(1)

    monkeypatch.setattr(Motion, "load", record_load)
    monkeypatch.setattr(Motion, "save", lambda motion, path, **options: calls.update(save=options))
    cli("convert", "in.npy", "-o", "out.bvh", "--source-fps", 30, "--animation", "Run", "--fps", 60)
    assert calls == {"load": {"fps": 30, "animation": "Run"}, "save": {"overwrite": False, "fps": 60}}
    cli("convert", "in.npy", "-o", "out.bvh")
    assert calls == {"load": {}, "save": {"overwrite": False}}


def test_clean_removes_foot_sliding_on_the_input_rig(cli, tmp_path):
    standing = bodies.make_standing_motion(2).resample(60)
    sliding = standing.transform(0, np.linspace([0, 0, 0], [0.05, 0, 0], len(standing)))
    sliding.save(tmp_path / "in.bvh", names="mixamo", unit="cm")
    assert cli("clean", "in.bvh", "-o", "out.bvh").code == 0
    source, result = (Motion.load(tmp_path / name) for name in ("in.bvh", "out.bvh"))
    assert (result.skeleton.names, result.fps, len(result)) == (source.skeleton.names, source.fps, len(source))
    assert np.ptp(source.joints[:, ANKLES, 0], axis=0).min() > 0.045
    assert np.ptp(result.joints[:, ANKLES, 0], axis=0).max() < 0.01


def test_warning_is_printed_once_on_one_line(cli, monkeypatch):
    def load_with_warning(path):
        for _ in range(2):
            warnings.warn("the frame rate\nwas assumed", MogicWarning, stacklevel=1)
        return bodies.make_walk(1)

    monkeypatch.setattr(Motion, "load", load_with_warning)
    result = cli("convert", "in.npy", "-o", "out.npz")
    assert (result.code, result.out, result.err) == (0, "out.npz\n", "Warning: the frame rate was assumed\n")


def test_keyboard_interrupt_prints_no_traceback(cli, monkeypatch):
    def raise_interrupt(path):
        raise KeyboardInterrupt

    monkeypatch.setattr(Motion, "load", raise_interrupt)
    result = cli("convert", "in.npy", "-o", "out.npz")
    assert (result.code, result.err) == (130, "")


@pytest.mark.parametrize(
    ("first_count", "listing"), [(3, "out/a-3.npz"), (10, "out/a-01.npz, out/a-02.npz, out/a-03.npz and 7 more")]
)
def test_stale_numbered_files_are_reported_and_kept(cli, stub_model, tmp_path, first_count, listing):
    arguments = ["generate", "walk", "--seed", 0, "-o", "out/a.npz", "--force", "--count"]
    assert cli(*arguments, first_count).err == ""
    result = cli(*arguments, 2)
    assert (result.code, result.err.count("\n")) == (0, 1)
    assert result.err.replace(os.sep, "/").endswith(f"left unchanged: {listing}\n")
    assert (tmp_path / f"out/a-{first_count}.npz").exists()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_prompt_file_ignores_bom_blank_lines_and_padding(cli, stub_model, tmp_path, newline):
    (tmp_path / "prompts.txt").write_bytes(newline.join(["\ufeffwalk,\xa0 then run ", "", "\twave"]).encode())
    assert cli("generate", "--prompts", "prompts.txt", "-o", "a.npz").code == 0
    assert stub_model.prompts == ["walk, then run", "wave"]


def test_single_column_table_is_unquoted(cli, stub_model, tmp_path):
    (tmp_path / "prompts.csv").write_text('"walk, then run"\n\nwave,\n')
    assert cli("generate", "--prompts", "prompts.csv", "-o", "a.npz").code == 0
    assert stub_model.prompts == ["walk, then run", "wave"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("prompts.txt", "walk\nwave".encode("utf-16"), "as UTF-8 text"),
        ("prompts.txt", "walk\nwave".encode("utf-16-le"), "line 1 of prompts.txt contains a control character"),
        ("prompts.txt", b"walk\n\n---\n", "line 3 of prompts.txt is blank or has no words"),
        ("prompts.txt", b" \n", "contains no prompts"),
        ("prompts.csv", b"prompt,seconds\nwalk,2\n", "line 1 of prompts.csv has several columns"),
        ("prompts.csv", b"walk;2\n", "line 1 of prompts.csv has several columns"),
        ("prompts.csv", b"Prompts\nwalk\n", "starts with the header 'Prompts'"),
        ("prompts.json", b'["walk", "wave"]', "not a .json file"),
    ],
)
def test_invalid_prompt_file_is_rejected(cli, stub_model, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    result = cli("generate", "--prompts", name, "-o", "a.npz")
    assert result.code == 1
    assert cause in result.err


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("walk:20sec", ("walk", 20)),
        ("walk: 2 seconds", ("walk", 2)),
        ("walk : 1,5 S.", ("walk", 1.5)),
        ("walk: 1:30", ("walk", 90)),
        ("walk: 0:02.5", ("walk", 2.5)),
        ("walk: 1.5 min", ("walk", 90)),
        ("walk:500ms", ("walk", 0.5)),
        ("walk\N{FULLWIDTH COLON}\N{FULLWIDTH DIGIT TWO}", ("walk", 2)),
        ("dance: salsa:4", ("dance: salsa", 4)),
        ("dance: the robot's moves", ("dance: the robot's moves", None)),
        ("count to 3:4", ("count to 3", 4)),
        ("take 3 steps", ("take 3 steps", None)),
        ("walk:", ("walk", None)),
    ],
)
def test_timeline_step_has_the_stated_duration(step, expected):
    assert parse_timeline_step(step) == expected


@pytest.mark.parametrize(
    "step",
    [
        *("walk: 2, wave: 3", "walk: 2, wave", "walk: 40 frames", "walk: two seconds", "walk: 2-3"),
        *("walk: 1:75", "walk: 0:01:30", "walk 1:30", "walk: 1:30 min"),
    ],
)
def test_ambiguous_timeline_step_is_named_in_the_error(step):
    with pytest.raises(MogicError, match=f"cannot parse the step '{step}'"):
        parse_timeline_step(step)


def test_duration_without_a_colon_is_reported():
    with pytest.warns(MogicWarning, match="duration is predicted"):
        assert parse_timeline_step("walk for 3 seconds") == ("walk for 3 seconds", None)
