"""Move sets, built with the bundled model unless a test needs controls."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bodies
from hand_rigs import write_character
from mogic import MoGIC, MogicError, Motion
from mogic.animation import STANDARD_SKELETON
from mogic.animation.geometry import compute_heading, rotate_about_y
from mogic.animation.retargeting import retarget
from mogic.errors import MogicWarning
from mogic.movesets import build_move_set
from mogic.movesets.definition import load_move_set
from mogic.movesets.gait import smooth_seam

ROOT = Path(__file__).parents[1]
IDLE = '[clips.idle]\nprompt = "a person stands still"\nseconds = 1\nloop = true\n'
WAVE = '[clips.wave]\nprompt = "a person waves"\nseconds = 1.5\n'
CLIPS = f"""
{IDLE}
[clips]
walk = {{ prompt = "a person walks forward", loop = true }}
run = {{ prompt = "a person runs forward", loop = true, seconds = 2 }}
punch = {{ prompt = "a person punches", seconds = 2 }}
turn = {{ prompt = "a person turns 90 degrees to the left", seconds = 2 }}
death = {{ prompt = "a person falls to the ground", end_in_idle = false }}
rise = {{ prompt = "a person gets up from the floor", seconds = 3, start_in_idle = false }}
"""


@pytest.fixture(scope="module")
def bundled_model():
    return MoGIC.from_pretrained(device="cpu")


@pytest.fixture(scope="module")
def clips(bundled_model, tmp_path_factory):
    """The animations of a move set on a character with fingers, read back from its file."""
    directory = tmp_path_factory.mktemp("move-set")
    write_character(directory / "hero.glb", leg_scale=0.8)
    (directory / "set.toml").write_text(f'character = "hero.glb"\nroot = "bone"\nroot_rotation = true\n{CLIPS}')
    result = build_move_set(directory / "set.toml", directory / "set.glb", model=bundled_model)
    return {name: Motion.load(directory / "set.glb", animation=name) for name in result.clips}


@pytest.fixture
def build(bundled_model, tmp_path):
    def call(text, output="set.glb", model=bundled_model, **options):
        (tmp_path / "set.toml").write_text(text, encoding="utf-8")
        return build_move_set(tmp_path / "set.toml", tmp_path / output, model=model, **options)

    return call


def get_local_pose(motion, frame):
    """Return the positions of all joints but the root bone, relative to the pelvis's floor position and heading."""
    pose = motion.select_frames(frame % len(motion), frame % len(motion) + 1)
    positions = pose.rig.compute_global_transforms([j for j, name in enumerate(pose.skeleton.names) if name != "Root"])
    return rotate_about_y(positions[0][0] - pose.joints[0, 0] * (1, 0, 1), -compute_heading(pose.joints, pose.fps)[0])


def measure_seam(loop):
    """Return the peak acceleration in the two frames at the seam, and in the six on either side."""
    acceleration = np.linalg.norm(np.diff(loop.select_frames(-8, 8).joints, 2, axis=0), axis=-1).mean(axis=1)
    return acceleration[6:8].max(), np.delete(acceleration, [6, 7]).max()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file() and path.suffix != ".toml"}


@pytest.mark.parametrize(
    ("name", "idle_frames"), [("punch", (0, -1)), ("turn", (0, -1)), ("death", (0,)), ("rise", (-1,))]
)
def test_one_shot_has_idle_pose_at_required_ends_only(clips, name, idle_frames):
    for frame in (0, -1):
        distances = np.linalg.norm(get_local_pose(clips[name], frame) - get_local_pose(clips["idle"], 0), axis=-1)
        assert (distances.max() < 0.02) == (frame in idle_frames)


def test_one_shot_has_requested_duration_and_heading(clips):
    for name, degrees in (("punch", 0), ("turn", 90)):
        heading = np.degrees(compute_heading(clips[name].joints, 30))
        assert len(clips[name]) == 60
        assert heading[-1] - heading[0] == pytest.approx(degrees, abs=1)


@pytest.mark.parametrize("name", ["walk", "run"])
def test_gait_is_straight_and_starts_on_left_foot(clips, name):
    assert clips[name].cycle[0] == pytest.approx(0, abs=1e-4)
    assert clips[name].cycle[1] > 0.5
    left_step, right_step = np.diff(clips[name].joints[:2, [7, 8], 2], axis=0)[0]
    assert right_step > 3 * abs(left_step)


def test_gait_without_seconds_is_one_stride(clips):
    lead = clips["walk"].joints[:, 7, 2] - clips["walk"].joints[:, 8, 2]
    assert np.count_nonzero((lead > 0) != np.roll(lead > 0, 1)) == 2


@pytest.mark.parametrize("name", ["idle", "walk", "run"])
def test_seam_is_no_rougher_than_neighbouring_frames(clips, name):
    seam, neighbours = measure_seam(clips[name])
    assert seam <= neighbours


def test_discontinuous_seam_is_smoothed():
    loop = replace(retarget(bodies.make_walk(1.1, fps=30), STANDARD_SKELETON), cycle=(0, 1.1))
    assert np.divide(*measure_seam(loop)) > 2
    assert np.divide(*measure_seam(smooth_seam(loop))) <= 1


def test_rerun_regenerates_only_changed_clips(build):
    assert build(IDLE + WAVE, "clips").generated == ["idle", "wave"]
    unchanged = build(IDLE + WAVE, "clips")
    assert (unchanged.generated, unchanged.written) == ([], [])
    edited = build(IDLE + WAVE + "seed = 1", "clips")
    assert edited.generated == ["wave"]
    assert [path.name for path in edited.written] == ["wave.glb", "contact-sheet.png"]
    assert build(IDLE + "seed = 2\n" + WAVE + "seed = 1", "clips").generated == ["idle", "wave"]
    with pytest.warns(MogicWarning, match=r"were kept: wave\.glb"):
        assert build(IDLE + "seed = 2\n", "clips").generated == []


def test_other_model_regenerates_clips(build, model):
    build(IDLE)
    assert build(IDLE, model=model).generated == ["idle"]


def test_unrecorded_or_modified_file_is_not_replaced(build, tmp_path):
    output = tmp_path / "set.fbx"
    output.write_bytes(b"the user's file")
    with pytest.raises(MogicError, match=r"set\.fbx already exists"):
        build(IDLE, "set.fbx")
    build(IDLE, "set.fbx", overwrite=True)
    assert len(Motion.load(output, animation="idle")) == 30
    output.write_bytes(b"edited")
    with pytest.raises(MogicError, match="modified after it was built"):
        build(IDLE + WAVE, "set.fbx")
    assert output.read_bytes() == b"edited"


def test_failed_build_keeps_earlier_outputs(build, tmp_path):
    write_character(tmp_path / "hero.glb")
    header = f'character = "hero.glb"\n{IDLE}'
    build(header, "clips")
    before = read_files(tmp_path / "clips")
    with pytest.raises(MogicError, match="already has an animation named 'rest'"):
        build(header + "seed = 1\n" + WAVE.replace("clips.wave", "clips.rest"), "clips")
    assert read_files(tmp_path / "clips") == before


def test_corrupt_cached_clip_is_regenerated(build, tmp_path):
    build(IDLE)
    next((tmp_path / ".set.glb.mogic").glob("*.npz")).write_bytes(b"truncated")
    assert build(IDLE).generated == ["idle"]


def test_idle_pose_is_read_from_file(build, tmp_path):
    bodies.make_standing_motion(1, left_arm=30).save(tmp_path / "pose.bvh")
    wave = build('idle = { file = "pose.bvh", time = 0.5 }\n' + WAVE).clips["wave"]
    np.testing.assert_allclose(
        get_local_pose(wave, -1), get_local_pose(bodies.make_standing_motion(1, left_arm=30), 0), atol=0.02
    )


def test_constraints_are_in_character_metres(build, model, tmp_path):
    write_character(tmp_path / "hero.glb", leg_scale=0.7)
    bodies.make_standing_motion(1).save(tmp_path / "pose.bvh")
    text = """
        character = "hero.glb"
        idle = { file = "pose.bvh" }
        clips.walk = { prompt = "a person walks", loop = true, seconds = 2, speed = 1.2, direction_degrees = 90 }
        [clips.press]
        prompt = "a person walks forward"
        seconds = 4
        constraints = [{ type = "joint_target", time = 3, joint = "right_wrist", position = [0, 0.9, 2] }]
    """
    walk, press = build(text, model=model).clips.values()
    np.testing.assert_allclose(walk.cycle, (2.4, 0), atol=1e-3)
    assert len(press) == 120
    np.testing.assert_allclose(press.joints[90, 21], (0, 0.9, 2), atol=0.02)
    np.testing.assert_allclose(get_local_pose(press, -1), get_local_pose(press, 0), atol=0.02)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (IDLE + "second = 2", "clips.idle.second: unknown key"),
        (IDLE.replace("1", '"1"'), "clips.idle.seconds = '1'"),
        (IDLE.replace("1", "nan"), "clips.idle.seconds = nan"),
        (IDLE + "[clips.run]", "clips.run.prompt: the key is missing"),
        (IDLE + 'hands = "claw"', "clips.idle.hands: hands is 'claw'"),
        (IDLE + "end_in_idle = false", "clips.idle: end_in_idle applies only to one-shots"),
        (IDLE + 'constraints = [{ type = "waypoint" }]', "clips.idle: constraints: constraint 1"),
        (IDLE + "turn_degrees = 90", "clips.idle: "),
        (IDLE + IDLE.replace("idle", "Idle"), "clips.Idle: the name differs only in case"),
        (IDLE.replace("idle", '"../idle"'), "clips.../idle: a name is"),
        (WAVE, "idle: one-shots start and end in the idle pose"),
        ('idle = { file = "missing.bvh" }\n' + WAVE, "idle: cannot read"),
        ('root = "feet"\n' + IDLE, "root is 'feet'"),
        (IDLE + IDLE, "line 5"),
    ],
)
def test_invalid_entry_is_named_before_model_is_loaded(tmp_path, text, message):
    (tmp_path / "set.toml").write_text(text)
    with pytest.raises(MogicError, match=re.escape(message)):
        build_move_set(tmp_path / "set.toml", tmp_path / "set.glb", model=tmp_path / "missing")
    assert [path.name for path in tmp_path.iterdir()] == ["set.toml"]


def test_example_is_valid():
    assert len(load_move_set(ROOT / "examples/third-person.toml").clips) == 25


def test_model_closes_rising_loop(bundled_model):
    stairs = bodies.make_walk(3).transform(0, np.outer(np.arange(60) / 60, [0, 1, 0]))
    loop = bundled_model.loop(stairs, seed=0)
    assert loop.cycle_displacement[1] == pytest.approx(1, abs=0.02)
    assert np.abs(np.diff(loop.repeat_cycles(2)[:, 0, 1])).max() < 0.08


def test_documented_examples_run(cli, tmp_path):
    page = (ROOT / "docs/move-sets.md").read_text("utf-8")
    blocks = dict(re.findall(r"```(toml|sh|python)\n(.*?)```", page, re.DOTALL))
    write_character(tmp_path / "hero.glb")
    (tmp_path / "moves.toml").write_text(blocks["toml"])
    for line in blocks["sh"].splitlines():
        result = cli(*line.split()[1:])
        assert (result.code, result.err) == (0, "Generated 4 of 4 clips.\n")
    variables = {}
    exec(blocks["python"], variables)
    assert variables["result"].written == []
    assert Motion.load(tmp_path / "clips/walk.gltf", animation="walk").fps == 60
