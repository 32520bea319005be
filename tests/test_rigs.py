"""Skeletons and rotations: BVH and native round trips, retargeting, and edits on the source's rig."""

import warnings
from dataclasses import replace

import bvhio
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bodies
import rigs
from mogic import MogicError, Motion, Skeleton
from mogic.animation import STANDARD_SKELETON
from mogic.animation.binding import compute_humanoid_joints
from mogic.animation.editing import replace_frames
from mogic.animation.humanoid import ANKLES, HEAD, JOINT_NAMES, PARENTS, T_POSE_BONES, TOES, WRISTS
from mogic.animation.ik import solve_limb_ik
from mogic.animation.postprocess import clean_motion, postprocess_motion
from mogic.animation.retargeting import compute_humanoid_rotations, retarget
from mogic.errors import MogicWarning
from mogic.inference.inpainting import PositionInpaintingInput, Timebase, append_gap
from mogic.inference.sequencing import make_loop
from mogic.io import ReadOptions, WriteOptions
from mogic.io.bvh.reader import read_character_skeleton
from mogic.registry import ReadArguments, WriteArguments
from mogic.representations.positions import motion_to_features

Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
LIMB_JOINTS = [1, 2, 4, 5, 7, 8, 16, 17, 18, 19, 20, 21]


def compute_angles_degrees(first, second):
    return np.degrees(Rotation.from_matrix((first.mT @ second).reshape(-1, 3, 3)).magnitude())


def make_walk(seconds=2):
    """A walk on the standard skeleton, whose head and wrists rotate in ways that positions do not show."""
    walk = postprocess_motion(bodies.make_walk(seconds, turn=20))
    rotations = walk.compute_global_rotations()
    for joint, axis in ((HEAD, "y"), (WRISTS[0], "x"), (WRISTS[1], "z")):
        rotations[:, joint] @= Rotation.from_euler(axis, np.linspace([20], [60], len(walk)), degrees=True).as_matrix()
    return Motion.from_global_rotations(STANDARD_SKELETON, walk.joints[:, 0], rotations, walk.fps)


def write_random_bvh(path, seed):
    """A walk on a rig with random extra joints, rotation orders, channels, unit, axes and rest pose."""
    rng = np.random.default_rng(seed)
    walk = make_walk()
    scale = rng.choice([1, 100, 1000, 39.3701, 17.7])
    axes = [np.eye(3), Z_UP, np.diag([-1, 1, 1])][seed % 3]
    style = rng.choice(["mixamo", "unreal", "daz", "biped"])
    rest = Rotation.from_rotvec(rng.normal(0, 1, (22, 3)) * (seed % 2)).as_matrix()
    lines, columns = ["HIERARCHY"], []

    def add_block(title, offset, rotation, translation=None):
        order = "".join(rng.permutation(list("XYZ")))
        channels = [f"{a}position" for a in "XYZ" if translation is not None] + [f"{a}rotation" for a in order]
        lines.extend([title, "{", "OFFSET {:.7f} {:.7f} {:.7f}".format(*scale * axes @ offset)])
        lines.append(f"CHANNELS {len(channels)} {' '.join(channels)}")
        if translation is not None:
            columns.append(np.broadcast_to(scale * translation @ axes.T, (len(walk), 3)))
        with warnings.catch_warnings(action="ignore"):
            columns.append(Rotation.from_matrix(axes @ rotation @ axes.T).as_euler(order, degrees=True))

    def add_joint(joint):
        parent_rest = rest[PARENTS[joint]] if joint else np.eye(3)
        offset = T_POSE_BONES[joint] @ parent_rest
        local = parent_rest.T @ Rotation.from_quat(walk.local_rotations[:, joint]).as_matrix() @ rest[joint]
        translation = walk.joints[:, 0] if joint == 0 else offset if rng.random() < 0.3 else None
        add_block(f"{'JOINT' if joint else 'ROOT'} {rigs.get_joint_name(joint, style)}", offset, local, translation)
        for child in rng.permutation(np.flatnonzero(np.equal(PARENTS, joint))):
            add_joint(child)
        if joint not in PARENTS or (joint not in ANKLES and rng.random() < 0.2):
            vectors = rng.normal(0, 0.5, 3) * np.linspace(0, 1, len(walk))[:, None] ** 2
            add_block(f"JOINT extra{joint}", rng.normal(0, 0.01, 3), Rotation.from_rotvec(vectors).as_matrix())
            lines.extend(["End Site", "{", "OFFSET 0 0 0", "}", "}"])
        lines.append("}")

    add_joint(0)
    lines += ["MOTION", f"Frames: {len(walk)}", "Frame Time: 0.05"]
    np.savetxt(path, np.column_stack(columns), "%.7f", header="\n".join(lines), comments="")
    return walk


def read_with_bvhio(path, frames):
    """Return global positions and rotations of some frames by an independent reader, which gets only those rows."""
    header, _, rows = path.read_text().partition("Frames:")
    frame_time, *rows = (row for row in rows.splitlines()[1:] if row.strip())
    excerpt = path.with_name("excerpt.bvh")
    excerpt.write_text("\n".join([f"{header}Frames: {len(frames)}", frame_time, *(rows[frame] for frame in frames)]))
    positions, rotations = [], []

    def add_joint(joint, parent_positions, parent_rotations):
        own_positions = parent_positions + parent_rotations.apply([list(pose.Position) for pose in joint.Keyframes])
        own_rotations = parent_rotations * Rotation.from_quat(
            [[q.x, q.y, q.z, q.w] for q in (pose.Rotation for pose in joint.Keyframes)]
        )
        positions.append(own_positions)
        rotations.append(own_rotations.as_matrix())
        for child in joint.Children:
            add_joint(child, own_positions, own_rotations)

    add_joint(bvhio.readAsBvh(str(excerpt)).Root, 0, Rotation.identity())
    return np.array(positions), np.array(rotations)


def assert_frames_unchanged(source_path, path, frames):
    assert path.read_text().partition("MOTION")[0].strip() == source_path.read_text().partition("MOTION")[0].strip()
    (expected_positions, expected_rotations), (positions, rotations) = (
        read_with_bvhio(p, frames) for p in (source_path, path)
    )
    unit = Motion.load(path).skeleton.file_space.metres_per_unit
    assert np.linalg.norm(positions - expected_positions, axis=-1).max() * unit < 1e-4
    assert compute_angles_degrees(rotations, expected_rotations).max() < 0.01


def inpaint(motion, generation_mask, text=None, loose=False):
    """Inpaint with a fixed walk in place of a model's output."""
    inpainting = PositionInpaintingInput(motion, generation_mask, Timebase(20, 4, "native"), loose)
    features = motion_to_features(bodies.make_walk(len(inpainting.features) / 20, 0.5))
    return inpainting.merge_generated_frames(features, text, clean=True)


def check_round_trips(path, directory):
    motion = Motion.load(path)
    count = len(motion)
    motion.save(directory / "native.npz")
    Motion.load(directory / "native.npz").save(directory / "copy.bvh")
    assert_frames_unchanged(path, directory / "copy.bvh", [0, count // 2, count - 1])
    if count > 10:
        start, end = count // 4, 3 * count // 4
        edited = inpaint(motion, (np.arange(count) >= start) & (np.arange(count) < end))
        edited.save(directory / "edited.bvh")
        assert_frames_unchanged(path, directory / "edited.bvh", [0, start - 1, end, count - 1])
        assert np.abs(edited.joints - motion.joints).max() > 0.005
        np.testing.assert_allclose(Motion.load(directory / "edited.bvh").fps, motion.fps)


@pytest.mark.parametrize("seed", range(6))
def test_random_bvh_rig_round_trips(tmp_path, seed):
    expected = write_random_bvh(path := tmp_path / "source.bvh", seed)
    motion = Motion.load(path)
    np.testing.assert_allclose(motion.joints[:, LIMB_JOINTS], expected.joints[:, LIMB_JOINTS], atol=2e-3)
    check_round_trips(path, tmp_path)
    np.testing.assert_allclose(
        motion.mirror().mirror().compute_global_rotations(), motion.compute_global_rotations(), atol=1e-4
    )
    assert motion.resample(60).resample(20).skeleton is motion.skeleton


def test_sample_bvh_files_round_trip(shared, tmp_path):
    for path in [*(shared / "samples/bvh").glob("*.bvh"), shared / "samples/faults/motion/freemocap_no_hands.bvh"]:
        (directory := tmp_path / path.stem).mkdir()
        check_round_trips(path.copy_into(directory), directory)


def make_random_skeleton(seed, thighs_on_spine=False):
    """Random proportions and joint frames, with the arms in an A-pose."""
    rng = np.random.default_rng(seed)
    angles = np.zeros((1, 22, 3))
    angles[0, [16, 17], 2] = np.array([-1, 1]) * rng.uniform(0, 70)
    positions = bodies.compute_joint_positions([[0, 0, 0]], angles)[0] * rng.uniform(0.5, 1.5)
    parents = [3 if thighs_on_spine and joint in (1, 2) else parent for joint, parent in enumerate(PARENTS)]
    mapping = {JOINT_NAMES[joint]: joint for joint in (*LIMB_JOINTS, *TOES, HEAD)}
    return Skeleton(JOINT_NAMES, parents, positions, Rotation.random(22, rng=rng).as_matrix(), mapping)


@pytest.mark.parametrize("seed", range(4))
def test_retargeting_preserves_head_wrists_and_foot_positions(seed):
    walk = make_walk()
    skeleton = make_random_skeleton(seed, thighs_on_spine=seed % 2)
    retargeted = retarget(walk, skeleton)
    scale = np.linalg.norm(skeleton.offsets[4]) / np.linalg.norm(T_POSE_BONES[4])
    assert list(retargeted.translations) == [0]
    np.testing.assert_allclose(retargeted.joints[:, TOES], scale * walk.joints[:, TOES], atol=0.01)
    rotations = retarget(retargeted, STANDARD_SKELETON).compute_global_rotations()
    ends = [HEAD, *WRISTS]
    assert compute_angles_degrees(rotations[:, ends], walk.compute_global_rotations()[:, ends]).max() < 0.01
    np.testing.assert_allclose(retargeted.mirror().joints, Motion(retargeted.joints).mirror().joints, atol=1e-4)


def test_replace_frames_keeps_generated_rotations_and_blends_undriven_joints(tmp_path):
    write_random_bvh(tmp_path / "source.bvh", 0)
    source = Motion.load(tmp_path / "source.bvh")
    standard = retarget(source, STANDARD_SKELETON)
    rotations = standard.compute_global_rotations()
    rotations[5:35, [HEAD, *WRISTS]] @= Rotation.from_euler("y", 50, degrees=True).as_matrix()
    generated = Motion.from_global_rotations(STANDARD_SKELETON, standard.joints[:, 0], rotations, 20)
    mask = np.repeat([False, True, False], [5, 30, 5])
    merged = replace_frames(source, generated, mask)
    np.testing.assert_array_equal(merged.local_rotations[~mask], source.local_rotations[~mask])
    assert compute_angles_degrees(compute_humanoid_rotations(merged.rig)[20], rotations[20]).max() < 2
    finger = Rotation.from_quat(merged.local_rotations[4:36, source.skeleton.names.index("extra20")])
    steps = (finger[:-1].inv() * finger[1:]).magnitude()
    assert steps.sum() == pytest.approx((finger[0].inv() * finger[-1]).magnitude(), abs=1e-3)


def test_transition_and_loop_return_the_source_rig(tmp_path):
    write_random_bvh(path := tmp_path / "source.bvh", 1)
    first, second = Motion.load(path), Motion.load(path)
    joined = inpaint(*append_gap(first, 1, second), loose=True)
    assert joined.skeleton is first.skeleton
    np.testing.assert_array_equal(joined.local_rotations[:40], first.local_rotations)
    np.testing.assert_array_equal(joined.local_rotations[60:, 1:], second.local_rotations[:, 1:])
    assert np.linalg.norm(np.diff(joined.joints, axis=0), axis=-1).max() < 0.3
    (loop := make_loop(first, None, inpaint)).save(tmp_path / "loop.bvh")
    loaded = Motion.load(tmp_path / "loop.bvh")
    assert (len(loaded), loaded.skeleton.names) == (len(first), first.skeleton.names)
    assert loaded.cycle == pytest.approx(loop.cycle, abs=1e-4)


@pytest.mark.parametrize("suffix", [".npz", ".bvh"])
@pytest.mark.parametrize("scale", [0.1, 2, 50])
def test_own_files_round_trip_at_any_size(tmp_path, suffix, scale):
    motion = Motion(bodies.make_walk(1).joints * scale, cycle=(0, scale))
    motion.save(path := tmp_path / f"loop{suffix}")
    loaded = Motion.load(path)
    np.testing.assert_allclose(loaded.joints, motion.joints, atol=1e-4 * scale)
    assert loaded.cycle == pytest.approx(motion.cycle, abs=1e-4)


@pytest.mark.parametrize("options", [{"unit": "mm"}, {"root": "bone"}, {"names": "mixamo"}])
def test_bvh_options_preserve_joint_positions(tmp_path, options):
    write_random_bvh(tmp_path / "source.bvh", 4)
    (motion := Motion.load(tmp_path / "source.bvh")).save(tmp_path / "out.bvh", **options)
    loaded = Motion.load(tmp_path / "out.bvh")
    np.testing.assert_allclose(loaded.joints[:, LIMB_JOINTS], motion.joints[:, LIMB_JOINTS], atol=0.02)


def test_conversion_to_the_standard_joints_keeps_hands_and_feet_in_position(tmp_path):
    skeleton = make_random_skeleton(0)
    positions = skeleton.rest_positions.copy()
    positions[16:, 2] -= 0.04  # The arms are further back than the standard skeleton's.
    positions[16:, 0] -= 0.05 * np.sign(positions[16:, 0])
    motion = retarget(make_walk(), replace(skeleton, rest_positions=positions))
    motion.save(tmp_path / "out.bvh", names="smpl")
    joints = LIMB_JOINTS + TOES
    np.testing.assert_allclose(Motion.load(tmp_path / "out.bvh").joints[:, joints], motion.joints[:, joints], atol=1e-3)


def test_root_channels_that_add_to_the_offset_keep_a_lying_body_on_the_floor(tmp_path):
    angles = bodies.make_relaxed_angles(10)
    angles[:, 0, 0] = -88
    path = rigs.write_bvh(tmp_path / "lying.bvh", np.tile([0, -0.85, 0], (10, 1)), angles)
    path.write_text(path.read_text().replace("OFFSET 0.0 0.0 0.0", "OFFSET 0 0.95 0", 1))
    (motion := Motion.load(path)).save(tmp_path / "out.bvh")
    assert motion.joints[..., 1].max() < 0.4
    assert_frames_unchanged(path, tmp_path / "out.bvh", [0])


def test_six_channels_replace_the_offsets_of_a_clip_and_a_character(tmp_path):
    path = rigs.write_bvh(
        tmp_path / "a.bvh", np.tile([0, 0.95, 0], (5, 1)), bodies.make_relaxed_angles(5), scale=100, positions=True
    )
    header, _, rows = path.read_text().partition("MOTION\n")
    # The hips are below a static root, and their OFFSET is where the actor stood during calibration.
    hips = header.partition("ROOT")[2].replace("OFFSET 0.0 0.0 0.0", "OFFSET -17 93 450", 1)
    root = "ROOT Reference\n{\nOFFSET 0 0 0\nCHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation"
    frame_count, frame_time, *frames = rows.splitlines()
    frames = [f"0 0 0 0 0 0 {frame}" for frame in frames]
    path.write_text("\n".join(["HIERARCHY", root, f"JOINT{hips}}}", "MOTION", frame_count, frame_time, *frames]))
    motion = Motion.load(path)
    named = [joint for joint, name in enumerate(motion.skeleton.names) if name]
    expected = read_with_bvhio(path, [0])[0][:, 0] / 100
    np.testing.assert_allclose(motion.rig.compute_global_transforms(named)[0][0], expected, atol=1e-5)

    (walk := make_walk()).save(output_path := tmp_path / "walk.bvh", character=path)
    positions = read_with_bvhio(output_path, range(len(walk)))[0] / 100
    toes = [named.index(motion.skeleton.humanoid_joints[name]) for name in ("left_foot", "right_foot")]
    np.testing.assert_allclose(positions[toes].swapaxes(0, 1), walk.joints[:, TOES], atol=0.02)


@pytest.mark.parametrize("seed", [1, 3])
def test_character_whose_zero_pose_is_not_upright_walks_symmetrically(tmp_path, seed):
    """Every frame of the character's file is mid-stride, so its reference pose is asymmetric."""
    write_random_bvh(path := tmp_path / "character.bvh", seed)
    skeleton = read_character_skeleton(path, {})
    walk = postprocess_motion(bodies.make_walk(2))
    joints = retarget(walk, skeleton).joints
    mirrored_joints = Motion(retarget(walk.mirror(), skeleton).joints).mirror().joints
    legs = [*LIMB_JOINTS[:6], *TOES]
    np.testing.assert_allclose(joints[:, legs], mirrored_joints[:, legs], atol=0.01)
    np.testing.assert_allclose(joints[:, TOES, 1], walk.joints[:, TOES, 1], atol=0.015)


def test_bvh_with_ambiguous_frames_uses_the_up_axis_of_its_skeleton(tmp_path):
    angles = bodies.make_relaxed_angles(10)
    angles[:, 0, 0] = -88
    path = rigs.write_bvh(tmp_path / "bed.bvh", np.tile([0, 0.6, 0.4], (10, 1)), angles)
    with pytest.warns(MogicWarning, match="--up"):
        motion = Motion.load(path)
    assert motion.joints[..., 1].max() < 0.4


@pytest.mark.parametrize(
    ("joint_map", "cause"),
    [
        ('{"left_wrist": "LeftHand", "left_wrist": "RightHand"}', "'left_wrist' appears more than once"),
        ('{"left_wrist": "LeftHand", "right_wrist": "LeftHand"}', "both left_wrist and right_wrist"),
        ('{"left_wrist": "LeftHand", "right_wrist": "mixamorig:lefthand", "right_elbow": "RightForeArm"}', "both"),
        ('{"left_elbow": "LeftHand"}', "both left_elbow and left_wrist"),
    ],
)
def test_joint_map_with_a_duplicate_key_or_joint_is_refused(tmp_path, joint_map, cause):
    path = rigs.write_bvh(tmp_path / "a.bvh", np.tile([0, 0.95, 0], (2, 1)), bodies.make_relaxed_angles(2))
    (tmp_path / "map.json").write_text(joint_map)
    with pytest.raises(MogicError, match=cause):
        Motion.load(path, joint_map=tmp_path / "map.json")


@pytest.mark.parametrize("suffix", [".bvh", ".npz"])
def test_in_place_translation_of_joints_moves_the_rig(tmp_path, suffix):
    write_random_bvh(tmp_path / "source.bvh", 1)
    motion = Motion.load(tmp_path / "source.bvh")
    copy = replace(motion, text="walk")
    expected = motion.joints + np.array([0.5, 0, 0])
    motion.joints[..., 0] += 0.5
    replace(motion, text="moved").save(path := tmp_path / f"moved{suffix}")
    loaded = Motion.load(path)
    assert loaded.skeleton.names == copy.skeleton.names
    np.testing.assert_allclose(compute_humanoid_joints(loaded.rig), expected, atol=1e-4)
    np.testing.assert_allclose(copy.joints[..., 0], expected[..., 0] - 0.5, atol=1e-6)


def test_in_place_edit_of_a_pose_is_saved_and_reported(tmp_path):
    motion = make_walk()
    motion.joints[:] = bodies.make_standing_motion(2, left_arm=60).joints
    with pytest.warns(MogicWarning, match="edited in place"):
        motion.save(tmp_path / "first.bvh")
    assert not motion.has_rotations
    np.testing.assert_allclose(Motion.load(tmp_path / "first.bvh").joints, motion.joints, atol=1e-3)
    motion.joints[..., 1] += 0.1
    motion.save(tmp_path / "second.bvh")
    np.testing.assert_allclose(Motion.load(tmp_path / "second.bvh").joints, motion.joints, atol=1e-3)


def test_rotations_and_translations_are_read_only():
    motion = make_walk()
    for values in (motion.local_rotations, motion.translations[0]):
        with pytest.raises(ValueError, match="read-only"):
            values[0] = 0


def test_foot_contacts_ignore_brief_jitter_at_high_frame_rates():
    joints = bodies.make_standing_motion(1, fps=120).joints
    joints[60:62, :, 0] += np.array([[0.02], [-0.02]])
    assert Motion(joints, 120).foot_contacts()["left"] == [(0, 119 / 120)]


def test_clean_motion_reduces_foot_sliding_and_changes_only_the_legs():
    standing = retarget(postprocess_motion(bodies.make_standing_motion(2)), make_random_skeleton(0))
    sliding = standing.transform(0, np.linspace([0, 0, 0], [0.08, 0, 0], len(standing)))
    cleaned = clean_motion(sliding)
    assert np.ptp(cleaned.joints[:, TOES, 0], axis=0).max() < 0.01
    np.testing.assert_array_equal(cleaned.local_rotations[:, 12:], sliding.local_rotations[:, 12:])


def test_clean_motion_does_not_lift_feet_whose_ankles_are_low():
    joints = postprocess_motion(bodies.make_standing_motion(1)).joints
    joints[:, ANKLES, 1] -= 0.03
    np.testing.assert_allclose(clean_motion(Motion(joints)).joints[:, TOES], joints[:, TOES], atol=1e-3)


@pytest.mark.parametrize("joint", ANKLES + WRISTS)
def test_limb_ik_reaches_its_target(joint):
    walk = make_walk()
    targets = 0.8 * walk.joints[:, joint] + 0.2 * walk.joints[:, PARENTS[PARENTS[joint]]] + 0.03
    positions, rotations = solve_limb_ik(walk.joints, walk.compute_global_rotations(), joint, targets)
    solved = Motion.from_global_rotations(STANDARD_SKELETON, positions[:, 0], rotations, 20)
    np.testing.assert_allclose(solved.joints[:, joint], targets, atol=1e-5)


def test_leg_ik_bends_a_hyperextended_knee_forward():
    angles = bodies.make_relaxed_angles(20)
    angles[:, 4, 0] = np.linspace(5, -10, 20)
    rotations = Rotation.from_rotvec(angles.reshape(-1, 3), degrees=True).as_quat().reshape(20, 22, 4)
    motion = Motion.from_local_rotations(STANDARD_SKELETON, rotations, {}, 20)
    targets = motion.joints[:, ANKLES[0]] + np.array([0, 0.2, 0])
    positions, _ = solve_limb_ik(motion.joints, motion.compute_global_rotations(), ANKLES[0], targets)
    assert positions[:, 4, 2].min() > 0.2


def test_replace_keeps_the_rig_unless_joints_change():
    walk = make_walk()
    assert replace(walk, text="walk").rig is walk.rig
    assert not replace(walk, joints=walk.joints + 1).has_rotations


def test_smpl_and_npy_frame_rates(tmp_path):
    walk = make_walk()
    walk.save(tmp_path / "a.smpl.npz")
    with np.load(tmp_path / "a.smpl.npz") as stored:
        assert (stored["poses"].shape, stored["mocap_framerate"]) == ((59, 165), 30)
    np.testing.assert_allclose(Motion.load(tmp_path / "a.smpl.npz").joints, walk.resample(30).joints, atol=1e-4)
    walk.save(tmp_path / "a.npy", fps=30)
    assert len(np.load(tmp_path / "a.npy")) == 59


def test_keyword_types_match_the_option_fields():
    assert ReadArguments.__optional_keys__ == set(ReadOptions.__dataclass_fields__)
    assert WriteArguments.__optional_keys__ == set(WriteOptions.__dataclass_fields__)


@pytest.mark.filterwarnings("ignore::mogic.errors.MogicWarning")
def test_corrupted_bvh_loads_or_raises_a_one_line_error(tmp_path):
    path = rigs.write_bvh(tmp_path / "a.bvh", np.tile([0, 0.95, 0], (2, 1)), bodies.make_relaxed_angles(2))
    tokens = path.read_bytes().replace(b"\n", b" \n ").split(b" ")
    replacements = [
        b"",
        b"}",
        b"{",
        b"nan",
        b"1e400",
        b"-1",
        b"0",
        b"9" * 30,
        b"\xff",
        b"ROOT",
        b"JOINT",
        b"Xscale",
        b"\n",
    ]
    rng = np.random.default_rng(0)
    messages = []
    for _ in range(200):
        corrupted = list(tokens)
        for index in rng.integers(len(tokens), size=rng.integers(1, 3)):
            corrupted[index] = replacements[rng.integers(len(replacements))]
        path.write_bytes(b" ".join(corrupted))
        try:
            Motion.load(path).save(tmp_path / "out.bvh", overwrite=True)
        except MogicError as error:
            messages.append(str(error))
    assert len(messages) > 20
    assert not any("\n" in message for message in messages)
