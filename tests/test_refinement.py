"""Foot planting and exact constraints, on procedural motion that slides as a model's output does."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bodies
from mogic import Motion
from mogic.animation import STANDARD_SKELETON
from mogic.animation.geometry import UP, rotate_about_y
from mogic.animation.humanoid import ANKLES, KNEES, PELVIS, TOES
from mogic.animation.ik import solve_limb_ik
from mogic.constraints import (
    ConstraintSet,
    JointTarget,
    Keyframe,
    Waypoint,
    create_plan,
    measure_errors,
    refine_poses,
    sample_constraints,
)
from mogic.errors import MogicWarning

FPS = 20


def create_standing_motion(frame_count, pelvis_height=0.935):
    angles = bodies.make_relaxed_angles(frame_count)
    angles[:, [1, 2, 7, 8], 0] = -10
    angles[:, KNEES, 0] = 20
    quaternions = Rotation.from_rotvec(angles, degrees=True).as_quat()
    pelvis = np.tile([0, pelvis_height, 0], (frame_count, 1))
    return Motion.from_local_rotations(STANDARD_SKELETON, quaternions, {PELVIS: pelvis}, FPS)


def create_walking_motion(frame_count, slip=0.15, climb=0.0):
    """Return a walk at 0.8 m/s with a 1 s cycle whose feet slip by `slip` m/s, and its contacts."""
    times = np.arange(frame_count) / FPS
    motion = create_standing_motion(frame_count, 0.88 - 0.3 * climb)
    motion = motion.transform(0, times[:, None] * (0, climb, 0.8 + slip))
    positions, rotations = motion.joints.astype(float), motion.compute_global_rotations()
    contacts = np.zeros((frame_count, 4))
    for side, ankle in enumerate(ANKLES):
        cycles, phases = np.divmod(np.arange(frame_count) + 10 * side, FPS)
        swing = ((phases - 12) / 8).clip(0, 1)
        progress = cycles + swing**2 * (3 - 2 * swing) - side / 2 + 0.3
        heights = 0.069 + 0.08 * np.sin(np.pi * swing) ** 2 + climb * progress
        targets = np.column_stack([positions[:, ankle, 0], heights, 0.8 * progress + slip * times])
        positions, rotations = solve_limb_ik(positions, rotations, ankle, targets)
        contacts[:, [side, side + 2]] = (phases < 12)[:, None]
    return Motion.from_global_rotations(STANDARD_SKELETON, positions[:, PELVIS], rotations, FPS), contacts


def refine_motion(motion, contacts=None, plan=None, **options):
    contacts = np.ones((len(motion), 4)) if contacts is None else contacts
    poses = refine_poses(motion.joints[:, PELVIS], motion.compute_global_rotations(), contacts, FPS, plan, **options)
    return Motion.from_global_rotations(STANDARD_SKELETON, *poses, FPS, cycle=options.get("cycle"))


def refine_standing_motion(*constraints, **options):
    constraint_set = ConstraintSet(constraints)
    result = refine_motion(create_standing_motion(100), plan=create_plan(constraint_set, 100, FPS), **options)
    return result, measure_errors(result, constraint_set)


def compute_contact_speeds(motion, contacts):
    return (np.linalg.norm(np.diff(motion.joints[:, TOES], axis=0), axis=-1) * FPS)[contacts[:-1, 2:] > 0.5]


def compute_support_speeds(motion):
    return np.linalg.norm(np.diff(motion.joints[:, TOES], axis=0), axis=-1).min(1) * FPS


def compute_peak_acceleration(joints):
    return np.linalg.norm(np.diff(joints, 2, axis=0), axis=-1).max() * FPS**2


def test_planting_removes_slide_and_keeps_swing_arcs():
    motion, contacts = create_walking_motion(100)
    result = refine_motion(motion, contacts)
    assert compute_contact_speeds(motion, contacts).mean() > 0.14
    assert compute_contact_speeds(result, contacts).max() < 0.005
    np.testing.assert_allclose(result.joints[:, TOES, 1], motion.joints[:, TOES, 1], atol=0.003)
    assert compute_peak_acceleration(result.joints[:, KNEES]) < 1.3 * compute_peak_acceleration(motion.joints[:, KNEES])


@pytest.mark.parametrize("height", [-0.06, 0.06])
def test_hovering_or_sunken_body_returns_to_floor(height):
    motion, contacts = create_walking_motion(60, slip=0)
    result = refine_motion(motion.transform(0, height * UP), contacts)
    np.testing.assert_allclose(result.joints, motion.joints, atol=0.01)


def test_stairs_and_jumps_keep_their_height():
    stairs, contacts = create_walking_motion(100, slip=0, climb=0.3)
    np.testing.assert_allclose(refine_motion(stairs, contacts).joints[40:, :, 1], stairs.joints[40:, :, 1], atol=0.02)
    heights = (0.3 * (1 - ((np.arange(60) - 30) / 5) ** 2)).clip(min=0)
    jump = create_standing_motion(60).transform(0, heights[:, None] * UP)
    contacts = np.tile((heights + np.roll(heights, -1) == 0)[:, None], 4).astype(float)
    np.testing.assert_allclose(refine_motion(jump, contacts).joints, jump.joints, atol=0.01)


def test_lying_body_stays_above_floor():
    rotations = (
        Rotation.from_euler("x", 93, degrees=True).as_matrix() @ create_standing_motion(40).compute_global_rotations()
    )
    lying = Motion.from_global_rotations(STANDARD_SKELETON, np.tile([0, 0.03, 0], (40, 1)), rotations, FPS)
    assert lying.joints[..., 1].min() < -0.04
    assert refine_motion(lying).joints[..., 1].min() > -1e-3


@pytest.mark.parametrize(
    ("joint", "position"),
    [
        ("right_wrist", (-0.2, 1.2, 0.4)),
        ("right_wrist", (-0.2, 0.1, 0.4)),
        ("left_wrist", (0.2, 1.98, 0.05)),
        ("left_elbow", (0.3, 1.3, 0.2)),
        ("left_ankle", (0.1, 0.4, 0.4)),
        ("right_foot", (-0.2, 0.01, 0.4)),
        ("left_knee", (0.1, 0.8, 0.35)),
        ("head", (0, 1.2, 0.25)),
        ("pelvis", (0, 0.6, 0)),
    ],
)
@pytest.mark.parametrize("end_time", [None, 3])
def test_joint_target_is_exact_and_smooth_with_planted_support(joint, position, end_time):
    result, errors = refine_standing_motion(JointTarget(2, joint, position, end_time))
    assert errors["joint_distance"] < 0.01
    assert compute_support_speeds(result).max() < 0.02
    assert compute_peak_acceleration(result.joints) < 50
    assert result.joints[..., 1].min() > -1e-3


def test_low_target_bends_knees():
    result, _ = refine_standing_motion(JointTarget(2, "right_wrist", (-0.2, 0.1, 0.4)))
    assert result.joints[40, PELVIS, 1] < 0.7


def test_hold_survives_target_of_other_hand():
    hold = JointTarget(1, "left_wrist", (0.2, 1.0, 0.35), end_time=4)
    result, errors = refine_standing_motion(hold, JointTarget(2.5, "right_wrist", (-0.2, 0.5, 0.4)))
    assert errors["joint_distance"] < 0.005
    assert compute_peak_acceleration(result.joints) < 30


def test_foot_steps_between_two_floor_targets():
    targets = [JointTarget(time, "left_ankle", (0.1, 0.07, z)) for time, z in ((1, 0), (3, 0.25))]
    result, errors = refine_standing_motion(*targets)
    ankles = result.joints[:, ANKLES[0]]
    assert errors["joint_distance"] < 0.005
    assert ankles[np.diff(ankles[:, 2]).argmax(), 1] > 0.1


def test_keyframe_is_exact_without_pop():
    motion, contacts = create_walking_motion(100)
    pose = motion.select_frames(53, 54).transform(0.05, np.array([-0.05, 0, -0.15]))
    constraint_set = ConstraintSet([Keyframe(2.5, pose)])
    result = refine_motion(motion, contacts, create_plan(constraint_set, 100, FPS))
    assert measure_errors(motion, constraint_set)["keyframe_distance"] > 0.1
    assert measure_errors(result, constraint_set)["keyframe_distance"] < 0.001
    assert compute_peak_acceleration(result.joints) < 1.5 * compute_peak_acceleration(motion.joints)
    assert compute_contact_speeds(result, contacts).mean() < 0.03


@pytest.mark.parametrize("kind", ["waypoint", "path", "hand", "foot", "keyframe", "turn"])
def test_sampled_constraints_are_met(kind):
    limits = {"joint_distance": 0.02, "keyframe_distance": 0.02, "waypoint_heading_degrees": 10, "turn_degrees": 5}
    rng = np.random.default_rng(0)
    for _ in range(8):
        constraint_set = sample_constraints(kind, 5, rng, create_walking_motion(20)[0])
        plan = create_plan(constraint_set, 100, FPS)
        sway = np.sin(np.arange(100) / 3)
        offsets = rotate_about_y(sway[:, None] * (0.03, 0, 0), plan.root_headings)
        motion = create_standing_motion(100).transform(plan.root_headings + 0.2 * sway, plan.root_positions + offsets)
        errors = measure_errors(refine_motion(motion, np.zeros((100, 4)), plan), constraint_set)
        assert errors and all(error < limits.get(name, 0.05) for name, error in errors.items()), errors


def test_frozen_frames_are_unchanged_with_smooth_seams():
    motion, contacts = create_walking_motion(100)
    frozen_mask = (np.arange(100) < 25) | (np.arange(100) >= 75)
    wrist = motion.joints[35, 21] + (0, 0.2, 0.1)
    plan = create_plan(ConstraintSet([JointTarget(1.75, "right_wrist", wrist)]), 100, FPS)
    inputs = (motion.joints[:, PELVIS], motion.compute_global_rotations())
    outputs = refine_poses(*inputs, contacts, FPS, plan, frozen_mask=frozen_mask)
    for before, after in zip(inputs, outputs, strict=True):
        np.testing.assert_array_equal(before[frozen_mask], after[frozen_mask])
    change = Motion.from_global_rotations(STANDARD_SKELETON, *outputs, FPS).joints - motion.joints
    assert np.abs(change[[25, 74]]).max() < 0.025 < np.abs(change[35]).max()


def test_loop_stays_closed():
    motion, contacts = create_walking_motion(40)
    constraint_set = ConstraintSet([JointTarget(0.1, "left_wrist", (0.2, 1.1, 0.45))], speed=0.95)
    plan = create_plan(constraint_set, 40, FPS, loop=True)
    result = refine_motion(motion, contacts, plan, cycle=plan.cycle)
    joints = result.repeat_cycles(2)
    assert compute_contact_speeds(Motion(joints), np.tile(contacts, (2, 1))).max() < 0.005
    assert compute_peak_acceleration(joints[38:42, 20]) < 20
    assert measure_errors(result, constraint_set)["joint_distance"] < 0.005


def test_targets_are_met_without_planting():
    _, errors = refine_standing_motion(
        Waypoint(2, (0.04, 0), 8), JointTarget(3, "left_ankle", (0.1, 0.3, 0.2)), plant_feet=False
    )
    assert max(errors.values()) < 0.02


def test_missed_target_warns():
    plan = create_plan(ConstraintSet([JointTarget(2, "left_wrist", (0.2, 1.9, 0))]), 100, FPS)
    with pytest.warns(MogicWarning, match="left_wrist in frame 40"):
        refine_motion(create_standing_motion(100), plan=replace(plan, joint_positions=plan.joint_positions + UP))


@pytest.mark.parametrize("frame_count", [1, 2, 3])
def test_shortest_clips_are_refined(frame_count):
    motion = create_standing_motion(frame_count)
    plan = create_plan(ConstraintSet([JointTarget(0, "left_wrist", (0.2, 1.1, 0.3))]), frame_count, FPS)
    np.testing.assert_allclose(refine_motion(motion, plan=plan).joints[0, 20], (0.2, 1.1, 0.3), atol=0.005)
