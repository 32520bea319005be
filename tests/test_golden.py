"""Seeded outputs of the documented API, compared with those of the release at commit 4f754cd.

After an intended change of behaviour, rewrite the affected files in `fixtures/golden/` with, for example:

    MOGIC_UPDATE_GOLDEN=1 python -m pytest tests/test_golden.py -k cleaned
"""

import os

import numpy as np
import pytest
from fixtures import FIXTURE_DIRECTORY, copy_format1

from mogic import MoGIC, Motion

TOLERANCE = 1e-3  # 1 mm for joint positions.
FORWARD, BACKWARD, HAND = "a person walks forward", "a person walks backward", "a person raises the left hand"


@pytest.fixture(scope="module")
def format1_model(tmp_path_factory):
    return MoGIC.from_pretrained(copy_format1(tmp_path_factory.mktemp("golden") / "format1") / "model", device="cpu")


@pytest.fixture(scope="module")
def inputs():
    """Stored input motions, so that no golden output depends on a test helper."""
    with np.load(FIXTURE_DIRECTORY / "golden/inputs.npz") as joints:
        return {
            "forward": Motion(joints["forward"], 20, FORWARD),
            "backward": Motion(joints["backward"], 30),
            "hand": Motion(joints["hand"], 20, HAND),
        }


def flatten_outputs(outputs):
    """Convert named motions and values to named arrays."""
    arrays = {}
    for name, output in outputs.items():
        if isinstance(output, Motion):
            arrays[f"{name}.joints"] = output.joints
            arrays[f"{name}.fps"] = np.array(output.fps)
            arrays[f"{name}.text"] = np.array([] if output.text is None else [output.text], str)
            arrays[f"{name}.cycle"] = np.array(output.cycle or [], float)
        else:
            arrays[name] = np.asarray(output)
    return arrays


def assert_matches_golden(file_stem, outputs):
    path, actual = FIXTURE_DIRECTORY / "golden" / f"{file_stem}.npz", flatten_outputs(outputs)
    if os.environ.get("MOGIC_UPDATE_GOLDEN") == "1":
        np.savez_compressed(path, **actual)
    with np.load(path) as stored:
        expected = dict(stored)
    assert actual.keys() == expected.keys()
    mismatches = []
    for name, array in actual.items():
        if array.shape != expected[name].shape:
            mismatches.append(f"{name}: shape {array.shape}, expected {expected[name].shape}")
        elif array.dtype.kind == "U":
            if array.tolist() != expected[name].tolist():
                mismatches.append(f"{name}: {array}, expected {expected[name]}")
        elif not (error := np.abs(array - expected[name]).max(initial=0)) <= TOLERANCE:
            mismatches.append(f"{name}: maximum absolute error {error:.4g}, tolerance {TOLERANCE}")
    assert not mismatches, "\n".join([f"Outputs differ from {path.name}:", *mismatches])


def make_images():
    rows, columns = np.mgrid[:56, :56]
    return [np.stack([rows * 4, columns * 4, rows * 0 + blue], -1).astype(np.uint8) for blue in (0, 255)]


def generate_motions(model, inputs, **options):
    """Call every method that returns motion."""
    forward, backward, hand = inputs["forward"], inputs["backward"], inputs["hand"]
    first, second = model.generate([BACKWARD, HAND], seconds=[1, None], seed=2, **options)
    goal, continued = model.predict_intention(forward, seconds=1, seed=13, **options)
    return {
        "fixed_length": model.generate(FORWARD, seconds=2, seed=0, **options),
        "predicted_length": model.generate(BACKWARD, seed=1, **options),
        "list_0": first,
        "list_1": second,
        "generated_loop": model.generate(FORWARD, seconds=2, loop=True, seed=3, **options),
        "past_window": model.generate(FORWARD, seconds=6, seed=4, **options),
        "images": model.generate(images=make_images(), seconds=1, seed=5, **options),
        "text_and_images": model.generate(HAND, images=make_images(), seconds=1, seed=6, **options),
        "timeline": model.timeline([(FORWARD, 1.5), (HAND, None)], seed=7, **options),
        "inbetween_default": model.inbetween(forward, seed=8, **options),
        "inbetween_span": model.inbetween(backward, regenerate=[(0.5, 1.2)], text=BACKWARD, seed=9, **options),
        "inbetween_circumfix": model.inbetween(forward, regenerate="circumfix", seed=10, **options),
        "transition": model.transition(forward, hand, seconds=1, seed=11, **options),
        "loop": model.loop(forward, seed=12, **options),
        "intention_text": goal,
        "intention_motion": continued,
    }


def test_raw_motions_match_golden(format1_model, inputs):
    assert_matches_golden("raw", generate_motions(format1_model, inputs, clean=False))


def test_cleaned_motions_match_golden(format1_model, inputs):
    assert_matches_golden("cleaned", generate_motions(format1_model, inputs))


def test_sampling_options_match_golden(format1_model):
    cases = {
        "default": {},
        "not_distilled": {"distilled": False},
        "guidance": {"guidance": 3.5},
        "no_guidance_limit": {"guidance": 3.5, "guidance_limit": None},
        "sde": {"solver": "sde"},
        "steps": {"steps": 3},
        "rounds": {"rounds": 2},
        "temperature": {"temperature": 0.5},
        "no_keep_pace": {"keep_pace": False},
    }
    outputs = {
        name: format1_model.generate(HAND, seconds=3, seed=0, clean=False, **options) for name, options in cases.items()
    }
    assert_matches_golden("sampling", outputs)


def test_text_outputs_match_golden(format1_model, inputs):
    motions = list(inputs.values())
    words, weights, end_times = format1_model.attention(inputs["forward"])
    outputs = {
        "caption": format1_model.caption(inputs["hand"]),
        "captions": format1_model.caption(motions),
        "greedy_captions": format1_model.caption(motions, beams=1),
        "intents": format1_model.intent(motions),
        "attention_words": words,
        "attention_weights": weights,
        "attention_end_times": end_times,
    }
    assert_matches_golden("text", outputs)


def test_motion_methods_match_golden(inputs):
    contacts = inputs["forward"].foot_contacts()
    outputs = {
        "mirror": inputs["hand"].mirror(),
        "upsample": inputs["forward"].resample(30),
        "downsample": inputs["backward"].resample(12),
        "left_contacts": contacts["left"],
        "right_contacts": contacts["right"],
    }
    assert_matches_golden("motion", outputs)


def test_file_round_trips_match_golden(inputs, tmp_path):
    outputs = {}
    for file_name, options in {"walk.bvh": {}, "walk.npy": {"fps": 20}, "walk.smpl.npz": {}}.items():
        inputs["backward"].save(tmp_path / file_name)
        outputs[file_name] = Motion.load(tmp_path / file_name, **options)
    assert_matches_golden("files", outputs)


def test_bundled_model_matches_golden():
    """Rewrite `bundled.npz` when the bundled weights are replaced."""
    model = MoGIC.from_pretrained(device="cpu")
    kick = model.generate("a person kicks with the left leg", seconds=3, seed=0, clean=False)
    outputs = {
        "fixed_length": kick,
        "predicted_length": model.generate("a person waves", seed=1, clean=False),
        "guidance": model.generate("a person jumps", seconds=2, seed=2, guidance=2.5, clean=False),
        "caption": model.caption(kick),
    }
    assert_matches_golden("bundled", outputs)
