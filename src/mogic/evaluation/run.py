"""`mogic evaluate`: repeats of the protocol and the obedience suite, collected in a report."""

import copy
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np

from mogic.data import Dataset
from mogic.data.index import Split
from mogic.errors import MogicError, wrap_errors
from mogic.evaluation.base import EvaluationItem
from mogic.evaluation.caching import CachedTextEncoder
from mogic.evaluation.captions import BERT_MODEL, score_captions
from mogic.evaluation.control import evaluate_control
from mogic.evaluation.evaluators import load_evaluator
from mogic.evaluation.external_outputs import read_captions, read_motions
from mogic.evaluation.methods import make_nearest_caption_method, make_reconstruction_method
from mogic.evaluation.metrics import RETRIEVAL_GROUP_SIZE, compute_confidence_interval
from mogic.evaluation.obedience import evaluate_obedience
from mogic.evaluation.protocol import CaptionFunction, EvaluatedMethod, Protocol
from mogic.evaluation.tasks import make_caption_rows, make_motion_rows, make_sweep_rows, resolve_tasks
from mogic.evaluation.video_inputs import VideoEmbeddingCache
from mogic.files import StrPath, check_writable, write_atomically
from mogic.inference import MoGIC, SamplingOptions
from mogic.models.text_encoder import TextEncoder
from mogic.rendering import render_contact_sheet

PARTS = ("multimodality", "reconstruction", "baseline", "novelty", "obedience", "words", "bertscore")
MAX_REPEATS = 1000
_SHEET_ITEM_COUNT = 16
_CONTROL_SAMPLES_PER_REPEAT = 8
_MIN_REAL_R_PRECISION = 0.5


def evaluate(
    dataset: StrPath,
    model: MoGIC | StrPath | None = None,
    *,
    tasks: Collection[str] = ("text",),
    sweep: Collection[tuple[int, int]] = (),
    motions: StrPath | None = None,
    captions: StrPath | None = None,
    evaluator: StrPath | None = None,
    split: Split = "test",
    repeats: int | None = None,
    seed: int = 0,
    skip: Collection[str] = (),
    sheet: StrPath | None = None,
    overwrite: bool = False,
    bert_model: str = BERT_MODEL,
    device: str | None = None,
    track: Callable[[Sequence[int]], Iterable[int]] = iter,
    **sampling: Unpack[SamplingOptions],
) -> dict[str, Any]:
    """Score a model or another method's output, and return the report as JSON-serializable data.

    Args:
        dataset: a data set directory.
        model: a model, its directory or its Hugging Face id. The default is the bundled model.
        tasks: any of "text", "video", "inbetween", "intention", "caption" and "control", or "all".
        sweep: (rounds, steps) pairs, each of which is scored and timed.
        motions: a directory of another method's motions, scored instead of a model.
        captions: a table of another method's captions, scored instead of a model.
        evaluator: an evaluator directory. The default is the bundled evaluator.
        split: "test" uses the obedience suite's reporting wordings, and the other splits its tuning wordings.
        repeats: the repeat count. The default is 20 for MARDM's evaluators, else 5.
        seed: seeds the items and the noise.
        skip: optional parts to omit, from `PARTS`.
        sheet: a PNG path for a contact sheet of 16 scored motions.
        overwrite: if True, replace an existing `sheet`.
        bert_model: BERTScore's model.
        device: the torch device. The default is a CUDA GPU if available.
        track: wraps the sequence of repeat seeds, to show progress.
        sampling: as for `MoGIC.generate`.

    Raises:
        MogicError: an argument is invalid, or fewer than 32 clips can be scored.
    """
    if unknown := set(skip) - set(PARTS):
        raise MogicError(f"cannot skip {unknown.pop()!r}; the parts are {', '.join(PARTS)}")
    if repeats is not None and not 1 <= repeats <= MAX_REPEATS:
        raise MogicError(f"repeats must be from 1 to {MAX_REPEATS}, not {repeats}")
    if seed < 0:
        raise MogicError(f"seed must be 0 or more, not {seed}")
    tasks = [tasks] if isinstance(tasks, str) else list(tasks)
    if (motions or captions) and (model or sampling or sweep or tasks != ["text"]):
        raise MogicError("motions and captions cannot be combined with model, tasks, sweep or sampling options")
    if sheet:
        if Path(sheet).suffix.lower() != ".png":
            raise MogicError(f"the contact sheet must be a .png file, not {sheet}")
        check_writable(Path(sheet), overwrite)

    data = Dataset(dataset)
    loaded_evaluator = load_evaluator(evaluator, device=device)
    protocol = Protocol(data, split, loaded_evaluator)
    report: dict[str, Any] = {"mogic": version("mogic"), "evaluator": loaded_evaluator.about}
    methods: dict[str, EvaluatedMethod] = {}
    captioners: dict[str, CaptionFunction] = {}
    notes: list[str] = []
    active_bert_model = None if "bertscore" in skip else bert_model
    if captions:
        predictions, clips = zip(*read_captions(Path(captions), data, data.clips(split)), strict=True)
        references = [clip.captions for clip in clips]
        report["captions"] = score_captions(predictions, references, bert_model=active_bert_model, device=device)
        notes.append(f"The predicted captions cover {len(set(clips))} of {len(data.clips(split))} clips.")
    if motions:
        methods["model"], covered_clips, matching_notes = read_motions(Path(motions), data, protocol.clips)
        notes += matching_notes
        with wrap_errors(" ".join([f"cannot score {motions}.", *matching_notes]).removesuffix(".")):
            protocol = Protocol(data, split, loaded_evaluator, covered_clips)
        report["model"] = {"motions": str(motions)}
    elif not captions:
        name = "bundled" if model is None else "in memory" if isinstance(model, MoGIC) else str(model)
        uncached_model = _load_torch_model(model, device)
        tasks = resolved_tasks = resolve_tasks(tasks, uncached_model)
        settings = uncached_model.resolve_sampling(**sampling).model_dump()
        report["model"] = {"name": name, "tasks": resolved_tasks, "sampling": settings}
        model = copy.copy(uncached_model)
        model.prompt_index = None
        model.text_encoder = encoder = CachedTextEncoder(cast(TextEncoder, uncached_model.text_encoder))
        protocol = Protocol(data, split, loaded_evaluator, encoder=encoder)
        video = VideoEmbeddingCache(model, data)
        methods = make_motion_rows(model, video, resolved_tasks, sampling)
        methods |= make_sweep_rows(uncached_model, sweep, sampling)  # The timings include text encoding.
        captioners = make_caption_rows(model, video, resolved_tasks)
        if "text" in tasks and "reconstruction" not in skip:
            methods["reconstruction"] = make_reconstruction_method(model)
        if captioners and "words" not in skip:
            report["sentences"] = _score_captioners(captioners, protocol, active_bert_model, device)
        if captioners and loaded_evaluator.requires_tags:
            notes.append("This evaluator needs part-of-speech tags, so generated sentences have no R-precision.")
            captioners = {}
    needs_baseline = methods and "text" in tasks and "baseline" not in skip and split != "train"
    if needs_baseline and (baseline := make_nearest_caption_method(protocol)):
        methods["nearest_caption"] = baseline

    seeds = np.random.default_rng(seed).integers(2**31, size=repeats or loaded_evaluator.repeats).tolist()
    optional_metrics = {part: part not in skip for part in ("multimodality", "novelty")}
    results = [
        protocol.repeat(methods, repeat_seed, captioners=captioners, **optional_metrics) for repeat_seed in track(seeds)
    ]
    report["data"] = {"id": data.index.digest[:12], "split": split, "clips": len(protocol.clips), "fps": data.fps}
    report |= {"repeats": len(seeds), "seed": seed}
    report["metrics"] = {
        row: {name: compute_confidence_interval([result[row][name] for result in results]) for name in names}
        for row, names in results[0].items()
    }
    if isinstance(model, MoGIC) and "text" in tasks and "obedience" not in skip:
        wordings = "report" if split == "test" else "tune"
        training_captions = (caption for clip in data.clips("train") for caption in clip.captions)
        report["obedience"] = evaluate_obedience(
            model, wordings, 2 * len(seeds), seed, training_captions=training_captions, **sampling
        )
    if isinstance(model, MoGIC) and "control" in tasks:
        real_motions = [protocol.crop_start(clip).motion for clip in protocol.clips]
        sample_count = _CONTROL_SAMPLES_PER_REPEAT * len(seeds)
        report["control"] = evaluate_control(model, real_motions, sample_count, seed, **sampling)
    report["notes"] = [*protocol.notes, *notes, *_list_caveats(report, data)]
    if sheet:
        postprocessed_methods = (method for row, method in methods.items() if not row.endswith("_raw"))
        _write_contact_sheet(protocol, next(postprocessed_methods, None), seed, Path(sheet))
    return report


def _score_captioners(
    captioners: dict[str, CaptionFunction], protocol: Protocol, bert_model: str | None, device: str | None
) -> dict[str, Any]:
    """Return BLEU, ROUGE and BERTScore for each of `captioners`, computed once over all clips."""
    items = [EvaluationItem(clip, "", "", protocol.crop_start(clip)) for clip in protocol.clips]
    references = [clip.captions for clip in protocol.clips]
    return {
        name: score_captions(generate_captions(items), references, bert_model=bert_model, device=device)
        for name, generate_captions in captioners.items()
    }


def _list_caveats(report: dict[str, Any], dataset: Dataset) -> list[str]:
    caveats = ["One repeat gives no interval, so every ci95 is 0."] if report["repeats"] == 1 else []
    if skipped_items := dataset.index.left_out:
        caveats.append(f"The data set's build skipped {len(skipped_items)} items; see `mogic data stats`.")
    if (r_precision := report["metrics"]["real"]["r_precision_3"]["mean"]) < _MIN_REAL_R_PRECISION:
        caveats.append(
            f"This evaluator ranks only {r_precision:.0%} of real clips in the top 3 (chance is "
            f"{3 / RETRIEVAL_GROUP_SIZE:.0%}), so its scores are unreliable on this data set. "
            "Train one with `mogic train-evaluator`."
        )
    return caveats


def _write_contact_sheet(protocol: Protocol, method: EvaluatedMethod | None, seed: int, path: Path) -> None:
    """Render real clips in the left column, and the samples of `method` for the same items in the right."""
    items = protocol.sample_items(np.random.default_rng(seed))[:_SHEET_ITEM_COUNT]
    columns = {"real": [item.real for item in items]}
    if method:
        columns["model"] = method.generate_samples(items, seed)
    motions = [
        replace(samples[index].motion, text=f"[{name}] {item.caption}")
        for index, item in enumerate(items)
        for name, samples in columns.items()
    ]
    with wrap_errors(f"cannot write {path}", OSError), write_atomically(path) as temporary_path:
        render_contact_sheet(motions).save(temporary_path)


def _load_torch_model(model: MoGIC | StrPath | None, device: str | None) -> MoGIC:
    """Return `model` on the torch backend, whose text encoder the embedding cache wraps."""
    if not isinstance(model, MoGIC):
        return MoGIC.from_pretrained(model, device=device, backend="torch")
    return model if model.backend.name == "torch" else MoGIC(model.network)
