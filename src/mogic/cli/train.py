"""`mogic train`, `mogic train-evaluator` and `mogic export`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from mogic.cli.options import DatasetDirectory, Evaluator, drop_unset
from mogic.errors import MogicError
from mogic.extras import require_extra

_PRESETS = "base, tiny, paper-humanml3d or paper-mo440h; with --from also teach, distil or finetune-text|caption."
RunDirectory = Annotated[Path, Option("--output", "-o", help="The run's directory, which also holds the result.")]
Minutes = Annotated[float | None, Option(help="Fit the training steps into this much time.")]
PauseAfter = Annotated[int | None, Option(min=1, help="Save and stop after this many more steps.")]
Seed = Annotated[int | None, Option(min=0, help="Seeds weights, batches and noise.", show_default="0")]
Settings = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting of run.json.")]
Device = Annotated[str | None, Option(help="cpu or cuda.", show_default="a CUDA GPU if there is one")]


def train(
    dataset: DatasetDirectory,
    output: RunDirectory,
    preset: Annotated[str | None, Option(help=_PRESETS, show_default="base, or with --from, teach")] = None,
    add_data: Annotated[
        list[Path] | None, Option(metavar="DATASET", help="Also train on this data set's train split. Repeatable.")
    ] = None,
    weight: Annotated[
        list[str] | None, Option(metavar="SOURCE=W", help="Draw this source's clips W times as often. Repeatable.")
    ] = None,
    start_from: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Go on from this model: bundled, a directory or a hub id.")
    ] = None,
    autoencoder_from: Annotated[str | None, Option(metavar="MODEL", help="Reuse this model's autoencoder.")] = None,
    ablation: Annotated[
        list[str] | None, Option(help="no-intention, caption-loss, no-vision, or experts-0 to experts-3.")
    ] = None,
    minutes: Minutes = None,
    steps: Annotated[int | None, Option(min=1, help="The generator's steps, in place of the preset's.")] = None,
    pause_after: PauseAfter = None,
    keep_best: Annotated[
        str | None, Option(metavar="METRIC", help="Evaluate on val, and keep the best by fid, obedience, ...")
    ] = None,
    evaluator: Evaluator = None,
    seed: Seed = None,
    settings: Settings = None,
    device: Device = None,
) -> None:
    """Train a model, every stage in order. The same command again resumes."""
    changes = ({"generator.steps": steps, "generator.epochs": None} if steps else {}) | _collect_overrides(
        seed, settings
    )

    weights = dict(map(_parse_weight, weight or []))

    from mogic import training

    options = drop_unset(
        minutes=minutes, pause_after=pause_after, keep_best=keep_best, evaluator=evaluator, device=device
    )
    options |= drop_unset(start_from=start_from, autoencoder_from=autoencoder_from, ablations=ablation)
    options |= drop_unset(add_data=add_data, weights=weights)
    if not training.train(dataset, output, preset, settings=changes, **options) and pause_after is None:
        raise Exit(130)


def train_evaluator(
    dataset: DatasetDirectory,
    output: RunDirectory,
    minutes: Minutes = None,
    pause_after: PauseAfter = None,
    seed: Seed = None,
    settings: Settings = None,
    device: Device = None,
) -> None:
    """Train an evaluator for a data set. The same command again resumes."""
    changes = _collect_overrides(seed, settings)

    from mogic import training

    options = drop_unset(minutes=minutes, pause_after=pause_after, device=device)
    if not training.train_evaluator(dataset, output, settings=changes, **options) and pause_after is None:
        raise Exit(130)


def export(model: Annotated[str, Argument(help="A model directory, or bundled.")]) -> None:
    """Export a model's graphs to ONNX, so that it runs without torch. Training does this when it ends."""
    with require_extra("train", "the export to ONNX"):
        from mogic.models.export import export_model
    from mogic.models.storage import GRAPHS_FILE, find_model

    if model != "bundled" and not Path(model).is_dir():
        raise MogicError(f"there is no model directory {model}")
    directory = find_model(model)
    export_model(directory)
    print(directory / GRAPHS_FILE)


def _parse_weight(assignment: str) -> tuple[str, float]:
    source, equals, value = assignment.rpartition("=")
    with suppress(ValueError):
        if equals:
            return source, float(value)
    raise MogicError(f"--weight takes SOURCE=W, where W is a number, not {assignment!r}")


def _collect_overrides(seed: int | None, settings: list[str] | None) -> dict[str, Any]:
    return drop_unset(seed=seed) | dict(map(_parse_setting, settings or []))


def _parse_setting(assignment: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is JSON or else plain text."""
    name, equals, value = assignment.partition("=")
    if not equals:
        raise MogicError(f"--set takes NAME=VALUE, not {assignment!r}")
    with suppress(json.JSONDecodeError):
        return name, json.loads(value)
    return name, value
