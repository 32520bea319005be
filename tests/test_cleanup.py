import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bodies
from mogic import Motion
from mogic.animation.humanoid import PELVIS, TOES, compute_bone_lengths
from mogic.animation.postprocess import postprocess_motion
from mogic.evaluation.physics import compute_physical_metrics


def lifted(motion, heights):
    return Motion(motion.joints + np.reshape(heights, (-1, 1, 1)) * [0, 1, 0], motion.fps)


@given(st.integers(0, 999), st.integers(1, 60), st.floats(-0.6, 0.3), st.sampled_from([10, 20, 60]))
def test_any_motion_gets_rigid_bones_and_stays_above_the_floor(seed, frames, height, fps):
    noise = np.random.default_rng(seed).normal(0, 0.01, (frames, 22, 3))
    joints = postprocess_motion(
        Motion(lifted(bodies.make_random_motion(seed, frames, fps), height).joints + noise, fps)
    ).joints
    np.testing.assert_allclose(
        compute_bone_lengths(joints) - compute_bone_lengths(bodies.make_standing_motion(0.05).joints), 0, atol=1e-5
    )
    assert joints[..., 1].min() > -1e-6


def test_postprocessing_removes_foot_drift_and_hover():
    drift = np.linspace(0, 0.15, 60)[:, None, None] * [1, 0, 0]
    toes = postprocess_motion(lifted(Motion(bodies.make_standing_motion(3).joints + drift), 0.09)).joints[:, TOES]
    assert np.ptp(toes, axis=0).max() < 0.003 and toes[..., 1].max() < 0.02


def test_clean_up_slows_a_sliding_support_foot():
    sliding = Motion(bodies.make_standing_motion(1).joints + np.linspace(0, 0.2, 20)[:, None, None] * [0, 0, 1])
    before, after = (
        compute_physical_metrics([motion])["support_foot_speed"] for motion in (sliding, postprocess_motion(sliding))
    )
    assert before > 0.2 and after < 0.02


@pytest.mark.parametrize(
    "heights",
    [
        (0.6 * (1 - ((np.arange(60) - 30) / 7) ** 2)).clip(min=0),
        np.interp(np.arange(60), [0, 20, 26, 40, 46], [0, 0, 0.2, 0.2, 0.4]),
    ],
    ids=["jump", "stairs"],
)
def test_jumps_and_stairs_keep_their_height(heights):
    motion = lifted(bodies.make_standing_motion(3), heights)
    np.testing.assert_allclose(postprocess_motion(motion).joints[:, PELVIS], motion.joints[:, PELVIS], atol=0.02)


def load_clips(shared, split, count, word=""):
    """Return the joints of the first `count` CMU clips of `split` whose captions all contain `word`."""
    captions = {}
    with (shared / "mocap/captions.csv").open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            if row["split"] == split:
                captions.setdefault((row["file"], row["start"], row["end"]), []).append(row["caption"])
    clips = []
    for name, start, end in [key for key, texts in captions.items() if all(word in text for text in texts)][:count]:
        take = Motion.load(shared / "mocap" / name)
        frames = slice(*(round(float(time) * take.fps) if time else None for time in (start, end)))
        clips.append(Motion(take.joints[frames], take.fps))
    assert clips
    return clips


def test_real_motion_stops_sliding_and_keeps_its_shape(shared):
    plain = load_clips(shared, "val", 40)
    before, after = (
        compute_physical_metrics(plain),
        compute_physical_metrics([postprocess_motion(motion) for motion in plain]),
    )
    assert after["support_foot_speed"] < 0.7 * before["support_foot_speed"]
    assert 0 < after["floating"] <= before["floating"]  # Hovering takes are lowered, and jumps remain.
    assert after["jerk"] < 1.1 * before["jerk"]
    for word in ("cartwheel", "crawl", "stairs", "jump"):
        motions = load_clips(shared, "train", 8, word)
        rises = [
            [np.ptp(one.joints[:, PELVIS, 1]) for one in (motion, postprocess_motion(motion))] for motion in motions
        ]
        assert np.median(np.abs(np.diff(rises))) < 0.03, word


def test_postprocessing_is_default_and_optional(cli, run, model, tmp_path):
    prompt = "a person walks forward"
    clean, raw = (model.generate(prompt, seed=0, **options) for options in ({}, {"clean": False}))
    assert np.ptp(compute_bone_lengths(clean.joints), axis=0).max() < 1e-5
    assert np.abs(clean.joints - raw.joints).max() > 2e-3
    cli("generate", prompt, "--seed", 0, "--raw", "-o", "a.npz", "--model", run, "--device", "cpu")
    np.testing.assert_array_equal(Motion.load(tmp_path / "a.npz").joints, raw.joints)


def test_contacts_are_the_times_on_the_floor():
    hop = lifted(bodies.make_standing_motion(3, fps=30), (0.4 * (1 - ((np.arange(90) - 45) / 9) ** 2)).clip(min=0))
    for spans in Motion(hop.joints * 0.6 + 2, 30).foot_contacts().values():
        np.testing.assert_allclose(spans, [(0, 1.2), (1.8, 2.97)], atol=0.04)
