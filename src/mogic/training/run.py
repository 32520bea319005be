"""`mogic train` and `mogic train-evaluator`: every stage, in order."""

import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from mogic.data import Dataset
from mogic.errors import MogicError, MogicWarning
from mogic.extras import require_extra
from mogic.files import StrPath
from mogic.inference import MoGIC
from mogic.models.checkpoint import save_network
from mogic.models.config import MINILM
from mogic.models.evaluator import TextMotionEvaluatorModel
from mogic.models.graphs import read_graphs
from mogic.models.network import Network
from mogic.models.prompt_index import build_prompt_index, read_prompt_index
from mogic.models.storage import find_model
from mogic.models.text_encoder import TextEncoder
from mogic.training.autoencoder import AutoencoderStage
from mogic.training.best_model import BestModelTracker
from mogic.training.cache import CachedTexts, load_native_features
from mogic.training.clips import REHEARSAL_SOURCE, ClipSampler, TrainingClip, load_training_clips
from mogic.training.config_resolver import TrainingConfigResolver
from mogic.training.distillation import DistillationStage
from mogic.training.evaluator import EvaluatorStage
from mogic.training.features import load_features
from mogic.training.frames import CachedFrames
from mogic.training.generator import GeneratorStage
from mogic.training.loop import Trainer
from mogic.training.presets import build_evaluator_recipe
from mogic.training.rehearsal import generate_rehearsal_clips
from mogic.training.run_directory import read_legacy_settings
from mogic.training.session import TrainingSession, open_training_session
from mogic.training.settings import Recipe, apply_overrides
from mogic.training.sources import TrainingData

_AUTOENCODER_TIME_RATIO = 0.15
_MIN_EXPORTED_PARAMETER_COUNT = 1_000_000
"""A smaller model, as of the preset "tiny", is a trial of the pipeline, and gets no graphs or prompt index."""
_PAUSED = "Paused. The same command resumes."


def train(
    dataset: StrPath,
    output: StrPath,
    preset: str | None = None,
    *,
    add_data: Sequence[StrPath] = (),
    weights: Mapping[str, float] | None = None,
    start_from: StrPath | None = None,
    autoencoder_from: StrPath | None = None,
    ablations: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    minutes: float | None = None,
    pause_after: int | None = None,
    keep_best: str | None = None,
    evaluator: StrPath | None = None,
    cache: StrPath | None = None,
    device: str | None = None,
    quiet: bool = False,
) -> bool:
    """Train a model into the directory `output`, or resume the run there. Returns False if it paused before the end.

    Args:
        preset: the default is "base", or with `start_from`, "teach".
        add_data: more data sets at the same frame rate. Only their train splits are used, without video frames.
        weights: for each named source (`Take.source`), a multiplier on how often its clips are drawn.
        start_from: a model to fine-tune: "bundled", a directory or a Hugging Face id. It stays as it is.
        autoencoder_from: a model whose autoencoder is used, with a new generator.
        ablations: names from `ABLATIONS`.
        settings: changes to the preset, such as `{"generator.steps": 500}`.
        minutes: fit the run's training steps into this time, counted over all resumptions.
        pause_after: save a checkpoint and return after this many steps. Ctrl-C and SIGTERM pause too.
        keep_best: a metric such as "fid". Each validation then evaluates the model on the validation split, and the
            best model so far is kept in `output/best`.
        evaluator: the evaluator for `keep_best`. Naming one turns that on, with "fid".
        cache: a directory for features and embedded frames that several runs share. The default is `output/cache`.
        device: "cpu" or "cuda". The default is a GPU if there is one.
    """
    data = TrainingData(dataset, [add_data] if isinstance(add_data, str | Path) else add_data)
    directory = Path(output)
    overrides = dict(settings or {}) | ({"source_weights": dict(weights)} if weights else {})
    resolver = TrainingConfigResolver(
        data.primary, preset, ablations, overrides, start_from, autoencoder_from, read_legacy_settings(directory)
    )
    data.validate_weights(resolver.recipe.source_weights)
    tracker = None
    if keep_best or evaluator:
        tracker = BestModelTracker(directory / "best", data.primary, keep_best or "fid", evaluator, device)
    with open_training_session(
        resolver.recipe, data, directory, minutes, pause_after, device, quiet, resolver.complete_recipe
    ) as run:
        network = resolver.build_network(run.recipe).to(run.context.accelerator.device)
        cache_directory = Path(cache or run.context.cache)
        with run.context.run_main_process_first():
            features = {
                one: load_features(cache_directory, one, run.recipe.model.representation, run.context.reporter)
                for one in data.datasets
            }
        clips = _load_clips(run, features)
        _report_source_ratios(run, clips)
        finished = _train_autoencoder(run, features, network) and _train_generator(
            run, resolver, features[data.primary], clips, network, tracker, cache_directory
        )
        if finished and run.context.accelerator.is_main_process:
            parameter_count = sum(parameter.numel() for parameter in network.parameters())
            if parameter_count >= _MIN_EXPORTED_PARAMETER_COUNT:
                _write_prompt_index(run, start_from, directory)
                _export_graphs(network, directory, tracker, run)
    run.context.reporter.print_message(f"The model is in {directory}" if finished else _PAUSED)
    return finished


def train_evaluator(
    dataset: StrPath,
    output: StrPath,
    *,
    settings: Mapping[str, Any] | None = None,
    minutes: float | None = None,
    pause_after: int | None = None,
    device: str | None = None,
    quiet: bool = False,
) -> bool:
    """Train an evaluator on a data set's train split into the directory `output`. The options are those of `train`."""
    training_data = TrainingData(dataset)
    data = training_data.primary
    directory = Path(output)
    provenance = {"model.trained_on": f"{len(data.clips('train')):,} clips of the data set {data.index.digest[:12]}"}
    recipe = apply_overrides(build_evaluator_recipe(), provenance | dict(settings or {}))
    with open_training_session(recipe, training_data, directory, minutes, pause_after, device, quiet) as run:
        context = run.context
        with context.run_main_process_first():
            features = load_native_features(context.cache, data, context.reporter)
            texts = CachedTexts(context.cache, run.captioned.tokenized, run.encoder, context.reporter)
        stage = EvaluatorStage(TextMotionEvaluatorModel(run.recipe.model), run.captioned, features, texts, run.recipe)
        trainer = Trainer(stage, context)
        evaluator_model = cast(TextMotionEvaluatorModel, trainer.average)
        finished = trainer.run(run.budget_seconds, publish=lambda: save_network(evaluator_model, directory))
    context.reporter.print_message(f"The evaluator is in {directory}" if finished else _PAUSED)
    return finished


def _load_clips(run: TrainingSession[Recipe], features: Mapping[Dataset, np.ndarray]) -> list[TrainingClip]:
    """Load the captioned training clips of every data set, and if motion is trained, the uncaptioned ones."""
    settings = run.recipe.generator
    clips = []
    for index, (dataset, captioned) in enumerate(zip(features, run.captioned.training, strict=True)):
        uncaptioned = [clip for clip in dataset.clips("train", "All") if not clip.captions and settings.motion_weight]
        clips += load_training_clips(
            dataset, features[dataset], [*captioned, *uncaptioned], settings, is_primary=index == 0
        )
    return clips


def _report_source_ratios(run: TrainingSession[Recipe], clips: Sequence[TrainingClip]) -> None:
    rehearsal_ratio = run.recipe.generator.rehearsed
    ratios = ClipSampler(clips, [], run.recipe).compute_source_ratios()
    entries = [f"{source} {ratio * (1 - rehearsal_ratio):.1%}" for source, ratio in ratios.items()]
    if rehearsal_ratio:
        entries.append(f"{REHEARSAL_SOURCE} {rehearsal_ratio:.1%}")
    run.context.reporter.print_message(f"Clips are drawn from: {', '.join(entries)}")


def _train_autoencoder(run: TrainingSession[Recipe], features: Mapping[Dataset, np.ndarray], network: Network) -> bool:
    if run.recipe.autoencoder is None:
        return True
    stage = AutoencoderStage(
        network.autoencoder,
        features,
        run.recipe.source_weights,
        run.recipe.autoencoder,
        run.recipe.model.autoencoder,
    )
    trainer = Trainer(stage, run.context)
    # Once the generator has learned these latents, the autoencoder must not change, whatever budget a resumption has.
    frozen = run.context.get_checkpoint_path(GeneratorStage.name).exists()
    if frozen and trainer.step == 0:
        raise MogicError(f"{trainer.path} is missing, so the run cannot resume")
    if not frozen and not trainer.run(_AUTOENCODER_TIME_RATIO * run.budget_seconds):
        return False
    network.autoencoder.load_state_dict(trainer.average.state_dict())
    stage.normalize_latents(network.autoencoder.eval())
    return True


def _train_generator(
    run: TrainingSession[Recipe],
    resolver: TrainingConfigResolver,
    features: np.ndarray,
    clips: Sequence[TrainingClip],
    network: Network,
    tracker: BestModelTracker | None,
    cache: Path,
) -> bool:
    context = run.context
    recipe = run.recipe
    data = resolver.data
    network.autoencoder.eval().requires_grad_(False)
    mirrors = recipe.generator.mirrored and not data.index.has_mirrors
    frames = None
    rehearsal_clips = []
    if resolver.image_encoder and recipe.model.vision:
        primary_clips = [clip.frames_key for clip in clips if clip.frames_key]
        video_clips = [clip for clip in [*primary_clips, *run.captioned.validation] if resolver.has_frames(clip)]
        video_clips = video_clips[
            :: math.ceil(len(video_clips) / (recipe.generator.clips_with_frames or len(video_clips)))
        ]
        views = [mirrors and view % 2 == 1 for view in range(recipe.generator.renderings)]
        sizes = views, resolver.image_encoder, recipe.model.vision.image_size
        with context.run_main_process_first(), context.autocast():
            frames = CachedFrames(cache, data, video_clips, *sizes, context.reporter)
    if recipe.generator.rehearsed:
        context.reporter.print_message(
            "Generating motions for ordinary prompts, so that the model does not forget them"
        )
        teacher = _wrap_network(network.eval(), run.encoder)
        rehearsal_clips = generate_rehearsal_clips(teacher, recipe.generator.rehearsals, recipe.seed, mirrors)
    validation_settings = recipe.generator.model_copy(update={"mend_sides": False})
    validation_clips = load_training_clips(
        data, features, run.captioned.validation, validation_settings, is_primary=True
    )
    stage_class = DistillationStage if recipe.distil else GeneratorStage
    sampler = ClipSampler(clips, rehearsal_clips, recipe)
    stage = stage_class(network, recipe, sampler, validation_clips, run.encoder, frames)
    trainer = Trainer(stage, context)
    network.set_submodule(stage.module_path, trainer.average)
    return trainer.run(
        (1 - _AUTOENCODER_TIME_RATIO if recipe.autoencoder else 1) * run.budget_seconds,
        publish=lambda: save_network(network, context.directory),
        score=lambda: tracker.evaluate_model(_wrap_network(network, run.encoder), trainer.step) if tracker else {},
    )


def _write_prompt_index(run: TrainingSession[Recipe], start_from: StrPath | None, directory: Path) -> None:
    """Index the run's captions and those of `start_from`. A fine-tuned model gets an index if its source has one."""
    config = run.recipe.model
    index = read_prompt_index(find_model(start_from), config.text_width) if start_from else None
    if config.text_encoder != MINILM or (start_from and index is None):
        return
    if not run.recipe.distil:
        captions = [caption for clip in run.captioned.training[0] for caption in clip.captions]
        token_ids = list(run.captioned.tokenized.values())
        if index:
            captions += index.captions
            token_ids.append(index.token_ids.tolist())
        index = build_prompt_index(run.encoder, captions, token_ids)
    if index:
        index.write(directory)


def _export_graphs(
    network: Network, directory: Path, tracker: BestModelTracker | None, run: TrainingSession[Recipe]
) -> None:
    """Give the model in `directory`, and the best one, their graphs. A failure is only a warning."""
    run.context.reporter.print_message("Exporting the model to ONNX")
    try:
        with require_extra("train", "the export to ONNX"):
            from mogic.models.export import export_model
        graphs = read_graphs(directory, network.config, warn=False) or export_model(directory)
        if tracker and tracker.directory.is_dir():
            graphs.write(tracker.directory)
    except MogicError as error:
        warnings.warn(f"{error}; the model will run on torch", MogicWarning, stacklevel=3)


def _wrap_network(network: Network, encoder: TextEncoder) -> MoGIC:
    model = MoGIC(network)
    model.text_encoder = encoder
    return model
