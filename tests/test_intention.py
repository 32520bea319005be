import copy
from unittest.mock import patch

import numpy as np
import pytest
import torch
from transformers.modeling_outputs import BaseModelOutput

import bodies
from mogic import MoGIC, MogicError, Motion
from mogic.inference.beam_search import search_beams
from mogic.io.preview_keypoints import write_preview_frame
from mogic.models.vocabulary import PAD, UNKNOWN, Vocabulary, build_vocabulary
from mogic.rendering import Renderer
from mogic.training import train

FORWARD = "a person walks forward"
BACKWARD = "a person walks backward"


@pytest.mark.parametrize("beams", [1, 4])
def test_caption_is_invariant_to_frame_rate_scale_and_position(model, beams):
    motions = [bodies.make_walk(4, facing=70, fps=60), Motion(bodies.make_walk(4, -1).joints * 0.6 + 5)]
    assert model.caption(motions, beams=beams) == [FORWARD, BACKWARD]
    assert model.caption(motions[1], beams=beams) == BACKWARD


def test_long_motion_is_captioned_per_window(model):
    forward = bodies.make_walk(20).joints
    backward = bodies.make_walk(10, -1).joints + forward[-1, 0] * [1, 0, 1]
    assert model.caption(Motion(np.concatenate([forward, backward]))) == f"{FORWARD}, then {BACKWARD}"


@pytest.mark.parametrize(("speed", "goal"), [(1, FORWARD), (-1, BACKWARD)])
def test_continuation_follows_predicted_goal(model, speed, goal):
    prefix = bodies.make_walk(2, speed, fps=30)
    result = model.predict_intention(prefix, seed=0)
    assert (result.text, result.motion.text, len(result.motion), result.motion.fps) == (goal, goal, 120, 30)
    np.testing.assert_array_equal(result.motion.joints[:60], prefix.joints)
    assert speed * result.motion.joints[-1, 0, 2] > 3
    assert model.predict_intention(prefix, seconds=0.5).motion.seconds == 2.5


@pytest.mark.parametrize("beams", [1, 4, 32])
@pytest.mark.parametrize("weight_noise", [0, 0.1, 1])
@torch.no_grad()
def test_beam_search_matches_transformers(model, beams, weight_noise):
    torch.manual_seed(0)
    network = copy.deepcopy(model.network)
    head = network.generator.intention
    for parameter in head.parameters():  # Noise gives long sentences with repetitions.
        parameter += weight_noise * torch.randn_like(parameter)
    z = torch.randn(6, 9, 48)
    valid_mask = torch.arange(9) < torch.arange(4, 10)[:, None]
    expected = head.t5.generate(
        encoder_outputs=BaseModelOutput(z),
        attention_mask=valid_mask.long(),
        num_beams=beams,
        min_new_tokens=1,
        max_new_tokens=head.max_tokens,
        no_repeat_ngram_size=4,
        suppress_tokens=[PAD, UNKNOWN],
    )
    actual = search_beams(MoGIC(network).backend, head.project_memory(z), valid_mask.numpy(), beams)
    for index, (ids, expected_ids) in enumerate(zip(actual, expected[:, 1:].tolist(), strict=True)):
        if head.vocabulary.decode(ids) != head.vocabulary.decode(expected_ids):
            # Reordered repetitions can tie, and rounding then selects one of them.
            nll, expected_nll = (
                head.compute_token_nll(z[[index]], valid_mask[[index]], torch.tensor([row])).sum().item()
                for row in (ids, expected_ids)
            )
            assert sorted(ids) == sorted(expected_ids) and nll == pytest.approx(expected_nll, rel=1e-5)


def test_small_vocabulary_round_trips_unknown_words():
    vocabulary = Vocabulary(build_vocabulary(["A man walks.", "a man runs, and 走"], words=10))
    assert len(vocabulary.encode("a man")) == 3 < len(vocabulary.encode("a moonwalk"))
    for text in ("a man's left-handed moonwalk, twice.", "走"):
        assert vocabulary.decode(vocabulary.encode(text.upper())) == text


def test_caption_and_intent_commands_print_text(cli, run, tmp_path):
    bodies.make_walk(2).save(tmp_path / "a.bvh")
    bodies.make_walk(4, -1).save(tmp_path / "b.npz")
    assert cli("caption", "b.npz", "--model", run).out == f"{BACKWARD}\n"
    assert cli("caption", "a.bvh", "b.npz", "--model", run).out.splitlines()[1] == f"b.npz\t{BACKWARD}"
    assert cli("intent", "a.bvh", "--model", run).out == f"{FORWARD}\n"
    assert cli("intent", "a.bvh", "-o", "c.npz", "--model", run).out == f"{FORWARD}\nc.npz\n"
    assert len(Motion.load(tmp_path / "c.npz")) == 80


@pytest.mark.parametrize(
    ("options", "tasks"),
    [
        ({"ablations": ["no-intention", "no-vision", "experts-0"]}, ("text", "video", "inbetween")),
        ({"ablations": ["caption-loss", "experts-3"]}, ("text", "video", "inbetween", "caption")),
        ({"preset": "finetune-text"}, ("text", "inbetween", "intention")),
        ({"preset": "finetune-caption"}, ("caption",)),
    ],
)
def test_untrained_task_raises_mogic_error(run, dataset, small_encoders, tmp_path, options, tasks):
    settings = {"generator.steps": 2} | ({} if "preset" in options else small_encoders)
    start = {"start_from": run} if "preset" in options else {"autoencoder_from": run, "preset": "tiny"}
    train(dataset, tmp_path, settings=settings, device="cpu", quiet=True, **start, **options)
    model = MoGIC.from_pretrained(tmp_path, device="cpu")
    walk = bodies.make_walk(1)
    write_preview_frame(Renderer(walk), 0, image := tmp_path / "pose.png")
    calls = {
        "text": lambda: model.generate(FORWARD, seconds=1),
        "video": lambda: model.generate(images=image, seconds=1),
        "inbetween": lambda: model.inbetween(walk),
        "intention": lambda: model.predict_intention(walk),
        "caption": lambda: model.caption(walk),
    }
    assert model.config.tasks == tasks
    for task, call in calls.items():
        if task in tasks:
            assert call()
        else:
            with pytest.raises(MogicError, match="was not trained for"):
                call()


def set_from_frames(model, monkeypatch, from_frames):
    intention_config = model.config.intention.model_copy(update={"from_frames": from_frames})
    monkeypatch.setattr(model.network, "config", model.config.model_copy(update={"intention": intention_config}))


def test_visual_input_conditions_the_intention(model, monkeypatch):
    set_from_frames(model, monkeypatch, True)
    head = model.network.generator.intention
    images = [np.full((16, 16, 3), 200, np.uint8)] * 2
    walk = bodies.make_walk(2)
    with patch.object(head, "project_memory", wraps=head.project_memory) as project_memory:
        model.intent(walk)
        model.intent(walk, images=images)
        assert len(model.predict_intention(walk, images=images, seed=0).motion) == 80
        assert isinstance(model.intent(images=images), str)
    without_images, with_images, continued, _ = (call.args[0] for call in project_memory.call_args_list)
    assert not torch.allclose(with_images, without_images, atol=1e-4)
    torch.testing.assert_close(continued, with_images)


def test_visual_input_requires_a_model_trained_on_frames(model, monkeypatch):
    set_from_frames(model, monkeypatch, False)
    with pytest.raises(MogicError, match="not trained for intention prediction from video"):
        model.intent(bodies.make_walk(1), video="unread.mp4")


@pytest.mark.parametrize(
    ("arguments", "cause"), [([], "give a MOTION"), (["--video", "a.mp4", "-o", "a.npz"], "requires a MOTION")]
)
def test_intent_command_requires_an_input(cli, arguments, cause):
    assert cause in cli("intent", *arguments).err
