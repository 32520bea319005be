import csv
import json
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image

import bodies
from mogic import MoGIC, MogicError, Motion
from mogic.data import Dataset, build
from mogic.errors import MogicWarning
from mogic.evaluation import Protocol, evaluate, load_evaluator
from mogic.evaluation.base import EvaluationItem, Sample
from mogic.evaluation.caching import CachedTextEncoder, load_or_compute_embeddings
from mogic.evaluation.tasks import make_caption_rows, make_motion_rows
from mogic.evaluation.video_inputs import VideoEmbeddingCache
from mogic.training import train, train_evaluator

MOTION_FACTORIES = {
    "a person walks forward": lambda n: bodies.make_walk(2 + n / 10, speed=0.9 + n / 100),
    "a person walks backward": lambda n: bodies.make_walk(2 + n / 10, speed=-0.9 - n / 100),
    "left hand": lambda n: bodies.make_standing_motion(2, left_arm=70 + n / 2),
    "right hand": lambda n: bodies.make_standing_motion(2, left_arm=70 + n / 2).mirror(),
}
FAST_OPTIONS = {"repeats": 2, "skip": ["obedience"], "device": "cpu"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """32 test and 32 validation clips, 8 of each kind, at 30 fps: not the model's rate."""
    directory = tmp_path_factory.mktemp("kinds")
    rows = ["file,caption,split"]
    for kind, (caption, make_motion) in enumerate(MOTION_FACTORIES.items()):
        for index in range(24):
            make_motion(index).save(directory / f"{kind}_{index}.npz")
            rows.append(f"{kind}_{index}.npz,{caption},{('train', 'val', 'test')[index % 3]}")
    (directory / "captions.csv").write_text("\n".join(rows))
    return build(directory, tmp_path_factory.mktemp("data") / "set", fps=30, frames=False).directory


@pytest.fixture(scope="module")
def evaluator_directory(data, encoder, tmp_path_factory):
    directory = tmp_path_factory.mktemp("evaluators") / "small"
    settings = {"model.text_encoder": encoder, "model.width": 32, "model.layers": 1, "model.dropout": 0}
    settings |= {"evaluator.epochs": 600, "evaluator.learning_rate": 3e-3, "evaluator.validate_every": 1000}
    assert train_evaluator(data, directory, settings=settings, device="cpu", quiet=True)
    return directory


def get_means(report, row):
    return {name: score["mean"] for name, score in report["metrics"][row].items()}


def list_prompts(cli, data):
    assert cli("evaluate", data, "--list-prompts", "prompts.csv").code == 0
    with Path("prompts.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_command_writes_table_report_and_contact_sheet(cli, data, evaluator_directory, run, tmp_path):
    result = cli(
        "evaluate", data, "--model", run, "--evaluator", evaluator_directory, "--repeats", 2, "-o", "report.json"
    )
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["evaluator"]["id"] in result.out and "r_precision_3" in result.out and "Obedience" in result.out
    common = {"fid", "r_precision_1", "r_precision_2", "r_precision_3", "matching", "diversity", "clip_score"}
    common |= {"support_foot_speed", "foot_sliding", "floating", "penetration", "bone_stretch", "jerk", "nearest_train"}
    assert {row: set(scores) - common for row, scores in report["metrics"].items() if common <= set(scores)} == {
        "real": set(),
        "model": {"multimodality"},
        "model_raw": set(),
        "reconstruction": {"mpjpe_mm"},
        "nearest_caption": set(),
    }
    # With 8 clips to a caption, a perfect evaluator finds a caption's own clip in the top 3 three times in 8.
    for row in ("real", "nearest_caption"):
        assert get_means(report, row)["r_precision_3"] == pytest.approx(3 / 8, abs=0.07)
    assert get_means(report, "model")["r_precision_3"] > 2 * 3 / 32
    assert get_means(report, "nearest_caption")["nearest_train"] < 1e-3 < get_means(report, "model")["nearest_train"]
    assert 0 < get_means(report, "reconstruction")["mpjpe_mm"] < 50
    assert report["metrics"]["model"]["matching"]["ci95"] > 0
    assert any("small split" in note for note in report["notes"])
    with Image.open(tmp_path / "report.png") as sheet:
        assert np.asarray(sheet).std() > 10
    assert "--force" in cli("evaluate", data, "-o", "report.json").err


def test_report_is_deterministic_for_seed(data, evaluator_directory, model):
    first, repeated, other = (
        evaluate(data, model, evaluator=evaluator_directory, seed=seed, **FAST_OPTIONS) for seed in (0, 0, 1)
    )
    assert first == repeated and first["metrics"] != other["metrics"]


def test_matching_motions_outscore_shuffled_motions(cli, data, evaluator_directory, tmp_path):
    rng = np.random.default_rng(0)
    for index, row in enumerate(list_prompts(cli, data)):
        correct = MOTION_FACTORIES[row["caption"]](index % 24)
        correct.save(f"named/{row['file']}.npy")
        Motion(correct.joints, text=row["caption"]).save(f"captioned/{index}.npz")
        list(MOTION_FACTORIES.values())[rng.integers(4)](index % 24).save(f"shuffled/{row['file']}.npz")
    np.savez("named/broken.npz", joints=np.full((9, 22, 3), np.nan), fps=20)
    named, captioned, shuffled = (
        evaluate(data, motions=name, evaluator=evaluator_directory, **FAST_OPTIONS)
        for name in ("named", "captioned", "shuffled")
    )
    assert get_means(named, "model")["r_precision_3"] == get_means(captioned, "model")["r_precision_3"] == 3 / 8
    assert get_means(shuffled, "model")["r_precision_3"] < 0.2
    assert get_means(shuffled, "model")["matching"] > 1.5 * get_means(named, "model")["matching"]
    assert any("1 files are skipped" in note and "broken.npz" in note for note in named["notes"])
    next((tmp_path / "captioned").iterdir()).unlink()
    with pytest.raises(MogicError, match=r"31 of 32.*at least 32"):
        evaluate(data, motions="captioned", evaluator=evaluator_directory)


def test_caption_over_token_limit_is_excluded_and_reported(data, evaluator_directory, model):
    dataset = Dataset(data)
    clips = [replace(clip, captions=("walks " * 60, *clip.captions)) for clip in dataset.clips("test")]
    protocol = Protocol(dataset, "test", load_evaluator(evaluator_directory), clips, model.text_encoder)
    assert protocol.clips == dataset.clips("test")
    assert "32 captions are excluded" in protocol.notes[0]


def test_predicted_captions_are_scored(cli, data, evaluator_directory):
    list_prompts(cli, data)
    options = ["--captions", "prompts.csv", "--skip", "bertscore", "--repeats", 1]
    assert "bleu_4 100.00 (3 raw references" in cli("evaluate", data, "--evaluator", evaluator_directory, *options).out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--split", "holdout"], "no split"),
        (["--repeats", "0"], "repeats"),
        (["--skip", "fid"], "cannot skip"),
        (["--evaluator", "missing"], "directory missing does not exist"),
        (["--evaluator", "."], "not an evaluator"),
        (["--motions", "."], "no motion files"),
        (["--sheet", "a.txt"], ".png"),
    ],
)
def test_invalid_options_write_no_files(cli, data, evaluator_directory, tmp_path, options, cause):
    result = cli("evaluate", data, "--evaluator", evaluator_directory, "-o", "report.json", *options)
    assert (result.code, result.err.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
    assert cause in result.err


def test_small_split_and_wrong_checkpoint_type_are_rejected(dataset, data, evaluator_directory, run):
    with pytest.raises(MogicError, match=r"3 clips of the val split.*at least 32"):
        evaluate(dataset, run, evaluator=evaluator_directory, split="val")
    with pytest.raises(MogicError, match="not a mogic evaluator"):
        evaluate(data, run, evaluator=run)
    with pytest.raises(MogicError, match="not a mogic model"):
        evaluate(data, evaluator_directory, evaluator=evaluator_directory)


def test_keep_best_saves_best_checkpoint_without_changing_training(
    data, evaluator_directory, encoder, tmp_path, capsys
):
    settings = {"model.text_encoder": encoder, "autoencoder.steps": 20, "generator.steps": 30}
    settings |= {"generator.validate_every": 10, "model.sampling.rounds": 1, "model.sampling.steps": 2}
    options = {"settings": settings, "device": "cpu"}
    train(data, tmp_path / "plain", "tiny", quiet=True, **options)
    for pause in (30, None):
        train(
            data,
            tmp_path / "run",
            "tiny",
            evaluator=evaluator_directory,
            keep_best="matching",
            pause_after=pause,
            **options,
        )
    logged = [float(part.split(",")[0]) for part in capsys.readouterr().err.split(" matching ")[1:]]
    best = json.loads((tmp_path / "run/best/scores.json").read_text())
    assert (len(logged), best["step"]) == (3, 10 * (1 + np.argmin(logged)))
    assert MoGIC.from_pretrained(tmp_path / "run/best").config.fps == Dataset(data).fps
    assert (tmp_path / "run/model.safetensors").read_bytes() == (tmp_path / "plain/model.safetensors").read_bytes()


def test_all_tasks_report_raw_postprocessed_and_baseline_rows(cli, data, evaluator_directory, run, tmp_path):
    options = ["--task", "all", "--repeats", 1, "--skip", "obedience", "--skip", "bertscore", "-o", "report.json"]
    result = cli("evaluate", data, "--model", run, "--evaluator", evaluator_directory, *options)
    report = json.loads((tmp_path / "report.json").read_text())
    rows = {row: get_means(report, row) for row in report["metrics"]}
    for gap in ("prefix", "suffix", "infix", "circumfix"):
        assert [rows[gap + suffix]["kept_moved_mm"] for suffix in ("", "_raw", "+text", "+text_raw", "_held")] == [
            0
        ] * 5
        assert rows[f"{gap}_raw"]["fid"] != rows[gap]["fid"]
        assert rows[gap]["gap_error_mm"] < rows[f"{gap}_held"]["gap_error_mm"]
    assert rows["infix_interpolated"]["gap_error_mm"] < rows["infix_held"]["gap_error_mm"]
    assert rows["infix"]["seam_acceleration"] < rows["infix_held"]["seam_acceleration"]
    task_rows = {"video", "video_unseen_look", "text+video", "prefix+video", "prefix+text+video"}
    task_rows |= {f"{row}_raw" for row in task_rows} | {"suffix+intention"}
    assert {row for row in task_rows if "fid" in rows[row] and row in result.out} == task_rows
    assert rows["constant_sentence"]["r_precision_3"] == 3 / 32
    raw, refined = (
        report["control"]["kinds"]["hand"][stage]["errors"]["joint_distance"] for stage in ("raw", "refined")
    )
    assert refined["mean"] < 0.02 < raw["mean"]
    assert "real at the same pace" in result.out
    for row in ("caption", "intention"):
        assert rows[row]["r_precision_3"] > 2 * 3 / 32
        assert (
            report["sentences"][row]["rouge_l"]["value"] > report["sentences"]["constant_sentence"]["rouge_l"]["value"]
        )
    assert (
        "no task 'dance'"
        in cli("evaluate", data, "--model", run, "--evaluator", evaluator_directory, "--task", "dance").err
    )


def test_sweep_scores_and_times_each_setting(cli, data, evaluator_directory, run, tmp_path):
    options = ["--sweep", "4x8", "--sweep", "1x1", "--repeats", 1, "--skip", "obedience", "-o", "report.json"]
    assert "seconds" in cli("evaluate", data, "--model", run, "--evaluator", evaluator_directory, *options).out
    default, same, other = (
        get_means(json.loads((tmp_path / "report.json").read_text()), row) for row in ("model_raw", "4x8", "1x1")
    )
    assert default["fid"] == same["fid"] != other["fid"] and same["seconds_per_32"] > 0


def test_raw_and_postprocessed_rows_share_one_generation(data, evaluator_directory, model, monkeypatch):
    request_counts = []
    generate_features = MoGIC.generate_features

    def count_requests(self, requests, seed, **sampling):
        request_counts.append(len(requests))
        return generate_features(self, requests, seed, **sampling)

    monkeypatch.setattr(MoGIC, "generate_features", count_requests)
    report = evaluate(data, model, tasks=["inbetween"], evaluator=evaluator_directory, repeats=1, rounds=1, steps=1)
    assert sum(row.endswith("_raw") for row in report["metrics"]) == 8
    assert request_counts == [32] * 8


def test_cached_text_encoder_matches_uncached(model):
    encoder = model.text_encoder
    cached_encoder = CachedTextEncoder(encoder)
    for texts in (["left hand", None, "a person walks forward", "left hand"], ["a person walks", "left hand"]):
        tokens = encoder.tokenize_batch(texts)
        torch.testing.assert_close(cached_encoder.embed(tokens), encoder.embed(tokens))


def test_disk_cache_reuses_only_valid_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path))
    items = list(range(1000))

    def count_embedded_items(scale):
        batch_sizes = []

        def embed_items(batch):
            batch_sizes.append(len(batch))
            return np.outer(batch, [scale, 1.0])

        embeddings = load_or_compute_embeddings(["key"], items, embed_items)
        np.testing.assert_array_equal(embeddings, np.outer(items, [scale, 1.0]))
        return sum(batch_sizes)

    assert [count_embedded_items(scale) for scale in (1, 1, 2, 2)] == [1000, 8, 1008, 8]
    (entry,) = tmp_path.rglob("*.npy")
    entry.write_bytes(entry.read_bytes()[:200])
    assert [count_embedded_items(2), count_embedded_items(2)] == [1000, 8]
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(entry))
    with pytest.warns(MogicWarning, match="cannot write the embedding cache"):
        assert count_embedded_items(2) == 1000


def test_video_rows_of_a_keypoint_model_use_projected_keypoints(data, keypoint_model):
    dataset = Dataset(data)
    clip = dataset.clips("test")[0]
    item = EvaluationItem(clip, "a person walks", "", Sample.from_dataset(dataset, clip.start, clip.end))
    rows = make_motion_rows(keypoint_model, VideoEmbeddingCache(keypoint_model, dataset), ["video"], {})
    assert "video_unseen_look" not in rows
    for name in ("video", "prefix+text+video"):
        (sample,) = rows[name].generate_samples([item], 0)
        assert sample.motion.seconds == pytest.approx(item.real.motion.seconds, abs=0.1)


def test_intention_from_frames_row_reads_first_half_of_video(data, run):
    model = MoGIC.from_pretrained(run, device="cpu")
    dataset = Dataset(data)
    video = VideoEmbeddingCache(model, dataset)
    clip = max(dataset.clips("test"), key=lambda clip: clip.end - clip.start)
    item = EvaluationItem(clip, "", "", Sample.from_dataset(dataset, clip.start, clip.start + 4 * 30))
    assert (len(video.embed_first_half(item)), len(video.embed_clip(clip))) == (2, 5)
    for from_frames in (False, True):
        intention = model.config.intention.model_copy(update={"from_frames": from_frames})
        model.network.config = model.config.model_copy(update={"intention": intention})
        rows = make_caption_rows(model, video, ["intention", "video"])
        assert ("intention_from_frames" in rows) == from_frames
    assert [type(text) for text in rows["intention_from_frames"]([item, item])] == [str, str]
