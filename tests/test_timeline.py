import numpy as np
import pytest

import bodies
from mogic import MogicError, Motion

FORWARD, BACKWARD = "a person walks forward", "a person walks backward"


def accelerations(joints, fps=20):
    return np.linalg.norm(np.diff(joints, 2, axis=0), axis=-1).mean(1) * fps**2


def test_steps_make_one_clip_of_their_lengths(model):
    steps = [(FORWARD, 2.03), (BACKWARD, 12.03), ("left hand", 0.5)]
    motion = model.timeline(steps, seed=0)
    assert (len(motion), motion.text) == (291, f"{FORWARD}, then {BACKWARD}, then left hand")
    assert motion.joints[40, 0, 2] > 1 and np.linalg.norm(np.diff(motion.joints, axis=0), axis=-1).max() < 0.4
    np.testing.assert_array_equal(model.timeline(steps, seed=0).joints, motion.joints)
    assert model.timeline([(FORWARD, None), ("left hand", 1)]).seconds == model.generate(FORWARD).seconds + 1


@pytest.mark.parametrize("fps", [20, 24, 59.94])
def test_loop_seam_is_smooth_at_any_frame_rate(model, fps):
    loop = model.loop(bodies.make_walk(4.3, turn=10), seed=0).resample(fps)
    assert loop.seconds == pytest.approx(4.3, abs=0.5 / fps)
    for motion in (loop, loop.remove_root_motion(), loop.mirror()):
        twice = accelerations(motion.repeat_cycles(2), fps)
        assert twice[len(loop) - 2 : len(loop)].max() <= twice[: len(loop) - 2].max()
    assert np.hypot(*loop.cycle) > 3 and np.ptp(loop.remove_root_motion().joints[:, 0], axis=0).max() < 0.2


def test_slow_loop_has_zero_displacement_and_round_trips(cli, run, model, tmp_path):
    assert model.loop(bodies.make_walk(3, speed=0.1), seed=0).cycle == (0, 0)
    cli("timeline", f"{FORWARD}:2", f"{FORWARD}: 1,5s", "--loop", "--seed", 0, "-o", "a.npz", "--model", run)
    cli("convert", "a.npz", "-o", "a.json", "-o", "a.bvh")
    cli("loop", "a.npz", "-o", "b.npz", "--model", run)
    loop, again, keyed, anew = (Motion.load(tmp_path / name) for name in ("a.npz", "a.json", "a.bvh", "b.npz"))
    assert (len(loop), again.cycle, anew.cycle is None) == (70, loop.cycle, False)
    np.testing.assert_allclose(keyed.joints, loop.joints, atol=1e-3)
    assert keyed.cycle == pytest.approx(loop.cycle, abs=1e-3)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([], "one or more"),
        (["walk"], "one or more"),
        ([("walk", 0.1)], "at least 0.5 s"),
        ([("walk", 400)] * 2, "limit is 600 s"),
        ([(" ", 1)], "blank"),
    ],
)
def test_invalid_timeline_error_names_the_cause(model, steps, cause):
    with pytest.raises(MogicError, match=cause):
        model.timeline(steps)
