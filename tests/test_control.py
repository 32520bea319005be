"""Constraints in the API. The tiny model follows controls poorly, so this tests planning and refinement."""

import json
from dataclasses import replace

import numpy as np
import pytest
from fixtures import copy_format1
from test_rigs import make_random_skeleton

import bodies
from mogic import MoGIC, MogicError, Motion
from mogic.animation import STANDARD_SKELETON
from mogic.animation.geometry import compute_heading
from mogic.animation.retargeting import retarget
from mogic.constraints import ConstraintSet, JointTarget, Keyframe, RootPath, Waypoint, measure_errors
from mogic.evaluation.control import TOLERANCES, evaluate_control
from mogic.evaluation.physics import compute_physical_metrics
from mogic.inference import generation
from mogic.inference.generation import GenerationRequest
from mogic.representations.controls import create_controls, set_keypoint_controls

FORWARD = "a person walks forward"
BACKWARD = "a person walks backward"
HAND = "left hand"


def assert_within_tolerances(motion, **options):
    errors = measure_errors(motion, ConstraintSet(**options))
    assert errors
    assert not {name: error for name, error in errors.items() if error > TOLERANCES[name]}


def compute_max_step(joints):
    return np.linalg.norm(np.diff(joints, axis=0), axis=-1).max()


def compute_speed(motion, start, end):
    first, last = motion.joints[[round(start * motion.fps), round(end * motion.fps)], 0, ::2]
    return np.linalg.norm(last - first) / (end - start)


def create_pose(left_arm, yaw=0.0, position=(0, 0, 0)):
    pose = retarget(bodies.make_standing_motion(1, left_arm=left_arm), STANDARD_SKELETON).select_frames(10, 11)
    return pose.transform(yaw, np.array(position, float))


@pytest.fixture(scope="module")
def position_model(tmp_path_factory):
    return MoGIC.from_pretrained(copy_format1(tmp_path_factory.mktemp("control") / "format1") / "model", device="cpu")


@pytest.mark.parametrize("clean", [False, True])
def test_every_task_returns_rotations(model, clean):
    walk = bodies.make_walk(2)
    options = {"seed": 0, "clean": clean}
    motions = [
        model.generate(FORWARD, seconds=0.05, **options),
        model.generate(FORWARD, seconds=0.5, loop=True, **options),
        model.timeline([(FORWARD, 0.5), (HAND, 1.05)], loop=True, **options),
        model.loop(walk, **options),
        model.inbetween(walk, **options),
        model.transition(walk, walk, **options),
        model.predict_intention(walk, **options).motion,
    ]
    assert all(motion.has_rotations for motion in motions)
    assert [len(motion) for motion in motions] == [1, 10, 31, 40, 40, 100, 80]


def test_clean_output_slides_less_than_raw_output(model):
    raw, cleaned = (
        compute_physical_metrics(model.generate([HAND] * 4, seconds=2, seed=0, clean=clean))["support_foot_speed"]
        for clean in (False, True)
    )
    assert cleaned < 0.5 * raw


@pytest.mark.parametrize("prompt", [FORWARD, None])
@pytest.mark.parametrize(
    "options",
    [
        {"speed": 2.5},
        {"speed": 1.0, "direction_degrees": 90},
        {"turn_degrees": -135},
        {"constraints": [Waypoint(3, (-1, -2), 90)]},
        {"constraints": [RootPath([(0, 0), (0, 2), (1.5, 3.5)])]},
        {"constraints": [JointTarget(3, "right_wrist", (1, 1.2, 2), end_time=3.4)]},
        {"constraints": [Keyframe(0, create_pose(60, 1, (4, 0, 2))), Keyframe(3, create_pose(20, 0, (5, 0, 4)))]},
    ],
    ids=["speed", "direction", "turn", "waypoint", "path", "hand", "keyframes"],
)
def test_generated_motion_meets_constraints(model, prompt, options):
    assert_within_tolerances(model.generate(prompt, seconds=4, seed=0, **options), **options)


def test_constraints_apply_past_the_window_and_set_the_duration(model):
    constraints = [Waypoint(6, (0, 6)), Waypoint(14, (7, 8), 180)]
    motion = model.generate(FORWARD, constraints=constraints, seed=0)
    assert motion.seconds == 15 > model.config.window_seconds
    assert_within_tolerances(motion, constraints=constraints)


@pytest.mark.parametrize(
    ("options", "cycle"),
    [
        ({"speed": 1.5}, (0, 6)),
        ({"turn_degrees": 360}, (0, 0)),
        ({"constraints": [Waypoint(0, (2, 1), 90), Waypoint(4, (6, 1))]}, (4, 0)),
    ],
)
def test_constrained_loop_is_continuous(model, options, cycle):
    loop = model.generate(FORWARD, seconds=4, loop=True, seed=0, **options)
    assert loop.cycle == pytest.approx(cycle, abs=0.01)
    assert_within_tolerances(loop, **options)
    assert compute_max_step(loop.repeat_cycles(2)[79:81]) < 1.2 * compute_max_step(loop.joints)


def test_prompt_quantities_apply_unless_an_option_overrides_them(model):
    prompt = f"{FORWARD} at 2 m/s"
    assert_within_tolerances(model.generate(prompt, seconds=4, seed=0), speed=2)
    assert_within_tolerances(model.generate(prompt, seconds=4, speed=0.8, seed=0), speed=0.8)


def test_result_does_not_depend_on_other_batch_items(model):
    options = {"seconds": 2, "seed": 3, "loop": True, "clean": False}
    _, first = model.generate([HAND, "walk 2 metres"], **options)
    _, second = model.generate(["walk 3 metres", "walk 2 metres"], **options)
    np.testing.assert_allclose(first.joints, second.joints, atol=2e-3)


def test_timeline_steps_follow_their_own_quantities(model):
    steps = [("walk forward at 0.8 m/s", 3), ("walk forward at 2 m/s", 4), ("turn 90 degrees to the left", 2)]
    motion = model.timeline(steps, seed=0)
    assert compute_speed(motion, 0.5, 2.5) == pytest.approx(0.8, rel=0.05)
    assert compute_speed(motion, 4.5, 6.5) == pytest.approx(2, rel=0.05)
    assert_within_tolerances(motion.select_frames(139, 180), turn_degrees=90)
    with pytest.raises(MogicError, match="the turns of the steps conflict with loop"):
        model.timeline(steps, loop=True, seed=0)


def test_timeline_constraints_use_clip_time(model):
    constraints = [Waypoint(3, (2, 2)), JointTarget(4.5, "left_wrist", (2.4, 1.4, 2.4))]
    motion = model.timeline([(FORWARD, 3), (HAND, 2)], constraints=constraints, seed=0)
    assert_within_tolerances(motion, constraints=constraints)


@pytest.mark.parametrize("span", [(0, 3), (1, 4), (1, 5)])
def test_inbetween_meets_constraints_on_the_source_rig(model, span):
    source = retarget(bodies.make_walk(5, 0.6, fps=30), make_random_skeleton(1)).transform(0.7, np.array([3, 0.4, -2]))
    pelvis = source.joints[75, 0]
    constraints = [Waypoint(1.7, source.joints[51, 0, ::2] + 0.15), JointTarget(2.5, "left_wrist", pelvis + 0.25)]
    result = model.inbetween(source, [span], FORWARD, constraints=constraints, seed=0)
    assert result.skeleton is source.skeleton
    assert_within_tolerances(result, constraints=constraints)
    is_kept = (np.arange(150) < 30 * span[0]) | (np.arange(150) >= 30 * span[1])
    np.testing.assert_array_equal(result.local_rotations[is_kept], source.local_rotations[is_kept])
    assert compute_max_step(result.joints) < 0.25


def test_speed_and_turn_apply_to_spans_with_a_free_end(model):
    walk = bodies.make_walk(5)
    assert compute_speed(model.inbetween(walk, [(1, 5)], speed=2, seed=0), 2.5, 4.5) == pytest.approx(2, rel=0.05)
    assert compute_speed(model.inbetween(walk, [(0, 4)], speed=2, seed=0), 0.5, 2.5) == pytest.approx(2, rel=0.05)
    joined = model.transition(walk, walk, 2, turn_degrees=90, seed=0)
    assert np.degrees(compute_heading(joined.joints, 20)[170:220].mean()) == pytest.approx(90, abs=10)


@pytest.mark.parametrize("clean", [False, True])
def test_key_poses_are_joined_without_a_jump(model, clean):
    standing = create_pose(0)
    rotations = standing.compute_global_rotations()
    inverted = Motion.from_global_rotations(
        STANDARD_SKELETON, np.array([[0, 0.8, 0.5]]), np.diag([1, -1, -1]) @ rotations, 20
    )
    poses = Motion.concatenate([standing.select_frames(0, 30), create_pose(80).select_frames(0, 30), inverted])
    for seed in range(3):
        result = model.inbetween(poses, [(0.05, 1.5), (1.55, 3)], seed=seed, clean=clean)
        np.testing.assert_array_equal(result.joints[::30], poses.joints[::30])
        assert compute_max_step(result.joints) < 0.3
    joined = model.transition(standing, create_pose(80), seed=0, clean=clean)
    assert len(joined) == 22
    assert compute_max_step(joined.joints) < 0.2


def test_text_limits_the_context_of_each_span(model, monkeypatch):
    windows = []
    draw_schedule = generation.draw_unmasking_schedule

    def record_window(masks, *arguments):
        windows.append("".join(map(str, masks[0].astype(int))))
        return draw_schedule(masks, *arguments)

    monkeypatch.setattr(generation, "draw_unmasking_schedule", record_window)
    model.inbetween(bodies.make_walk(6), [(2, 3), (3.4, 4)], HAND, seed=0)
    model.timeline([(FORWARD, 1), (HAND, 1)], seed=0)
    assert windows == ["0001111100", "000111000", "11111", "00011111"]
    model.inbetween(bodies.make_walk(6), [(2, 3)], seed=0)
    assert len(windows[-1]) == 30


def test_request_controls_are_combined_with_constraints(model):
    controls = create_controls(40)
    set_keypoint_controls(controls, np.full((40, 13, 2), 0.5), np.ones((40, 13)), None)
    request = GenerationRequest(seconds=2)
    plain, controlled = (
        next(model.generate_clips([one], [ConstraintSet(speed=1)], 0)).to_motion(clean=False)
        for one in (request, replace(request, controls=controls))
    )
    assert np.abs(plain.joints - controlled.joints).max() > 0.005
    assert_within_tolerances(controlled, speed=1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"constraints": [Waypoint(1, (0, 20))]}, r"Waypoint \(0, 20\) at 1 s cannot be met"),
        ({"constraints": [Waypoint(9, (0, 1))]}, "outside the clip"),
        ({"constraints": Waypoint(1, (0, 1))}, "must be a list"),
        ({"speed": float("nan")}, "speed must be a number"),
        ({"turn_degrees": 90, "loop": True}, "conflicts with loop"),
    ],
)
def test_stream_rejects_constraints_before_iteration(model, options, cause):
    with pytest.raises(MogicError, match=cause):
        model.stream([FORWARD], seconds=2, **options)


def test_constraint_on_a_kept_frame_is_rejected(model):
    with pytest.raises(MogicError, match=r"at 0.5 s is not within a regenerated span \(1 to 3 s"):
        model.inbetween(bodies.make_walk(4), constraints=[Waypoint(0.5, (0, 1))])


def test_model_without_controls_rejects_constraints_and_ignores_quantities(position_model):
    with pytest.raises(MogicError, match="no control input"):
        position_model.generate(FORWARD, speed=1)
    with pytest.raises(MogicError, match="no control input"):
        position_model.inbetween(bodies.make_walk(2), turn_degrees=0)
    assert len(position_model.generate(f"{FORWARD} at 50 m/s", seconds=1)) == 20


def test_keep_pace_has_no_effect_without_a_length_input(model):
    first, second = (model.generate(FORWARD, seconds=8, seed=0, keep_pace=value) for value in (False, True))
    np.testing.assert_array_equal(first.joints, second.joints)


def test_control_evaluation_scores_raw_and_refined_clips(model, position_model):
    real_motions = [bodies.make_walk(4), bodies.make_standing_motion(2)]
    kinds = evaluate_control(model, real_motions, samples=2)["kinds"]
    raw, refined = (kinds["hand"][stage]["errors"]["joint_distance"] for stage in ("raw", "refined"))
    assert refined["p95"] < 0.02 < raw["mean"]
    assert refined["within_tolerance"] == 1
    assert kinds["speed"]["refined"]["pace"] > kinds["turn"]["refined"]["pace"]
    with pytest.raises(MogicError, match="no control input"):
        evaluate_control(position_model, real_motions)


def test_bundled_model_reaches_a_distant_key_pose_without_a_jump(shared):
    poses = Motion.load(shared / "samples/faults/motion/keyposes.npz")
    result = MoGIC.from_pretrained(device="cpu").inbetween(poses, [(0.05, 1.5), (1.55, 3)], seed=0)
    assert compute_max_step(result.joints) < 0.45


def test_commands_pass_constraints(cli, run, tmp_path):
    (tmp_path / "marks.json").write_text(json.dumps([{"type": "waypoint", "time": 2, "position": [0.5, 2]}]))
    bodies.make_walk(4).save(tmp_path / "in.npz")
    commands = [["generate"], ["timeline", f"{FORWARD}:2", f"{HAND}:1"], ["inbetween", "in.npz"]]
    for index, command in enumerate(commands):
        assert cli(*command, "--constraints", "marks.json", "-o", f"{index}.npz", "--model", run).code == 0
        assert_within_tolerances(Motion.load(tmp_path / f"{index}.npz"), constraints=[Waypoint(2, (0.5, 2))])
    flags = ["--speed", 1, "--direction-degrees", -90, "--seconds", 4]
    assert cli("generate", *flags, "-o", "strafe.npz", "--model", run).code == 0
    assert_within_tolerances(Motion.load(tmp_path / "strafe.npz"), speed=1, direction_degrees=-90)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["generate", "walk", "--speed", "30"], "speed must be a number from 0 to 10"),
        (["generate", "--constraints", "missing.json"], "missing.json"),
        (["generate", "--constraints", "far.json"], "cannot be met"),
        (["generate", "--turn-degrees", "90", "--loop"], "conflicts with loop"),
        (["timeline", "walk:1", "run:2", "--constraints", "far.json"], "cannot be met"),
        (["inbetween", "in.npz", "--constraints", "far.json"], "cannot be met"),
        (["transition", "in.npz", "in.npz", "--constraints", "far.json"], "not within a regenerated span"),
    ],
)
def test_commands_reject_constraints_before_loading_the_model(cli, tmp_path, arguments, cause):
    (tmp_path / "far.json").write_text(json.dumps([{"type": "waypoint", "time": 2, "position": [0, 40]}]))
    bodies.make_walk(4).save(tmp_path / "in.npz")
    result = cli(*arguments, "--model", tmp_path / "no_model")
    assert result.code == 1
    assert cause in result.err
