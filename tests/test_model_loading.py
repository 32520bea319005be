"""Encoder fingerprints, unknown tokens, stored files and threads."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from fixtures import copy_format1

import bodies
import encoders
from mogic import MoGIC, MogicError
from mogic.inference.text_generation import generate_intentions
from mogic.models.config import MINILM, ModelConfig, VisionConfig
from mogic.models.image_encoder import ImageEncoder
from mogic.models.text_encoder import TextEncoder

CPU = torch.device("cpu")


@pytest.fixture
def model_directory(tmp_path):
    return copy_format1(tmp_path / "format1") / "model"


@pytest.mark.parametrize("kind", ["text", "image"])
def test_fingerprint_survives_a_move_and_detects_changed_weights(tmp_path, kind):
    encoder_class = TextEncoder if kind == "text" else ImageEncoder
    original = (encoders.save_small_bert if kind == "text" else encoders.save_small_dino)(tmp_path / "original")
    fingerprint = encoder_class(str(original), CPU).fingerprint
    copy = str(shutil.copytree(original, tmp_path / "copy"))
    if kind == "text":
        config = ModelConfig(text_encoder=copy, text_width=32, text_encoder_fingerprint=fingerprint)
    else:
        config = VisionConfig(encoder=copy, width=32, fingerprint=fingerprint)
    assert encoder_class.from_config(config, CPU).fingerprint == fingerprint
    transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(original)).save_pretrained(copy)
    with pytest.raises(MogicError, match=f"not the {kind} encoder.*expected {fingerprint}"):
        encoder_class.from_config(config, CPU)


def test_text_of_only_unknown_tokens_is_refused():
    encoder = TextEncoder(MINILM, CPU)
    for text in ("跳舞", "跳舞。", "🕺"):
        with pytest.raises(MogicError, match="unknown to the text encoder"):
            encoder.tokenize(text)
    assert encoder.is_within_limit("dance 🕺")


def test_concurrent_loading_and_first_use_match_serial_use(model_directory):
    def generate_joints(_):
        return MoGIC.from_pretrained(model_directory, device="cpu").generate("walks", seconds=1, seed=0).joints

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(generate_joints, range(4)))
    np.testing.assert_allclose(results, [generate_joints(None)] * 4, atol=1e-5)


def test_concurrent_attention_matches_serial_attention(model_directory):
    model = MoGIC.from_pretrained(model_directory, device="cpu")
    motion = bodies.make_walk(2)
    prompts = ["a person walks", "walks a person", "left hand", "the person walks backward"] * 5
    expected = [model.attention(motion, prompt).weights for prompt in prompts]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda prompt: model.attention(motion, prompt).weights, prompts))
    for actual, weights in zip(results, expected, strict=True):
        np.testing.assert_allclose(actual, weights, atol=1e-6)


def test_loaded_weights_are_independent_of_their_file(model_directory):
    network = MoGIC.from_pretrained(model_directory, device="cpu").network
    expected = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    path = model_directory / "model.safetensors"
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    torch.testing.assert_close(dict(network.state_dict()), expected)


def test_format1_model_refuses_intention_from_frames(model_directory):
    backend = MoGIC.from_pretrained(model_directory, device="cpu").backend
    with pytest.raises(MogicError, match="not trained for intention prediction from video"):
        generate_intentions(backend, [None], 1, [np.zeros((2, 32))])
