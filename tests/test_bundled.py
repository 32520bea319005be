"""The model and the evaluator that ship with the package."""

import csv
import re
import warnings

import numpy as np
import pytest

import bodies
from mogic import MoGIC, MogicError, Motion
from mogic.animation.humanoid import STANDARD_LENGTHS, compute_bone_lengths
from mogic.animation.signals import KinematicSignals
from mogic.constraints import JointTarget
from mogic.data import build
from mogic.errors import UnfamiliarPromptWarning
from mogic.evaluation import Protocol, load_evaluator, metrics
from mogic.evaluation import rules as r
from mogic.models.storage import find_model
from mogic.training import train

STARTS_RAISED = pytest.mark.xfail(reason="some samples start on an absent platform, 17 to 30 cm high", strict=True)


@pytest.fixture(scope="module")
def bundled():
    return MoGIC.from_pretrained(device="cpu")


def test_model_is_distilled_and_has_every_task_in_40_mb(bundled):
    assert set(bundled.config.tasks) == {"text", "video", "inbetween", "intention", "caption"}
    assert bundled.config.distilled and bundled.config.transformer.controls
    files = [*find_model(None).iterdir(), *find_model(None).with_name("pose_regressor").iterdir()]
    assert sum(file.stat().st_size for file in files) < 40e6


@pytest.mark.parametrize(
    ("prompt", "rule"),
    [
        ("a person walks in a circle", r.allow_either_side(r.circles_left)),
        ("a person walks backwards", r.moves_backward),
        ("a person raises their left hand", r.raises_left_hand),
        ("a person raises their right hand", r.mirror_rule(r.raises_left_hand)),
        ("a person runs", r.is_running),
        ("a person runs in a circle to the left", r.circles_left),
        ("a person runs and turns left", r.runs_and_turns_left),
        ("a person jumps repeatedly", r.jumps_repeatedly),
    ],
)
def test_plain_prompts_satisfy_their_rules(bundled, prompt, rule):
    assert sum(r.satisfies_rule(rule, motion) for motion in bundled.generate([prompt] * 8, seed=0)) >= 6


def test_diversity_increases_with_temperature(bundled):
    def measure_diversity(**sampling):
        joints = np.stack([m.joints for m in bundled.generate(["a person dances"] * 8, seconds=4, seed=0, **sampling)])
        return np.linalg.norm((joints - joints[:, :, :1]).std(0), axis=-1).mean()

    assert measure_diversity() > max(0.1, 1.2 * measure_diversity(temperature=0.2))


@pytest.mark.parametrize(
    "action",
    ["does a cartwheel", pytest.param("does a backflip", marks=STARTS_RAISED), "crawls", "swims", "lies down"],
)
def test_rare_actions_stay_near_the_floor(bundled, action):
    for motion in bundled.generate([f"a person {action}"] * 8, seed=0):
        assert motion.joints[:, 0, 1].max() < 2 and np.median(motion.joints[..., 1].min(1)) < 0.15


@pytest.mark.parametrize("action", ["walks", "does a cartwheel", "lies down"])
def test_raw_bones_are_rigid(bundled, action):
    joints = np.concatenate([m.joints for m in bundled.generate([f"a person {action}"] * 2, seed=0, clean=False)])
    assert np.abs(compute_bone_lengths(joints)[:, 1:] / STANDARD_LENGTHS[1:] - 1).max() < 1e-3


@pytest.mark.parametrize(("prompt", "speed"), [("a person walks", 0.6), ("a person jogs", 3), ("a person runs", 6)])
def test_speed_is_met_on_a_straight_line(bundled, prompt, speed):
    motion = bundled.generate(prompt, seconds=4, speed=speed, seed=0)
    x, _, z = (motion.joints[-1, 0] - motion.joints[0, 0]) * motion.fps / (len(motion) - 1)
    assert z == pytest.approx(speed, rel=0.03) and abs(x) < 0.03 * speed


def test_hand_reaches_a_target_behind_the_start(bundled):
    target = JointTarget(5, "right_wrist", (-1.5, 1.1, -2))
    motion = bundled.generate("a person walks over and presses a button", constraints=[target], seed=0)
    assert np.linalg.norm(motion.joints[100, target.joint_index] - target.position) < 0.02


def test_only_an_unfamiliar_prompt_gets_a_warning_with_suggestions(bundled, tmp_path):
    with warnings.catch_warnings(action="error"):
        bundled.generate(["a person walks in a circle", "punch", "somebody is crouching"], seconds=1, seed=0)
    bundled.save_pretrained(tmp_path / "copy")
    with pytest.warns(UnfamiliarPromptWarning, match="'the stock market crashed' is unlike .* nearest are '.+', '.+'"):
        MoGIC.from_pretrained(tmp_path / "copy").generate("the stock market crashed", seconds=1)
    (tmp_path / "copy/prompts.safetensors").write_bytes(b"truncated")
    with pytest.raises(MogicError, match=r"cannot load .*prompts\.safetensors"):
        MoGIC.from_pretrained(tmp_path / "copy")


def test_long_walk_and_run_keep_their_speed(bundled):
    walk, run = bundled.generate(["a person walks forward", "a person runs"], seconds=[60, 8], seed=0)
    assert (
        r.satisfies_rule(r.walks_forward, Motion(walk.joints[-100:]))
        and KinematicSignals(walk).speed[-100:].mean() > 0.7
    )
    assert KinematicSignals(run).speed.mean() > 2


def test_turn_angle_is_bounded_in_a_long_clip(bundled):
    motions = bundled.generate(["a person turns left"] * 16, seconds=6, seed=0)
    assert sum(r.satisfies_rule(r.turns_left, motion) for motion in motions) >= 12


def test_straight_run_is_not_captioned_as_a_turn(bundled):
    captions = bundled.caption(bundled.generate(["a person runs"] * 8, seed=0))
    assert sum(any(word in text for word in ("turn", "left", "right")) for text in captions) <= 1


def test_timeline_steps_occupy_their_intervals(bundled):
    joints = bundled.timeline(
        [("a person runs", 2), ("a person stands still", 2), ("a person jumps", 3)], seed=0
    ).joints
    assert r.satisfies_rule(r.is_running, Motion(joints[:40])) and r.satisfies_rule(r.is_jumping, Motion(joints[80:]))
    assert KinematicSignals(Motion(joints)).speed[75] < 0.3


def test_many_steps_stay_on_the_floor(bundled):
    joints = bundled.timeline([("a person jumps", 1), ("a person walks", 1)] * 15, seed=0).joints
    assert joints[-40:, :, 1].min() < 0.03 and joints[:, 0, 1].max() < 1.8


def test_video_alone_determines_the_action(bundled, tmp_path):
    cases = [
        ("a person crouches", r.is_crouching),
        ("a person walks forward", r.walks_forward),
        ("a person runs", r.is_running),
    ]
    for number, (prompt, rule) in enumerate(cases):
        Motion(bundled.generate(prompt, seconds=4, seed=0).joints).save(video := tmp_path / f"{number}.mp4")
        assert (
            sum(r.satisfies_rule(rule, motion) for motion in bundled.generate([None] * 8, video=video, seed=0)) >= 4
        ), prompt


def test_caption_names_the_action_and_attention_follows_word_order(bundled):
    assert "crawl" in bundled.caption(bundled.generate("a person crawls", seed=0))
    attention = bundled.attention(bundled.generate("someone walks and then squats", seconds=5, seed=0))
    assert attention.words == ["someone", "walks", "and", "then", "squats"] and attention.ends[-1] == 5
    np.testing.assert_allclose(attention.weights.sum(1), 1, atol=1e-5)
    early, late = attention.weights[:5].mean(0), attention.weights[-5:].mean(0)
    assert early[1] > late[1] and late[4] > early[4]


def test_long_prompts_are_not_truncated(bundled):
    filler = "a person walks forward and looks about, " * 16
    assert len(bundled.text_encoder.tokenize(filler)) > 128
    sits, jumps, plain = (
        bundled.generate(text, seconds=4, seed=0).joints for text in (filler + "sits", filler + "jumps", "walk")
    )
    assert not np.allclose(sits, jumps, atol=1e-3)
    np.testing.assert_allclose(bundled.generate(["walk", filler], seconds=[4, 10], seed=0)[0].joints, plain, atol=1e-3)
    with pytest.raises(MogicError, match="at most 512 tokens"):
        bundled.generate(filler * 5)


def test_evaluator_matches_real_clips_and_not_shuffled_ones(shared, tmp_path):
    with (shared / "mocap/captions.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.reader(file) if row[-1] in ("split", "test")]
    with (table := tmp_path / "captions.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    dataset = build(shared / "mocap", tmp_path / "set", table, files=list({row[0] for row in rows[1:]}), frames=False)
    protocol = Protocol(dataset, "test", load_evaluator(device="cpu"))
    rng = np.random.default_rng(0)
    draws = [draw for _ in range(4) for draw in protocol.sample_items(rng)]
    texts, motions = protocol.evaluator.embed_texts(draws), protocol.evaluator.embed_motions([d.real for d in draws])
    assert metrics.compute_r_precision(texts.main, motions.main)[2] >= 0.75
    assert metrics.compute_r_precision(rng.permutation(texts.main), motions.main)[2] == pytest.approx(3 / 32, abs=0.03)


def test_fine_tuning_adds_a_word_and_keeps_other_prompts(bundled, tmp_path):
    for number in range(6):
        angles = bodies.make_relaxed_angles(60 + 4 * number)
        angles[:, 16, 2], angles[:, 17, 2], angles[:, 3, 2] = 70, 0, 15 * np.sin(np.arange(len(angles)) / 4 + number)
        pose = bodies.compute_joint_positions(np.tile([0, bodies.PELVIS_HEIGHT, 0], (len(angles), 1)), angles)
        Motion(pose, text="a person does the glorp").save(tmp_path / f"takes/{number}.npz")
    data, brief = (
        build(tmp_path / "takes", tmp_path / "set", frames=False),
        {"steps": 80, "batch": 16, "rehearsals": 64},
    )
    settings = {f"generator.{name}": value for name, value in brief.items()}
    train(data.directory, tmp_path / "run", start_from="bundled", settings=settings, device="cpu", quiet=True)
    tuned = MoGIC.from_pretrained(tmp_path / "run", device="cpu")

    def count_glorps(model):
        hands = (
            KinematicSignals(motion).hands.mean(0) for motion in model.generate(["someone does a glorp"] * 8, seed=0)
        )
        return sum(left > 0.3 and abs(right) < 0.25 for left, right in hands)

    assert count_glorps(bundled) == 0 and count_glorps(tuned) >= 6
    run = bundled.generate("a person runs", seconds=3, seed=0)
    assert re.search("run|jog|sprint", tuned.caption(run)) and re.search("run|jog|sprint", tuned.intent(run))
    assert r.satisfies_rule(r.is_running, Motion(tuned.inbetween(run, "suffix", seed=0).joints[30:]))
    Motion(run.joints).save(video := tmp_path / "run.mp4")
    assert (
        sum(r.satisfies_rule(r.is_running, motion) for motion in tuned.generate([None] * 8, video=video, seed=0)) >= 4
    )
    for prompt, rule in (("a person runs", r.is_running), ("a person kicks with the left leg", r.kicks_left)):
        assert sum(r.satisfies_rule(rule, motion) for motion in tuned.generate([prompt] * 8, seed=0)) >= 6
