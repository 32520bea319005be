"""Hand poses, root rotation, rising loops, and retargeting that keeps contacts, on rigs that the tests build."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bodies
from hand_rigs import create_skeleton, write_character
from mogic import MogicError, Motion
from mogic.animation import STANDARD_SKELETON
from mogic.animation.geometry import compute_heading
from mogic.animation.hand_poses import apply_hand_poses, infer_hand_poses
from mogic.animation.loops import warp_into_cycle
from mogic.animation.retargeting import retarget
from mogic.constraints import JointTarget
from mogic.errors import MogicWarning

SUFFIXES = [".glb", ".fbx", ".bvh"]


def measure_extension(motion, side, finger="Middle"):
    """Return the distance (T,) from a finger's knuckle to its tip, as a ratio of its length."""
    joints = [motion.skeleton.names.index(f"{side}{finger}{number}") for number in range(1, 5)]
    points = motion.rig.compute_global_transforms(joints)[0]
    length = np.linalg.norm(np.diff(points, axis=1), axis=-1).sum(axis=1)
    return np.linalg.norm(points[:, -1] - points[:, 0], axis=-1) / length


def save_and_load(motion, path, **options):
    motion.save(path, overwrite=True, **options)
    return Motion.load(path)


def create_finger_animation(seed):
    """Return a clip whose left hand closes half-way through."""
    rig = retarget(bodies.make_standing_motion(0.5), create_skeleton(seed)).rig
    return Motion.concatenate([Motion.from_rig(apply_hand_poses(rig, {"left": pose}), 20) for pose in ("open", "fist")])


@pytest.mark.parametrize("pose", ["relaxed", "fist", "grip", "point", "open"])
def test_pose_is_independent_of_joint_axes_and_names(pose):
    skeletons = [create_skeleton(None), create_skeleton(1), create_skeleton(2)]
    skeletons[2] = replace(skeletons[2], names=[f"bone{joint}" for joint in range(len(skeletons[2]))])
    rigs = [
        apply_hand_poses(retarget(bodies.make_random_motion(0), s).rig, {"left": pose, "right": pose})
        for s in skeletons
    ]
    expected, *others = (rig.compute_global_transforms()[0] for rig in rigs)
    for positions in others:
        np.testing.assert_allclose(positions, expected, atol=1e-4)


def test_fingers_curl_towards_palm_symmetrically():
    skeleton = create_skeleton(3)
    t_pose = Motion(bodies.compute_joint_positions([[0, 0.95, 0]], np.zeros((1, 22, 3))), 20)
    rig = apply_hand_poses(retarget(t_pose, skeleton).rig, {"left": "grip", "right": "grip"})
    joints = [skeleton.names.index(f"{side}Middle{number}") for side in ("Left", "Right") for number in (1, 4)]
    left_knuckle, left_tip, _, right_tip = rig.compute_global_transforms(joints)[0][0]
    assert left_tip[1] < left_knuckle[1] - 0.04
    np.testing.assert_allclose(right_tip, left_tip * [-1, 1, 1], atol=1e-4)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_option_overrides_prompt_for_named_side(tmp_path, suffix):
    character = write_character(tmp_path / f"character{suffix}")
    motion = replace(bodies.make_standing_motion(0.2), text="punch")
    motion.save(path := tmp_path / f"output{suffix}", character=character, hands="right=point")
    loaded = Motion.load(path, animation=None if suffix == ".bvh" else "punch")
    assert measure_extension(loaded, "Left", "Index").max() < 0.5
    assert measure_extension(loaded, "Right", "Index").min() > 0.99
    assert measure_extension(loaded, "Right").max() < 0.5


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip_keeps_fingers_whatever_the_text(tmp_path, suffix):
    original = save_and_load(create_finger_animation(1), tmp_path / f"original{suffix}")
    copy = save_and_load(replace(original, text="punch"), tmp_path / f"copy{suffix}")
    np.testing.assert_allclose(*(m.rig.compute_global_transforms()[0] for m in (copy, original)), atol=1e-4)


def test_finger_motion_is_retargeted_and_undriven_hand_is_relaxed(tmp_path):
    source = create_finger_animation(1)
    character = write_character(tmp_path / "character.bvh", arm_scale=1.2)
    loaded = save_and_load(source, tmp_path / "output.bvh", character=character)
    np.testing.assert_allclose(measure_extension(loaded, "Left"), measure_extension(source, "Left"), atol=0.01)
    assert 0.85 < measure_extension(loaded, "Right").mean() < 0.97


@pytest.mark.parametrize(
    ("prompt", "left", "right"),
    [
        ("walk", "relaxed", "relaxed"),
        ("punch combo: jab, cross, hook", "fist", "fist"),
        ("gets punched in the chest", "relaxed", "relaxed"),
        ("dodges a punch", "relaxed", "relaxed"),
        ("push a heavy box", "relaxed", "relaxed"),
        ("walks to a point at the left", "relaxed", "relaxed"),
        ("two-handed overhead axe chop", "grip", "grip"),
        ("holds a torch in the left hand and points forward", "grip", "point"),
        ("wave hello with the left hand", "open", "relaxed"),
    ],
)
def test_prompt_selects_hand_poses(prompt, left, right):
    assert infer_hand_poses(prompt) == {"left": left, "right": right}


@pytest.mark.parametrize("hands", ["claw", "middle=fist", "left=fist,left=open", {"left": 1}, 3])
def test_invalid_hands_option_is_refused(tmp_path, hands):
    with pytest.raises(MogicError, match="hands is"):
        bodies.make_standing_motion(0.1).save(tmp_path / "output.glb", hands=hands)


def test_hands_option_warns_without_fingers(tmp_path):
    with pytest.warns(MogicWarning, match="no finger joints"):
        bodies.make_standing_motion(0.1).save(tmp_path / "output.glb", hands="fist")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("character_root", [None, "hips", "bone"])
def test_root_bone_carries_yaw_and_joints_are_unchanged(tmp_path, suffix, character_root):
    motion = replace(bodies.make_walk(3, turn=100), text="turn")
    character = None
    if character_root:
        bodies.make_standing_motion(0.1).save(character := tmp_path / f"character{suffix}", root=character_root)
    loaded = []
    for root_rotation in (False, True):
        path = tmp_path / f"{root_rotation}{suffix}"
        motion.save(path, root="bone", root_rotation=root_rotation, character=character)
        loaded.append(Motion.load(path, animation=None if suffix == ".bvh" else "turn"))
    np.testing.assert_allclose(loaded[1].joints, loaded[0].joints, atol=1e-4)
    forward = loaded[1].compute_global_rotations()[:, loaded[1].skeleton.names.index("Root"), :, 2]
    np.testing.assert_allclose(forward[:, 1], 0, atol=1e-5)
    yaw = np.unwrap(np.arctan2(forward[:, 0], forward[:, 2]))
    np.testing.assert_allclose(yaw, compute_heading(motion.joints, motion.fps), atol=0.02)


def test_root_rotation_requires_root_bone(tmp_path):
    with pytest.raises(MogicError, match="root_rotation requires a root bone"):
        bodies.make_standing_motion(0.1).save(tmp_path / "output.glb", root_rotation=True)


@pytest.mark.parametrize(("shoulder_scale", "arm_scale"), [(1.8, 1), (0.5, 1.2), (1.5, 0.8)])
def test_hands_that_meet_still_meet(shoulder_scale, arm_scale):
    rotations = np.zeros((1, 22, 3))
    rotations[0, 16:20, 1] = (-80, 80, -58, 58)
    quaternions = Rotation.from_rotvec(rotations, degrees=True).as_quat()
    clap = Motion.from_local_rotations(STANDARD_SKELETON, quaternions, {0: np.array([[0, 0.95, 0]])}, 20)
    offset = clap.joints[0, 20] - clap.joints[0, 21]
    assert np.linalg.norm(offset) < 0.15
    joints = retarget(clap, create_skeleton(1, shoulder_scale=shoulder_scale, arm_scale=arm_scale)).joints[0]
    np.testing.assert_allclose(joints[20] - joints[21], arm_scale * offset, atol=0.005)


@pytest.mark.filterwarnings("error::mogic.errors.MogicWarning")
@pytest.mark.parametrize(("joint", "leg_scale"), [("right_wrist", 0.9), ("left_wrist", 1.1), ("left_ankle", 1.1)])
def test_joint_target_is_met_on_other_proportions(joint, leg_scale):
    motion = bodies.make_walk(4)
    index = STANDARD_SKELETON.names.index(joint)
    target = JointTarget(3, joint, motion.joints[60, index].tolist())
    skeleton = create_skeleton(1, leg_scale=leg_scale, arm_scale=0.9)
    assert np.linalg.norm(retarget(motion, skeleton).joints[60, index] - target.position) > 0.2
    assert np.linalg.norm(retarget(motion, skeleton, [target]).joints[60, index] - target.position) < 0.02


def test_unreachable_target_is_reported():
    with pytest.warns(MogicWarning, match=r"right_wrist misses its target at 0\.5 s by \d+ cm"):
        retarget(
            bodies.make_standing_motion(1),
            create_skeleton(1, leg_scale=0.5),
            [JointTarget(0.5, "right_wrist", (0, 1.95, 0))],
        )


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".npz", ".json"])
def test_rising_loop_keeps_rise_in_file(tmp_path, suffix):
    stairs = bodies.make_walk(2).transform(0, np.outer(np.arange(40) / 40, [0, 0.7, 0]))
    loop = warp_into_cycle(stairs)
    np.testing.assert_allclose(loop.cycle_displacement, (0, 0.7, 2), atol=0.01)
    np.testing.assert_allclose(save_and_load(loop, tmp_path / f"a{suffix}", root="bone").cycle, loop.cycle, atol=1e-3)
    in_place = save_and_load(loop, tmp_path / f"b{suffix}", root="in-place")
    assert np.ptp(in_place.joints[:, 0], axis=0).max() < 0.02


@pytest.mark.parametrize("heights", [np.sin(np.linspace(0, 2, 40)).clip(0.9) * 6 - 5.4, np.arange(40) // 30 * 0.6])
def test_jump_is_not_a_rising_loop(heights):
    assert warp_into_cycle(bodies.make_walk(2).transform(0, np.outer(heights, [0, 1, 0]))).cycle_displacement[1] == 0
