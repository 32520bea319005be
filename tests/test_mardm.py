"""MARDM's public evaluators are tested with random weights that have the same keys and shapes."""

import os
import pickle
import shutil

import numpy as np
import pytest
import torch

import bodies
import encoders
from mogic import MogicError
from mogic.data import Dataset, build
from mogic.evaluation import Protocol, evaluate, load_evaluator
from mogic.evaluation.base import EvaluationItem
from mogic.evaluation.external_outputs import read_motions
from mogic.representations.positions import motion_to_features

RECURRENT_CHECKPOINT, CONTRASTIVE_CHECKPOINT = (
    f"checkpoints/t2m/text_mot_match{end}/model/finest.tar" for end in ("", "_clip")
)


def get_layer_shapes(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def get_gru_shapes(inputs, width):
    shapes = get_layer_shapes("input_emb", width, inputs) | {"hidden": (2, 1, width)}
    for name in (f"{gate}_l0{direction}" for gate in ("ih", "hh") for direction in ("", "_reverse")):
        shapes |= {f"gru.weight_{name}": (3 * width, width), f"gru.bias_{name}": (3 * width,)}
    return (
        shapes
        | get_layer_shapes("output_net.0", width, 2 * width)
        | get_layer_shapes("output_net.1", width)
        | get_layer_shapes("output_net.3", 512, width)
    )


def get_transformer_shapes(prefix):
    shapes = {"self_attn.in_proj_weight": (1536, 512), "self_attn.in_proj_bias": (1536,)}
    shapes |= (
        get_layer_shapes("self_attn.out_proj", 512, 512)
        | get_layer_shapes("linear1", 1024, 512)
        | get_layer_shapes("linear2", 512, 1024)
    )
    shapes |= get_layer_shapes("norm1", 512) | get_layer_shapes("norm2", 512)
    return {f"{prefix}.layers.{index}.{name}": shape for index in range(8) for name, shape in shapes.items()}


def save_checkpoint(path, **entries):
    def make_tensor(name, shape):
        scales = len(shape) == 1 and name.endswith("weight")
        return (torch.ones(shape) if scales else 0.03 * torch.randn(shape)).half()

    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(
        {entry: {n: make_tensor(n, shape) for n, shape in shapes.items()} for entry, shapes in entries.items()}, path
    )


@pytest.fixture(scope="module")
def mardm_directory(tmp_path_factory):
    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("mardm")
    movement = (
        get_layer_shapes("main.0", 512, 67, 4)
        | get_layer_shapes("main.3", 512, 512, 4)
        | get_layer_shapes("out_net", 512, 512)
    )
    words = get_gru_shapes(300, 512) | get_layer_shapes("pos_emb", 300, 15)
    save_checkpoint(
        directory / RECURRENT_CHECKPOINT,
        movement_encoder=movement,
        motion_encoder=get_gru_shapes(512, 1024),
        text_encoder=words,
    )
    motion = (
        get_layer_shapes("embed_motion", 512, 67)
        | get_layer_shapes("out_ln", 512)
        | get_layer_shapes("out", 512, 512)
        | get_transformer_shapes("transformer")
    )
    motion |= {"query_token": (1, 512), "sequence_pos_encoder.pe": (2000, 512)}
    text = (
        get_transformer_shapes("textTransEncoder")
        | get_layer_shapes("text_ln", 512)
        | get_layer_shapes("out", 512, 512)
    )
    text |= {"token_embedding.weight": (49408, 512), "positional_embedding": (77, 512), "logit_scale": ()}
    save_checkpoint(
        directory / CONTRASTIVE_CHECKPOINT,
        contrast_model=text | {f"motion_encoder.{name}": shape for name, shape in motion.items()},
    )
    vocabulary = ["unk", "sos", "eos", "walk", "person", "left"]
    (directory / "glove").mkdir()
    np.save(directory / "glove/our_vab_data.npy", np.random.default_rng(0).normal(size=(6, 300)))
    (directory / "glove/our_vab_words.pkl").write_bytes(pickle.dumps(vocabulary))
    (directory / "glove/our_vab_idx.pkl").write_bytes(pickle.dumps({word: row for row, word in enumerate(vocabulary)}))
    for name, columns in (("t2m", 67), ("kit", 64)):
        (statistics := directory / "utils/eval_mean_std" / name).mkdir(parents=True)
        np.save(statistics / "eval_mean.npy", np.zeros(columns))
        np.save(statistics / "eval_std.npy", np.full(columns, 0.1))
    encoders.build_small_tokenizer(77).save_pretrained(directory / "clip_tokenizer")
    return directory


@pytest.fixture(scope="module")
def evaluator(mardm_directory):
    return load_evaluator(mardm_directory, device="cpu")


@pytest.fixture(scope="module")
def humanml3d(tmp_path_factory):
    """Of these clips the protocol keeps 31, and one of their timed captions."""
    directory = tmp_path_factory.mktemp("humanml3d")
    lengths = [39, 200, 199, *range(40, 55), *range(40, 55)]
    for kind in ("new_joint_vecs", "texts"):
        (directory / kind).mkdir()
    for index, frames in enumerate(lengths):
        features = motion_to_features(bodies.make_walk(11, speed=index / 20, turn=index), "humanml3d")[:frames]
        np.save(directory / f"new_joint_vecs/{index:06}.npy", np.pad(features, [(0, 0), (0, 196)]))
        timed = "turns left#turn/VERB left/ADV#1.0#4.0\nstops#stop/VERB#5.0#6.0\n" * (frames > 100)
        (directory / f"texts/{index:06}.txt").write_text(f"a person walks#a/DET person/NOUN walk/VERB#0.0#0.0\n{timed}")
    (directory / "test.txt").write_text("\n".join(f"{index:06}" for index in range(len(lengths))))
    return build(directory, directory / "set", frames=False)


def test_protocol_filters_and_crops_clips(humanml3d, evaluator):
    protocol = Protocol(humanml3d, "test", evaluator)
    assert sorted(clip.end - clip.start for clip in protocol.clips)[-3:] == [54, 60, 199]
    assert (len(protocol.clips), evaluator.repeats) == (32, 20)
    longest = max(protocol.clips, key=lambda clip: clip.end - clip.start)
    rng = np.random.default_rng(0)
    lengths = [len(protocol.sample_crop(longest, rng).motion) for _ in range(300)]
    assert set(lengths) == {192, 196} and lengths.count(192) == pytest.approx(100, abs=25)
    pairs = evaluator.sample_multimodality_pairs(rng)
    assert [len(set(side)) for side in pairs] == [10, 10] and pairs.max() < 30


def test_embeddings_are_invariant_to_padding(humanml3d, evaluator):
    protocol = Protocol(humanml3d, "test", evaluator)
    short, long = (protocol.crop_start(protocol.clips[index]) for index in (-1, 0))
    np.testing.assert_allclose(
        np.array(evaluator.embed_motions([long, short]))[:, 1:], evaluator.embed_motions([short]), atol=1e-4
    )
    three = EvaluationItem(None, "a person walks", "a/DET person/NOUN walk/VERB", short)
    twenty, thirty = (EvaluationItem(None, "left " * 90, " ".join(["left/ADV"] * count), short) for count in (20, 30))
    together = np.array(evaluator.embed_texts([thirty, three, twenty]))
    np.testing.assert_allclose(together[:, 1:2], evaluator.embed_texts([three]), atol=1e-4)
    np.testing.assert_allclose(together[:, 0], together[:, 2], atol=1e-4)
    assert np.abs(together[:, 0] - together[:, 1]).max(1).min() > 1e-2


def test_feature_files_are_scored_without_reencoding(humanml3d, mardm_directory, evaluator):
    directory = humanml3d.directory.parent / "new_joint_vecs"
    np.save(directory / "000002_20_80.npy", np.load(directory / "000002.npy")[20:80])
    method, clips, _ = read_motions(directory, humanml3d, humanml3d.clips("test"))
    items = Protocol(humanml3d, "test", evaluator, clips).sample_items(np.random.default_rng(0))
    for item, sample in zip(items, method.generate_samples(items, 0), strict=True):
        stored = humanml3d.features[item.clip.start : item.clip.end]
        np.testing.assert_array_equal(sample.to_position_features(20, "humanml3d"), stored)
    report = evaluate(humanml3d.directory, motions=directory, evaluator=mardm_directory, repeats=1, device="cpu")
    assert "MARDM" in report["evaluator"]["name"]
    assert all(np.isfinite(score["mean"]) for score in report["metrics"]["model"].values())


def test_native_dataset_is_rejected(dataset, evaluator):
    with pytest.raises(MogicError, match="HumanML3D's own directory"):
        Protocol(Dataset(dataset), "train", evaluator)


def test_263_feature_evaluator_is_rejected(tmp_path):
    save_checkpoint(
        tmp_path / RECURRENT_CHECKPOINT,
        movement_encoder=get_layer_shapes("main.0", 512, 259, 4),
        motion_encoder={},
        text_encoder={},
    )
    with pytest.raises(MogicError, match="263-feature"):
        load_evaluator(tmp_path)


@pytest.mark.parametrize("name", [RECURRENT_CHECKPOINT, "glove/our_vab_words.pkl"])
def test_pickle_cannot_execute_code(mardm_directory, tmp_path, name):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    directory = shutil.copytree(mardm_directory, tmp_path / "copy", copy_function=os.symlink)
    (directory / name).unlink()
    (directory / name).write_bytes(pickle.dumps(Payload(), protocol=2))
    with pytest.raises(MogicError, match="cannot"):
        load_evaluator(directory, device="cpu")
    assert not (tmp_path / "ran").exists()
