import csv
import random
import re

import numpy as np
import pytest

import bodies
from mogic import Motion
from mogic.animation import mirror_caption
from mogic.data.augmentation.phrases import list_example_prompts
from mogic.evaluation.obedience import evaluate_obedience
from mogic.evaluation.rules import satisfies_rule
from mogic.evaluation.suite import CASES, GAME_CASES, PLAIN_CASES


def concatenate_motions(first, second):
    return Motion(np.concatenate([first.joints, second.joints + first.joints[-1, 0] * [1, 0, 1]]))


def make_jump():
    joints = bodies.make_standing_motion(2).joints.copy()
    joints[..., 1] += (0.3 - 4.9 * (np.arange(40) / 20 - 1) ** 2).clip(min=0)[:, None] - joints[..., 1].min()
    return Motion(joints)


@pytest.mark.parametrize(
    ("motion", "expected"),
    [
        (bodies.make_walk(3, speed=1.15, facing=130), {"walk", "forward"}),
        (bodies.make_walk(3, speed=0.6), {"walk", "forward", "slow"}),
        (bodies.make_walk(3, speed=1.6, fps=30), {"walk", "forward", "brisk"}),
        (bodies.make_walk(3, speed=3), {"run", "running"}),
        (bodies.make_walk(3, speed=-0.7), {"backward"}),
        (bodies.make_walk(2, speed=0, sideways=-0.5, facing=90), {"step right"}),
        (bodies.make_walk(2, speed=0, turn=45), {"turn left"}),
        (bodies.make_walk(2, turn=-45), {"turn right", "walk and turn right"}),
        (bodies.make_walk(2, speed=3, turn=45), {"turn left", "run and turn left", "run"}),
        (bodies.make_walk(2, speed=0, turn=25), set()),
        (bodies.make_walk(2, speed=0, turn=70), set()),
        (bodies.make_walk(2, speed=0, turn=92), {"turn around"}),
        (bodies.make_walk(9, speed=1.2, turn=60), {"circle"}),
        (bodies.make_walk(3, speed=0, turn=120), {"spin"}),
        (bodies.make_walk(6, speed=1.2, turn=-60), {"circle", "circle right"}),
        (bodies.make_standing_motion(2), {"still"}),
        (bodies.make_standing_motion(2, left_arm=80), {"still", "raise left hand"}),
        (make_jump(), {"jump", "jump in place"}),
        (concatenate_motions(bodies.make_walk(2, speed=1.2), bodies.make_walk(2, speed=-1.2)), {"forward, backward"}),
        (concatenate_motions(bodies.make_walk(2, speed=-1.2), bodies.make_walk(2, speed=1.2)), set()),
    ],
)
def test_synthetic_motion_passes_exactly_expected_rules(motion, expected):
    assert {case.name for case in PLAIN_CASES if satisfies_rule(case.rule, motion)} == expected


@pytest.mark.parametrize(
    ("take", "expected"),
    [
        ("mesh2motion/head_nod", {"nod"}),
        ("secondlife/no_head", {"shake head"}),
        ("secondlife/express_shrug", {"shrug"}),
        ("rocketbox/f_claphands_01", {"clap"}),
        ("mesh2motion/fighting_idle", {"guard"}),
        ("mesh2motion/bow", {"bow"}),
        ("quaternius/crouch_fwd_loop", {"crouch walk"}),
        ("quaternius/crouch_idle_loop", {"crouch idle"}),
        ("quaternius/death01", {"die"}),
        ("quaternius/roll_rm", {"roll"}),
        ("quaternius/push_loop", {"push"}),
        ("quaternius/sprint_loop", {"sprint"}),
        ("quaternius/idle_loop", set()),
        ("quaternius/walk_loop", set()),
    ],
)
def test_real_take_passes_exactly_expected_game_rules(shared, take, expected):
    motion = Motion.load(shared / "mocap" / f"{take}.npz")
    cases = [case for case in GAME_CASES if case.group != "negation"]
    assert {case.name for case in cases if satisfies_rule(case.rule, motion)} == expected


@pytest.mark.parametrize(
    ("count", "expected"), [(0, {"no jump"}), (1, set()), (2, {"two jumps"}), (3, {"three jumps"}), (4, set())]
)
def test_jump_rules_count_flights(count, expected):
    motion = Motion(np.concatenate([make_jump().joints[:2], *[make_jump().joints] * count]))
    assert {case.name for case in CASES if " jump" in case.name and satisfies_rule(case.rule, motion)} == expected


def test_obedience_report_reflects_training_actions(model):
    result = evaluate_obedience(
        model, "report", samples=2, training_captions=["Somebody is standing completely still.", "run"]
    )
    assert len(result["prompts"]) >= 40
    assert result["seen_in_training"] == ["somebody is standing completely still"]
    assert result["groups"]["jump"] == 0, "the synthetic takes have no jumps"
    turns = result["turns"]
    assert {abs(turn["expected"]) for turn in turns.values()} == {45, 90, 135, 180, 360}
    # With 2 samples the median is the mean, whose error cannot exceed the mean error.
    median_error = np.mean([abs(turn["median"] - turn["expected"]) for turn in turns.values()])
    assert 0 < median_error <= result["turn_error_degrees"]["mean"] + 1e-6
    assert result["groups"]["turn"] < 0.5, "the training takes have no turns"
    assert result["pass"]["mean"] == pytest.approx(np.mean(list(result["prompts"].values())))


def normalize_text(text):
    return " ".join(re.findall(r"\w+", text.lower()))


PROMPTS = [normalize_text(text) for case in CASES for text in (case.tune, case.report)]


def find_leaked_prompts(captions):
    texts = {normalize_text(text) for caption in captions for text in (caption, mirror_caption(caption))}
    return {prompt for prompt in PROMPTS if " " in prompt} & texts


def test_prompts_are_unique():
    assert len(set(PROMPTS)) == len(PROMPTS)


def test_prompts_are_absent_from_computed_captions():
    assert find_leaked_prompts([CASES[-1].report.upper()])
    assert not find_leaked_prompts(list_example_prompts(20_000, random.Random(0)))


def test_prompts_are_absent_from_mocap_captions(shared):
    captions = []
    for table in (shared / "mocap").rglob("*.csv"):
        with table.open(encoding="utf-8-sig") as file:
            captions += [row["caption"] for row in csv.DictReader(file) if row.get("caption")]
    assert captions
    assert not find_leaked_prompts(captions)
