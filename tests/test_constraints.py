"""Constraint validation, their JSON form, quantities in prompts, and the planner."""

import json
import math

import numpy as np
import pytest

import bodies
from mogic.constraints import (
    CONSTRAINT_KINDS,
    ConstraintSet,
    JointTarget,
    Keyframe,
    RootPath,
    RootState,
    Waypoint,
    apply_implied_path,
    apply_prompt,
    create_plan,
    estimate_duration,
    load_constraints,
    measure_errors,
    parse_constraints,
    sample_constraints,
    serialize_constraints,
)
from mogic.errors import MogicError

FPS = 20


def plan_clip(seconds, *constraints, speed=None, direction_degrees=None, turn_degrees=None, **options):
    constraint_set = ConstraintSet(constraints, speed, direction_degrees, turn_degrees)
    return create_plan(constraint_set, round(seconds * FPS), FPS, **options)


def compute_velocities(plan):
    return np.diff(plan.root_positions[:, ::2], axis=0) * FPS


def compute_speeds(plan):
    return np.linalg.norm(compute_velocities(plan), axis=1)


def compute_peak_acceleration(plan):
    accelerations = np.diff(compute_velocities(plan)[plan.velocity_mask[:-1]], axis=0) * FPS
    return np.linalg.norm(accelerations, axis=1).max(initial=0)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: Waypoint(-1, (0, 0)), "Waypoint time"),
        (lambda: Waypoint(1, (0, 0, 0)), r"\(x, z\)"),
        (lambda: Waypoint(1, (0, math.nan)), "position z"),
        (lambda: JointTarget(1, "hand", (0, 1, 0)), "right_wrist"),
        (lambda: JointTarget(2, "head", (0, 1, 0), end_time=1), "end_time"),
        (lambda: RootPath([(0, 0)]), "2 to"),
        (lambda: RootPath([(0, 0), (0, 1)], times=[1, 1]), "must increase"),
        (lambda: RootPath([(0, 0), (0, 1)], times=[0, 1], speed=1), "not both"),
        (lambda: Keyframe(0, bodies.make_standing_motion(1)), "one frame"),
        (lambda: ConstraintSet(speed=20), "speed must be"),
        (lambda: ConstraintSet([(1, 2)]), "must be a Waypoint"),
        (lambda: parse_constraints([{"type": "waypoint", "time": 1}]), "constraint 1.*'position'"),
        (lambda: parse_constraints([{"type": "waypoint", "time": 1, "pos": [0, 0]}]), "unknown key 'pos'"),
        (lambda: parse_constraints([3]), '"type"'),
        (lambda: parse_constraints({}), "JSON list"),
        (lambda: load_constraints("missing.json"), "missing.json"),
        (lambda: apply_prompt(ConstraintSet(), "runs at 100 mph"), "100 mph.*speed"),
    ],
)
def test_invalid_input_is_rejected(create, message):
    with pytest.raises(MogicError, match=message):
        create()


def test_json_round_trip():
    pose = bodies.make_random_motion(0).select_frames(5, 6)
    constraints = [
        Waypoint(1, (2, 3), 90),
        RootPath([(0, 0), (1, 2)], times=[0, 2]),
        JointTarget(1, "left_wrist", (0, 1, 0), 2),
        Keyframe(3, pose),
    ]
    restored = parse_constraints(json.loads(json.dumps(serialize_constraints(constraints))))
    assert restored[:3] == constraints[:3]
    np.testing.assert_allclose(restored[3].pose.joints, constraints[3].standard_pose.joints, atol=1e-5)


def test_keyframe_file_is_relative_to_json_file(tmp_path):
    walk = bodies.make_walk(2)
    walk.save(tmp_path / "poses" / "walk.npz")
    path = tmp_path / "poses" / "constraints.json"
    path.write_text(json.dumps([{"type": "keyframe", "time": 2, "pose": {"file": "walk.npz", "time": 1}}]))
    (keyframe,) = load_constraints(path)
    np.testing.assert_allclose(keyframe.pose.joints[0, :, ::2], walk.joints[20, :, ::2], atol=0.01)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("A person jogs at 3 m/s.", {"speed": 3}),
        ("run at 18 km/h", {"speed": 5}),
        ("a 5 mph jog", {"speed": 2.2352}),
        ("walks at 1.5 metres per second", {"speed": 1.5}),
        ("walks 5 metres", {"distance": 5}),
        ("walks backward for two and a half meters", {"distance": 2.5, "default_direction_degrees": 180}),
        ("turns 90 degrees to the left", {"turn_degrees": 90}),
        ("turn right by 45°", {"turn_degrees": -45}),
        ("makes a 180-degree turn clockwise", {"turn_degrees": -180}),
        ("a quarter turn counter-clockwise", {"turn_degrees": 90}),
        ("walks 3 m and turns 90 degrees right", {"distance": 3, "turn_degrees": -90}),
        ("strafe left", {"default_direction_degrees": 90}),
        ("sidesteps to the right", {"default_direction_degrees": -90}),
        ("walks diagonally forward to the right", {"default_direction_degrees": -45}),
        ("bends the elbow 90 degrees", {}),
        ("turns his head 45 degrees to the left", {}),
        ("the head turns 45 degrees", {}),
        ("turns the key a quarter turn", {}),
        ("throws a ball at 20 m/s", {}),
        ("moves the left hand 30 cm", {}),
        ("jumps 1 m high", {}),
        ("walks in a 2 m circle", {}),
        ("walks 3 m, turns around and walks back", {}),
        ("walks at 1 m/s then runs at 4 m/s", {}),
        ("turns 90 degrees left, then turns 90 degrees right", {}),
        ("moves the arms backward", {}),
    ],
)
def test_prompt_quantities(prompt, expected):
    result = apply_prompt(ConstraintSet(), prompt)
    values = {
        name: getattr(result, name) for name in ("speed", "distance", "turn_degrees", "default_direction_degrees")
    }
    assert {name: value for name, value in values.items() if value is not None} == pytest.approx(expected)


def test_options_override_prompt():
    assert apply_prompt(ConstraintSet(speed=1), "run at 3 m/s").speed == 1
    assert apply_prompt(ConstraintSet([Waypoint(2, (0, 1))]), "walks 5 m").distance is None
    assert not apply_prompt(ConstraintSet(), "walks backward")


@pytest.mark.parametrize(
    ("constraints", "options", "message"),
    [
        ([Waypoint(1, (0, 20))], {}, r"Waypoint \(0, 20\) at 1 s cannot be met.*speed of 20 m/s"),
        ([JointTarget(2, "left_wrist", (0, 3, 0))], {}, "left_wrist.*out of reach.*height"),
        ([Waypoint(5, (0, 1))], {}, "Waypoint.*outside the clip"),
        ([Waypoint(2, (0, 1)), Waypoint(2, (1, 1))], {}, "Waypoint.*conflicts with Waypoint"),
        ([Waypoint(2, (0, 1)), JointTarget(2, "left_wrist", (3, 1, 1))], {}, "left_wrist.*out of reach"),
        ([JointTarget(1, "head", (0, 1.5, 0), 3), JointTarget(2, "head", (0, 1, 0))], {}, "conflicts"),
        ([JointTarget(2, "left_wrist", (1, 1, 1)), JointTarget(2, "right_wrist", (-1, 1, 1))], {}, "conflicts"),
        ([RootPath([(0, 0), (0, 4)]), Waypoint(2, (2, 2))], {}, "Waypoint.*conflicts with RootPath"),
        ([RootPath([(0, 0), (0, 9)], speed=1)], {}, "RootPath.*outside the clip"),
        ([Waypoint(2, (0, 5))], {"speed": 1}, "conflicts with speed=1"),
        ([Waypoint(2, (0, 1))], {"speed": 0}, "conflicts with speed=0"),
        ([Waypoint(4, (0, 2), 0)], {"turn_degrees": 90}, "turn_degrees=90 conflicts with Waypoint"),
        ([], {"turn_degrees": 5000}, "turn_degrees=5000.*turn rate"),
        ([], {"turn_degrees": 90, "loop": True}, "conflicts with loop"),
        ([], {"speed": 9, "direction_degrees": 180}, "backward speed"),
    ],
)
def test_infeasible_constraints_are_rejected(constraints, options, message):
    with pytest.raises(MogicError, match=message):
        plan_clip(4, *constraints, **options)


def test_speed_is_constant_and_straight():
    plan = plan_clip(3, speed=2, direction_degrees=90)
    np.testing.assert_allclose(compute_velocities(plan) - (2, 0), 0, atol=1e-9)
    assert plan.velocity_mask.all() and plan.yaw_mask.all() and not plan.root_headings.any()
    assert plan_clip(3, speed=2, loop=True).cycle == pytest.approx((0, 6))


def test_turn_leaves_velocity_free_and_follows_draft_timing():
    draft = bodies.make_standing_motion(6).transform(np.interp(np.arange(120), (80, 105), (0, 2)), np.zeros(3))
    plan = plan_clip(6, turn_degrees=-270, draft=draft.joints)
    assert plan.yaw_mask.all() and not plan.velocity_mask.any()
    assert np.degrees(plan.root_headings[[65, -1]]) == pytest.approx((0, -270), abs=1)


def test_draft_gives_pace_and_direction():
    draft = bodies.make_walk(4, speed=-0.8).joints
    assert compute_velocities(plan_clip(2, speed=2, draft=draft))[0] == pytest.approx((0, -2))
    assert compute_speeds(plan_clip(10, Waypoint(9, (0, -4)), draft=draft)).max() == pytest.approx(0.8, abs=0.05)


def test_body_turns_round_for_waypoint_behind_then_stands():
    plan = plan_clip(10, Waypoint(8, (0, -3)))
    speeds = compute_speeds(plan)
    assert 1 < speeds.max() < 1.4 and speeds[110:].max() < 1e-9
    assert np.cos(plan.root_headings[speeds.argmax()]) < -0.9
    assert plan.velocity_mask[:160].all() and not plan.velocity_mask[160:].any()


def test_short_step_keeps_heading():
    assert not plan_clip(3, Waypoint(2, (0.4, -0.2))).root_headings.any()


def test_far_hand_target_is_approached_and_near_one_is_not():
    far = plan_clip(6, JointTarget(4, "right_wrist", (3, 1.2, -1), end_time=5))
    assert 0.2 < np.linalg.norm(far.root_positions[80, ::2] - (3, -1)) < 0.6
    assert not compute_speeds(far)[80:100].any() and far.joint_mask.sum() == 21
    assert not plan_clip(3, JointTarget(2, "right_wrist", (-0.2, 1.2, 0.4))).root_positions.any()


def test_path_passes_timed_points():
    plan = plan_clip(6, RootPath([(1, 1), (1, 4), (4, 4)], times=[0, 2.5, 5]))
    np.testing.assert_allclose(plan.root_positions[[0, 50, 100], ::2], [(1, 1), (1, 4), (4, 4)], atol=1e-6)
    assert np.degrees(plan.root_headings[[20, 80]]) == pytest.approx((0, 90), abs=3)


def test_start_and_end_states_are_continuous():
    start = RootState((1, 1), 0.5, (0.5, 1))
    end = RootState((4, 3), 2.0, (1, -0.5))
    plan = plan_clip(5, Waypoint(12.5, (2, 3.5)), start=start, end=end, start_time=10)
    np.testing.assert_allclose(plan.root_positions[[0, 50, -1], ::2], [(1, 1), (2, 3.5), (4, 3)], atol=1e-9)
    np.testing.assert_allclose(compute_velocities(plan)[[0, -1]], [start.velocity, end.velocity], atol=0.1)
    assert plan.root_headings[[0, -1]] == pytest.approx((0.5, 2))


def test_loop_returns_to_start():
    plan = plan_clip(10, Waypoint(5, (1, 2)), loop=True)
    assert plan.cycle == pytest.approx((0, 0))
    assert np.abs(plan.root_positions[-1]).max() < 0.01 and np.cos(plan.root_headings[-1]) > 0.99
    angles = np.linspace(0, math.tau, 40)
    circle = plan_clip(8, RootPath(1.5 * np.column_stack([1 - np.cos(angles), np.sin(angles)])), loop=True)
    assert circle.cycle == pytest.approx((0, 0), abs=1e-6)
    assert np.ptp(compute_speeds(circle)) < 0.05


@pytest.mark.parametrize(
    ("prompt", "position", "turn_degrees"),
    [
        ("walks 5 metres", (0, 5), 0),
        ("runs 9 m at 3 m/s", (0, 9), 0),
        ("walks backward 2 m", (0, -2), 0),
        ("walks 3 m and turns 90 degrees left", (0, 3), 90),
        ("turns 270 degrees right and walks 3 m", (3, 0), -270),
    ],
)
def test_default_duration_fits_prompt_distance(prompt, position, turn_degrees):
    constraint_set = apply_prompt(ConstraintSet(), prompt)
    plan = create_plan(constraint_set, round(estimate_duration(constraint_set) * FPS), FPS)
    assert plan.root_positions[-1, ::2] == pytest.approx(position, abs=1e-6)
    assert math.degrees(plan.root_headings[-1]) == pytest.approx(turn_degrees)
    assert compute_peak_acceleration(plan) < 5


@pytest.mark.parametrize("kind", CONSTRAINT_KINDS)
def test_sampled_constraints_have_natural_plans(kind):
    rng = np.random.default_rng(0)
    for _ in range(15):
        seconds = int(rng.integers(3, 11))
        plan = create_plan(sample_constraints(kind, seconds, rng, bodies.make_walk(1)), seconds * FPS, FPS)
        assert compute_peak_acceleration(plan) < 6
        assert np.degrees(np.abs(np.diff(plan.root_headings))).max() * FPS < 300


def test_long_waypoint_sequence_is_exact_and_smooth():
    rng = np.random.default_rng(0)
    points = rng.uniform(-2.5, 2.5, (199, 2)).cumsum(0)
    plan = plan_clip(600, *(Waypoint(3 * index, point) for index, point in enumerate(points, 1)))
    np.testing.assert_allclose(plan.root_positions[60::60, ::2], points, atol=1e-6)
    assert compute_peak_acceleration(plan) < 8
    assert np.degrees(np.abs(np.diff(plan.root_headings))).max() * FPS < 400


def test_measured_errors_match_known_offsets():
    walk = bodies.make_walk(4, speed=1)
    wrist = walk.joints[20, 20] + (0, 0.1, 0)
    constraints = [Waypoint(2, (0.3, 2), 20), JointTarget(1, "left_wrist", wrist), RootPath([(0.2, 0), (0.2, 3.95)])]
    expected = {"waypoint_distance": 0.3, "waypoint_heading_degrees": 20, "joint_distance": 0.1, "path_distance": 0.2}
    assert measure_errors(walk, ConstraintSet(constraints)) == pytest.approx(expected, abs=1e-4)
    expected = {"speed_ratio_error": 0.5, "direction_degrees": 90, "turn_degrees": 360}
    assert measure_errors(walk, ConstraintSet((), 2, 90, 360)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("a person turns left", 90),
        ("Turn to the right in place", -90),
        ("a woman runs, then takes a right", -90),
        ("a man makes a left turn and waves his right hand", 90),
        ("a person walks forward, turns around and walks back", 180),
        ("turns around to the right", -180),
        ("a person turns slightly left", None),
        ("a person turns left and right", None),
        ("a person turns left, then turns right", None),
        ("a person turns around twice", None),
        ("a person turns their head to the left", None),
        ("a person turns the left knob", None),
        ("a person does not turn left", None),
        ("a person turns right in a circle", None),
        ("a person turns around a corner", None),
        ("a person raises the left hand", None),
        ("a person walks in a circle", 360),
        ("jog in a small clockwise circle", -360),
        ("a person walks in circles", None),
        ("a person draws a circle", None),
        ("a person walks forward", 0),
        ("a man is running straight", 0),
        ("a person walks", None),
        ("a person walks forward and sits down", None),
        ("a person walks forward, veering left", None),
    ],
)
def test_prompt_without_an_angle_implies_the_usual_turn(prompt, expected):
    assert apply_implied_path(apply_prompt(ConstraintSet(), prompt), prompt).turn_degrees == expected
    assert apply_implied_path(ConstraintSet(turn_degrees=10), prompt).turn_degrees == 10


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("zombie walk", 0),
        ("a person walks backwards", 180),
        ("strafe right while facing forward", -90),
        ("run loop", 0),
        ("a person runs in place", None),
        ("a person walks in a circle", None),
        ("a person walks around", None),
        ("a person walks to the left", None),
        ("a person walks up the stairs", None),
        ("a person runs and stops", None),
        ("a person runs their fingers through their hair", None),
        ("a person skips rope", None),
        ("a person waves", None),
    ],
)
def test_sustained_plain_gait_is_a_straight_line(prompt, expected):
    result = apply_implied_path(apply_prompt(ConstraintSet(), prompt), prompt, is_sustained=True)
    assert (result.direction_degrees, result.turn_degrees) == (expected, None)
