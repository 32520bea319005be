"""The rotation representation and the control input."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import bodies
from mogic import Motion
from mogic.animation import STANDARD_SKELETON
from mogic.animation.humanoid import STANDARD_LENGTHS, WRISTS, compute_bone_lengths
from mogic.representations import get_representation
from mogic.representations.controls import create_controls, set_joint_controls, set_keypoint_controls
from mogic.representations.rotations import CONTACTS

REPRESENTATION = get_representation("rotations")


def make_random_motion(seed, frame_count):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(0, 0.3, (22, 3)) + rng.normal(0, 0.03, (frame_count, 22, 3)).cumsum(0)
    quaternions = Rotation.from_rotvec(vectors).as_quat()
    path = [0, 1, 0] + rng.normal(0, 0.03, (frame_count, 3)).cumsum(0)
    return Motion.from_local_rotations(STANDARD_SKELETON, quaternions, {0: path}, 20)


@given(st.integers(0, 999), st.integers(2, 60))
def test_round_trip_keeps_every_rotation_and_the_path(seed, frame_count):
    motion = make_random_motion(seed, frame_count)
    features = REPRESENTATION.encode(motion)
    decoded = REPRESENTATION.decode(features, 20, None)
    np.testing.assert_allclose(
        bodies.compute_pairwise_distances(decoded.joints), bodies.compute_pairwise_distances(motion.joints), atol=1e-4
    )
    differences = Rotation.from_quat(decoded.local_rotations).inv() * Rotation.from_quat(motion.local_rotations)
    assert differences.magnitude()[:, 1:].max() < 1e-4
    offsets = REPRESENTATION.decode_joints(features) - decoded.joints
    np.testing.assert_allclose(offsets - offsets[0, 0], 0, atol=1e-4)


@given(st.integers(0, 999))
def test_mirrored_features_are_those_of_the_mirrored_motion(seed):
    motion = make_random_motion(seed, 20)
    expected = REPRESENTATION.encode(motion.mirror())
    np.testing.assert_allclose(REPRESENTATION.mirror(REPRESENTATION.encode(motion)), expected, atol=1e-4)


@given(st.integers(0, 999))
def test_any_features_decode_to_rigid_bones(seed):
    features = np.random.default_rng(seed).normal(size=(8, REPRESENTATION.feature_count))
    lengths = compute_bone_lengths(REPRESENTATION.decode(features, 20, None).joints)
    np.testing.assert_allclose(lengths - STANDARD_LENGTHS, 0, atol=1e-4)


def test_contacts_are_off_during_a_jump():
    heights = (0.4 * (1 - ((np.arange(40) - 20) / 6) ** 2)).clip(min=0)
    contacts = REPRESENTATION.encode(
        Motion(bodies.make_standing_motion(2).joints + heights[:, None, None] * [0, 1, 0])
    )[:, CONTACTS]
    assert contacts[:13].all() and contacts[27:].all() and not contacts[14:19].any() and not contacts[21:26].any()


def test_joint_target_reaches_only_nearby_frames():
    mask = np.zeros((60, 22), bool)
    mask[30, WRISTS[0]] = True
    positions = np.where(mask[..., None], [0.3, 1.5, 0.4], 9.0)
    set_joint_controls(controls := create_controls(60), positions, mask, 20)
    assert np.flatnonzero(controls.any(1)).tolist() == list(range(22, 39))
    assert np.count_nonzero(controls[22]) == 4 and np.abs(controls).max() < 5


def test_missing_keypoints_leave_a_frame_without_control():
    keypoints, confidences = np.ones((4, 13, 2)), np.ones((4, 13))
    keypoints[1], confidences[1] = np.nan, 0
    set_keypoint_controls(controls := create_controls(4), keypoints, confidences, keypoints[:, 0])
    assert np.isfinite(controls).all() and controls.any(1).tolist() == [True, False, True, True]
