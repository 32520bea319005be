import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bodies
from mogic import MogicError, Motion
from mogic.animation.geometry import rotate_about_y
from mogic.representations.positions import features_to_motion, mirror_features, motion_to_features

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(2, 60), st.sampled_from([12.5, 20, 30]))
def test_native_features_lose_only_the_placement(seed, frames, fps):
    motion = bodies.make_random_motion(seed, frames, fps)
    back = features_to_motion(motion_to_features(motion), fps)
    np.testing.assert_allclose(
        bodies.compute_pairwise_distances(back.joints), bodies.compute_pairwise_distances(motion.joints), atol=1e-4
    )
    np.testing.assert_allclose(back.joints[..., 1], motion.joints[..., 1], atol=1e-5)


@given(seeds, st.floats(-7, 7), st.sampled_from(["native", "humanml3d"]))
def test_features_do_not_depend_on_placement(seed, angle, convention):
    motion = bodies.make_random_motion(seed)
    moved = Motion(rotate_about_y(motion.joints, angle) + np.array([3, 0, -2]))
    np.testing.assert_allclose(motion_to_features(moved, convention), motion_to_features(motion, convention), atol=1e-3)


@given(seeds)
def test_mirroring_commutes_with_encoding(seed):
    motion = bodies.make_random_motion(seed)
    np.testing.assert_allclose(
        mirror_features(motion_to_features(motion)), motion_to_features(motion.mirror()), atol=1e-5
    )


def test_full_spin_starting_mid_turn_has_a_constant_yaw_step():
    spin = bodies.make_walk(5, speed=0, turn=90, facing=100)
    features = motion_to_features(spin)
    np.testing.assert_allclose(features[:, 0], -np.radians(90 / 20) / 2, atol=1e-4)
    np.testing.assert_allclose(
        features_to_motion(features, 20).joints, rotate_about_y(spin.joints, np.radians(-100)), atol=1e-3
    )


def test_humanml3d_features_keep_its_faults():
    steps = motion_to_features(bodies.make_walk(8, speed=0, turn=90), "humanml3d")[:, 0]
    assert abs(steps[0]) > 5 * abs(steps[1]), "the spike in the first row"
    assert (steps[1:] > 0).sum() == 2, "the wrong sign at each pass through 180 degrees"


def test_shoulders_twisted_against_the_hips_keep_a_steady_heading():
    twisting = bodies.make_walk(6, twist=85 * np.sin(np.linspace(0, 2 * np.pi, 120)))
    heading = np.degrees(2 * np.cumsum(motion_to_features(twisting)[:, 0]))
    assert np.abs(np.diff(heading)).max() < 5
    assert np.abs(heading).max() < 70


@pytest.mark.parametrize("axis", [0, 2], ids=["flip", "cartwheel"])
def test_inverted_body_keeps_the_heading(axis):
    angles = bodies.make_relaxed_angles(40)
    angles[:, 0, axis] = np.linspace(0, 360, 40)
    features = motion_to_features(Motion(bodies.compute_joint_positions(np.tile([0, 1, 0], (40, 1)), angles)))
    assert np.abs(np.degrees(2 * np.cumsum(features[:, 0]))).max() < 15


def test_one_frame_has_no_features():
    with pytest.raises(MogicError, match="at least 2"):
        motion_to_features(bodies.make_random_motion(0, 1))


def test_humanml3d_features_match_the_data_set(shared):
    directory = shared / "samples/humanml3d"
    joints, stored = (np.load(directory / kind / "012314.npy") for kind in ("new_joints", "new_joint_vecs"))
    np.testing.assert_allclose(features_to_motion(stored[:, :67], 20).joints, joints, atol=1e-5)
    # The heading's smoothing reaches 80 frames, and the source had one more frame than was stored.
    np.testing.assert_allclose(motion_to_features(Motion(joints), "humanml3d")[:89], stored[:89, :67], atol=3e-4)
