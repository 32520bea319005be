import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bodies
from mogic import MogicError, Motion
from mogic.animation.geometry import rotate_about_y
from mogic.animation.humanoid import compute_bone_lengths
from mogic.animation.spans import spans_to_mask
from mogic.inference.inpainting import PositionInpaintingInput, Timebase
from mogic.representations.positions import motion_to_features

WALK = "a person walks forward"


def transform_motion(motion, size=1.0, degrees=0.0, at=(0, 0, 0)):
    return Motion(rotate_about_y(motion.joints * size, np.radians(degrees)) + at, motion.fps)


@pytest.mark.parametrize("fps", [12.5, 20, 29.97, 120])
def test_only_the_span_changes_and_it_fits_the_body(model, fps):
    motion = transform_motion(bodies.make_walk(8, fps=fps), 0.7, 130, (40, 0.5, -7))
    result = model.inbetween(motion, regenerate=[(4, 6)], text=WALK, seed=0)
    times = np.arange(len(motion)) / fps
    inside = (times >= 4) & (times < 6)
    assert result.fps == fps
    np.testing.assert_array_equal((result.joints != motion.joints).any(axis=(1, 2)), inside)
    np.testing.assert_allclose(compute_bone_lengths(result.joints), compute_bone_lengths(motion.joints), atol=0.04)
    # With text, the context is too short for the tiny model to keep the gait's phase, so only the pelvis is compared.
    assert np.linalg.norm(result.joints - motion.joints, axis=-1)[:, 0].max() < 0.15
    assert np.linalg.norm(model.inbetween(motion, [(4, 6)], seed=0).joints - motion.joints, axis=-1).max() < 0.6
    seams = inside[:-2] != inside[2:]
    assert np.linalg.norm(np.diff(result.joints, axis=0), axis=-1).max(1)[1:][seams].max() * fps < 4


@pytest.mark.parametrize(
    ("name", "generation_mask"),
    [("prefix", "1100"), ("suffix", "0011"), ("infix", "0110"), ("Circumfix", "1001")],
)
def test_named_spans(model, name, generation_mask):
    motion = bodies.make_walk(4)
    changed = (model.inbetween(motion, name, seed=0).joints != motion.joints).any(axis=(1, 2))
    np.testing.assert_array_equal(changed, np.repeat([digit == "1" for digit in generation_mask], 20))


def test_masked_frames_do_not_affect_the_output(model):
    motion, spans = bodies.make_walk(25), [(0, 0.4), (1, 2.55), (2.6, 2.65), (5, 21), (24, 25)]
    corrupted = motion.joints.copy()
    corrupted[spans_to_mask(spans, motion)] = 99
    first, second = (model.inbetween(one, spans, seed=0).joints for one in (motion, Motion(corrupted)))
    np.testing.assert_array_equal(first, second)


def test_output_is_invariant_to_position_heading_and_scale(model):
    motion, move = bodies.make_walk(4, turn=20), {"size": 1.3, "degrees": -100, "at": (3, 0, 9)}
    moved = model.inbetween(transform_motion(motion, **move), seed=1)
    np.testing.assert_allclose(
        moved.joints, transform_motion(model.inbetween(motion, seed=1), **move).joints, atol=0.05
    )


def test_text_conditions_the_generated_span(model):
    motion = bodies.make_walk(4)
    forward, backward = (
        np.mean([model.inbetween(motion, [(0.1, 4)], text, seed=seed).joints[-1, 0, 2] for seed in range(4)])
        for text in (WALK, "a person walks backward")
    )
    assert forward > backward + 1
    assert np.isfinite(model.inbetween(motion, [(0, 4)], seed=0).joints).all()


@given(st.integers(0, 99), st.sampled_from([20, 30, 60]), st.sampled_from(["native", "humanml3d"]), st.integers(1, 30))
def test_merge_reconstructs_ground_truth_and_keeps_seams_continuous(seed, fps, convention, start):
    truth = transform_motion(bodies.make_random_motion(seed, 4 * fps, fps), 0.9)
    generation_mask = spans_to_mask([(start / 20, start / 20 + 1.5)], truth)
    inpainting = PositionInpaintingInput(truth, generation_mask, Timebase(20, 4, convention))
    assert inpainting.masked.sum() in (7, 8) and (inpainting.goals[:, 0] == inpainting.masked).all()
    wrong = motion_to_features(bodies.make_random_motion(seed + 1, len(inpainting.features) + 1), convention)[
        : len(inpainting.features)
    ]
    seams = generation_mask[:-2] != generation_mask[2:]
    steps = np.linalg.norm(np.diff(inpainting.merge_generated_frames(wrong).joints, axis=0), axis=-1).mean(1)
    assert steps[1:][seams].max() * fps < 9
    if convention == "native":
        whole = PositionInpaintingInput(truth, spans_to_mask([(1, 2.6)], truth), Timebase(20, 4, convention), floor=0)
        answer = PositionInpaintingInput(
            truth, np.zeros(len(truth), bool), Timebase(20, 4, convention), floor=0
        ).features
        np.testing.assert_allclose(whole.merge_generated_frames(answer).joints, truth.joints, atol=0.01)


def test_transition_copies_the_first_clip_and_aligns_the_second(model):
    first, second = (
        transform_motion(bodies.make_walk(2, fps=30), degrees=45, at=(5, 0, 5)),
        transform_motion(bodies.make_walk(2, fps=30), at=(-90, 0, 0)),
    )
    joined = model.transition(first, second, seconds=1, seed=0)
    assert (len(joined), joined.fps) == (150, 30)
    np.testing.assert_array_equal(joined.joints[:60], first.joints)
    np.testing.assert_allclose(
        bodies.compute_pairwise_distances(joined.joints[90:]),
        bodies.compute_pairwise_distances(second.joints),
        atol=1e-3,
    )
    assert np.linalg.norm(np.diff(joined.joints, axis=0), axis=-1).max() < 0.3
    resized = model.transition(first, transform_motion(bodies.make_walk(2, fps=60), 0.5), seed=0)
    np.testing.assert_allclose(compute_bone_lengths(resized.joints[90:]), compute_bone_lengths(first.joints), atol=1e-3)


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([(3, 4.5)], "outside the clip, which lasts 4 s"),
        ([(-1, 2)], "outside the clip"),
        ([(2, 1)], "must end after it starts"),
        ([(1, float("nan"))], "must end after it starts"),
        ([(1.01, 1.02)], "holds no frame"),
        ([], "pairs of seconds"),
        ([(1, 2, 3)], "pairs of seconds"),
        ("middle", "one of prefix"),
    ],
)
def test_invalid_span_error_names_the_cause(model, spans, cause):
    with pytest.raises(MogicError, match=cause):
        model.inbetween(bodies.make_walk(4), spans)


def test_commands_match_the_api(cli, run, model, tmp_path):
    (motion := bodies.make_walk(4)).save(tmp_path / "in.npz")
    options = ["--seed", 2, "--text", WALK, "--model", run, "--device", "cpu"]
    assert cli("inbetween", "in.npz", "-r", "0.5:1", "-r", "suffix", "-o", "a.npz", *options).code == 0
    assert cli("transition", "in.npz", "in.npz", "--seconds", 0.5, "-o", "b.npz", *options).code == 0
    expected = (
        model.inbetween(motion, [(0.5, 1), (2, 4)], WALK, seed=2),
        model.transition(motion, motion, 0.5, WALK, seed=2),
    )
    for name, one in zip("ab", expected, strict=True):
        np.testing.assert_array_equal(Motion.load(tmp_path / f"{name}.npz").joints, one.joints)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["inbetween", "in.npz", "-r", "3:9"], "outside the clip"),
        (["inbetween", "in.npz", "-r", "1,5"], "START:END"),
        (["inbetween", "in.npz", "-o", "in.npz"], "already exists"),
        (["inbetween", "one.npz"], "one.npz: the motion has 1 frame, and this task needs at least 2"),
        (["transition", "in.npz", "in.npz", "--seconds", "0"], "seconds"),
        (["caption", "one.npz"], "one.npz: the motion has 1 frame"),
        (["caption", "in.npz", "--beams", "0"], "beams"),
        (["intent", "missing.bvh"], "missing.bvh"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(cli, run, tmp_path, arguments, cause):
    bodies.make_walk(4).save(tmp_path / "in.npz")
    bodies.make_walk(0.05).save(tmp_path / "one.npz")
    result = cli(*arguments, "--model", run)
    assert (result.code, result.out, result.err.count("\n"), len(list(tmp_path.iterdir()))) == (1, "", 1, 2)
    assert cause in result.err
