import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bodies
from mogic import MogicError, Motion
from mogic.animation import mirror_caption
from mogic.animation.actions import find_actions

seeds = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize(
    ("joints", "fps", "cause"),
    [
        (np.zeros((5, 21, 3)), 20, "shape"),
        (np.zeros((22, 3)), 20, "shape"),
        (np.zeros((0, 22, 3)), 20, "frames"),
        (np.full((2, 22, 3), np.nan), 20, "NaN"),
        (np.full((2, 22, 3), 1e300), 20, "infinite"),
        ("walk", 20, "numbers"),
        (np.zeros((2, 22, 3)), 0, "fps"),
        (np.zeros((2, 22, 3)), float("nan"), "fps"),
        (np.zeros((2, 22, 3)), "fast", "fps"),
    ],
)
def test_bad_motions_are_refused(joints, fps, cause):
    with pytest.raises(MogicError, match=cause):
        Motion(joints, fps)


@pytest.mark.parametrize("fps", [59.99999, 29.97, 250, 12.5])
def test_resampling_keeps_duration_and_speed(fps):
    source = bodies.make_walk(5, speed=1.2, fps=fps)
    result = source.resample(20)
    assert abs(result.seconds - source.seconds) <= 1 / min(fps, 20)
    np.testing.assert_allclose(result.joints, bodies.make_walk(5, speed=1.2).joints[: len(result)], atol=2e-3)


@given(st.integers(1, 6), st.floats(1, 300))
def test_very_short_motions_resample(frames, fps):
    source = bodies.make_random_motion(0, frames)
    np.testing.assert_allclose(source.resample(fps).joints[0], source.joints[0], atol=1e-5)


@given(seeds)
def test_mirroring_twice_changes_nothing(seed):
    motion = bodies.make_random_motion(seed)
    np.testing.assert_array_equal(motion.mirror().mirror().joints, motion.joints)


def test_mirrored_left_turn_is_a_right_turn():
    mirrored = Motion(bodies.make_walk(3, turn=30).joints, text="veers left").mirror()
    np.testing.assert_allclose(mirrored.joints[:, 0], bodies.make_walk(3, turn=-30).joints[:, 0], atol=1e-5)
    assert mirrored.joints[0, 20, 0] > 0, "the left wrist is still on the body's left"
    assert mirrored.text == "veers right"


@pytest.mark.parametrize(
    ("caption", "mirrored"),
    [
        ("turns left, then goes right, upright, clockwise", "turns right, then goes left, upright, counterclockwise"),
        ("veers to the right after a step", "veers to the left after a step"),
        ("Left hand, RIGHT foot", "Right hand, LEFT foot"),
        ("counter-clockwise, anticlockwise, counter clockwise", "clockwise, clockwise, clockwise"),
        ("steps leftwards, right-handed, turn_left", "steps rightwards, left-handed, turn_right"),
        (
            "a bright, frightened leftover turns at a right angle",
            "a bright, frightened leftover turns at a right angle",
        ),
    ],
)
def test_mirrored_captions(caption, mirrored):
    assert mirror_caption(caption) == mirrored


@pytest.mark.parametrize(
    ("motion", "name", "detail"),
    [
        (bodies.make_walk(4), "walk", ""),
        (bodies.make_walk(4, speed=0.5), "walk", "slow"),
        (bodies.make_walk(4, speed=2.5), "run", ""),
        (bodies.make_walk(4, speed=-0.8, facing=120), "walk_back", ""),
        (bodies.make_walk(4, speed=0, sideways=0.5, facing=200), "sidestep", "left"),
        (bodies.make_walk(2, turn=-45), "walk_turn", "right"),
        (bodies.make_walk(8, turn=45, fps=30), "walk_circle", "left"),
        (bodies.make_standing_motion(2, left_arm=80), "raise", "left"),
        (bodies.make_standing_motion(2, left_arm=80).mirror(), "raise", "right"),
        (bodies.make_standing_motion(2), "still", ""),
    ],
)
def test_actions_are_found_with_their_side(motion, name, detail):
    assert [(action.name, action.detail) for action in find_actions(motion)] == [(name, detail)]
