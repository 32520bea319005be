"""`mogic data synthesize`: computed captions and composed motion, written as an ordinary data set."""

import random
import re
from collections import defaultdict

import numpy as np
import pytest

import bodies
from mogic import MogicError, Motion
from mogic.animation.actions import Action
from mogic.animation.humanoid import HEAD, PELVIS
from mogic.animation.signals import KinematicSignals
from mogic.data import TakeInput, synthesize, write_dataset
from mogic.data.augmentation.composition import compose_segments
from mogic.data.augmentation.phrases import PHRASES, build_sentence
from mogic.data.augmentation.segments import ActionSegment
from mogic.evaluation import rules
from mogic.representations.rotations import features_to_motion, motion_to_features


def make_segment(motion, name, detail=""):
    return ActionSegment(motion_to_features(motion), (Action(0, len(motion), name, detail),))


def compose(*segments):
    return compose_segments(segments, 20, 10, random.Random(0))


def make_standing_motion(angles):
    return Motion(bodies.compute_joint_positions(np.tile([0, bodies.PELVIS_HEIGHT, 0], (len(angles), 1)), angles))


def make_left_arm_lift():
    angles = bodies.make_relaxed_angles(40)
    angles[:, 16, 2] += 160 * np.sin(np.linspace(0, np.pi, 40)) ** 4
    return make_standing_motion(angles)


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    takes = [
        TakeInput("walk", "studio", bodies.make_walk(4, 1.1), ["a jaunty gait"]),
        TakeInput("idle", "studio", bodies.make_standing_motion(3)),
        TakeInput("salute", "studio", make_left_arm_lift(), ["a person salutes"]),
        TakeInput("held-out", "studio", bodies.make_walk(4, -1), ["a person moonwalks"], split="val"),
    ]
    return write_dataset(tmp_path_factory.mktemp("source") / "set", takes, fps=20, origin="test").directory


@pytest.fixture(scope="module")
def clips_by_source(source_directory, tmp_path_factory):
    dataset = synthesize(source_directory, tmp_path_factory.mktemp("synthetic") / "set", clips=100)
    clips = defaultdict(list)
    for clip in dataset.clips("train"):
        clips[dataset.index.takes[clip.take].source].append((dataset.motion(clip), clip.captions))
    return clips


def test_every_source_is_written_from_the_train_split_only(clips_by_source):
    counts = {source: len(clips) for source, clips in clips_by_source.items()}
    assert counts == pytest.approx({"described": 22, "composed": 26, "joined": 32, "extended": 12, "layered": 8}, abs=1)
    for motion, captions in (clip for clips in clips_by_source.values() for clip in clips):
        assert motion.has_rotations and motion.seconds <= 10
        assert KinematicSignals(motion).velocity[:, 2].min() > -0.3 and "moonwalk" not in " ".join(captions)


def test_layered_clip_has_the_gesture_and_the_gait(clips_by_source):
    for motion, captions in clips_by_source["layered"]:
        assert rules.satisfies_rule(rules.walks_forward, motion) and KinematicSignals(motion).hands[:, 0].max() > 0.3
        assert all("salutes" in caption and "walking" in caption for caption in captions)


def test_extended_gait_keeps_its_speed_and_caption(clips_by_source):
    gaits = [motion for motion, captions in clips_by_source["extended"] if captions == ("a jaunty gait",)]
    assert max(motion.seconds for motion in gaits) > 5
    assert [KinematicSignals(motion).speed.mean() for motion in gaits] == pytest.approx([1.1] * len(gaits), abs=0.05)


def test_command_is_seeded_and_replaces_nothing_unasked(cli, source_directory, tmp_path):
    for name in ("a", "b"):
        assert cli("data", "synthesize", source_directory, "-o", name, "--clips", 5).code == 0
    first, second = (next((tmp_path / name).glob("features-*")).read_bytes() for name in "ab")
    assert first == second
    assert "--force" in cli("data", "synthesize", source_directory, "-o", "a", "--clips", 5, "--seed", 1).err
    with pytest.raises(MogicError, match="is the input data set"):
        synthesize(source_directory, source_directory, overwrite=True)


@pytest.mark.parametrize(
    ("gait", "speed", "expected_rules"),
    [
        ("walk", 1.1, {"walk": rules.walks_forward, "walk_turn": rules.walks_and_turns_left}),
        ("walk", 1.1, {"walk_circle": rules.circles_left}),
        ("run", 3, {"run": rules.is_running, "run_turn": rules.runs_and_turns_left}),
        ("run", 3, {"run_turn_around": rules.turns_around}),
    ],
)
def test_short_gait_becomes_long_gaits_and_curves_to_the_named_side(gait, speed, expected_rules):
    source = make_segment(bodies.make_walk(2, speed, turn=10), gait)
    largest_step = np.abs(np.diff(source.features[:, 3:138], axis=0)).max()
    segments = compose(source)
    for name, rule in expected_rules.items():
        selected = [segment for segment in segments if [action.name for action in segment.actions] == [name]]
        assert len(selected) >= 10
        for features, (action,) in selected[:10]:
            sided_rule = rules.mirror_rule(rule) if action.detail == "right" else rule
            assert rules.satisfies_rule(sided_rule, features_to_motion(features, 20))
            assert np.abs(np.diff(features[:, 3:138], axis=0)).max() < 1.3 * largest_step
    assert {len(segment.features) for segment in segments if segment.is_cyclic} == {200}


def test_turn_keeps_its_angle_at_any_clip_length():
    angles = bodies.make_relaxed_angles(40)
    angles[:, 0, 1] = np.interp(np.arange(40), [8, 32], [0, 90])
    segments = compose(
        make_segment(make_standing_motion(angles), "turn", "left"),
        make_segment(bodies.make_standing_motion(1.5), "still"),
        make_segment(bodies.make_walk(2), "walk"),
    )
    for names in (["turn"], ["walk_turn"], ["walk", "walk_turn", "walk"]):
        selected = [features for features, actions in segments if [action.name for action in actions] == names]
        motions = [features_to_motion(features, 20) for features in selected[:30]]
        assert np.ptp([motion.seconds for motion in motions]) > 3
        assert all(78 < abs(rules.measure_turn_degrees(motion)) < 102 for motion in motions), names


def test_runner_leans_into_a_curve():
    circles = [
        one for one in compose(make_segment(bodies.make_walk(2, 3), "run")) if one.actions[0].name == "run_circle"
    ]
    assert circles
    for features, (action,) in circles[:10]:
        pose = features_to_motion(features, 20).joints[0]
        assert (pose[HEAD, 0] - pose[PELVIS, 0]) * (1 if action.detail == "left" else -1) > 0.05


def test_motion_without_a_stride_is_not_extended():
    assert (
        compose(make_segment(bodies.make_standing_motion(3), "walk"))
        == []
        == compose(make_segment(bodies.make_walk(0.7), "walk"))
    )


def test_repeat_count_and_sides_match_the_caption():
    rng = random.Random(0)
    alternating, repeated = [], []
    for features, actions in compose(make_segment(make_left_arm_lift(), "raise", "left")):
        signals = KinematicSignals(features_to_motion(features, 20))
        left, right = (signals.find_intervals(hand > 0.2) for hand in signals.hands.T)
        caption = build_sentence([actions], rng, plain=True)
        (alternating if len(actions) == 2 else repeated).append((left, right, actions, caption))
    assert alternating and repeated
    for left, right, _, caption in alternating:
        assert len(left) == len(right) == 1 and left < right and caption.index("left") < caption.index("right")
    for left, right, (action,), _ in repeated:
        assert (len(left), right) == (action.times, [])
    counts = {"twice": 2, "three": 3, "four": 4}
    stated = [(counts[word], len(left)) for left, _, _, caption in repeated for word in counts if word in caption]
    assert len(stated) > 10 and all(expected == actual for expected, actual in stated)


def test_phrase_depends_on_adjacent_actions():
    def build_captions(*names):
        rng = random.Random(0)
        sources = [(Action(0, 0, name, "left"),) for name in names]
        return " ".join(build_sentence(sources, rng, plain=True) for _ in range(40))

    assert "walks back" in build_captions("turn_around", "walk") and "walks back" not in build_captions("kick", "walk")
    assert "to a chair" in build_captions("walk", "sit_down") and "to a chair" not in build_captions("walk", "kick")


def test_every_phrase_is_complete_and_never_names_the_other_side():
    rng = random.Random(0)
    for key in PHRASES:
        name, _, detail = key.partition(" ")
        for _ in range(200):
            text = build_sentence([(Action(0, 0, name, detail or "left"),)], rng)
            assert not re.search(r"[*{}]", text) and (name == "balance" or not re.search(r"\bright\b", text)), text
