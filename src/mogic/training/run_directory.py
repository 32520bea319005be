"""A run's directory: locking it, and checking that a resumed run has the same data and settings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from mogic.errors import MogicError, MogicWarning, wrap_errors
from mogic.files import is_nonempty_path, lock_directory, remove_partial_files, write_atomically
from mogic.models.config import migrate_config
from mogic.models.storage import WEIGHTS_FILE
from mogic.training.settings import REMOVED_SETTINGS, Recipe, RunSettings

RUN_FILE = "run.json"
_MAY_CHANGE = ("steps", "epochs", "learning_rate", "validate_every", "workers", "checkpoint_seconds")
_LEGACY_SETTINGS = (
    "generator.mend_sides",
    "generator.reworded",
    "generator.spans",
    "generator.telling_mask",
    "model.autoencoder.latent",
    "model.autoencoder.representation",
    "model.intention.from_frames",
    "model.intention.vocabulary",
    "model.sampling.single_token_first_round",
    "model.sampling.keep_pace",
    "model.transformer.controls",
    "model.transformer.goals",
    "model.transformer.length_input",
)
"""Settings whose preset or derived values changed after format version 1."""
_ADDED_SETTINGS = ("generator.controlled", "generator.foreign_context", "generator.sentence_targets")
"""Settings that a format-1 run does not record."""


class _RunRecord(BaseModel):
    data: str
    recipe: dict[str, Any]
    legacy_settings: dict[str, Any] = {}
    """For a run started in format version 1, the values of `_LEGACY_SETTINGS` that it keeps."""


def get_checkpoint_path(directory: Path, stage_name: str) -> Path:
    return directory / "checkpoints" / f"{stage_name}.pt"


def read_legacy_settings(directory: Path) -> dict[str, Any]:
    """Return the settings that the run in `directory` keeps from format version 1, if any."""
    record = _read_record(directory)
    return record.legacy_settings if record else {}


def check_run(directory: Path, recipe: RunSettings, data_digest: str) -> None:
    """Raise a MogicError unless `directory` is empty, or holds a resumable run with the same data and settings."""
    record = _read_record(directory)
    if record is None:
        if is_nonempty_path(directory):
            raise MogicError(f"{directory} already exists and is not a training run; choose a new directory")
        return
    if record.data != data_digest:
        raise MogicError(f"{directory} was started on other data; choose a new directory")
    stored = dict(_flatten_settings(record.recipe))
    for name, value in _flatten_settings(recipe.model_dump(mode="json")):
        if value != stored.get(name, value if name in _ADDED_SETTINGS else None) and not _is_mutable_setting(
            name, stored
        ):
            raise MogicError(
                f"{directory} was started with {name} = {stored.get(name)!r:.60}, not {value!r:.60}; "
                "resume it with the same preset and settings, or choose a new directory"
            )
    checkpoint = get_checkpoint_path(directory, "generator" if isinstance(recipe, Recipe) else "evaluator")
    if (directory / WEIGHTS_FILE).exists() and not checkpoint.exists():
        raise MogicError(
            f"{directory} holds a trained model, but {checkpoint} is missing, so the run cannot resume; "
            "choose a new directory, with --from to continue from a model"
        )
    if any(stored.get(name) for name in REMOVED_SETTINGS):
        warnings.warn(
            f"{directory} is a format-1 run: it resumes without computed captions and composed or joined motion",
            MogicWarning,
            stacklevel=2,
        )


@contextmanager
def claim_run_directory(directory: Path, recipe: RunSettings, data_digest: str) -> Iterator[None]:
    """Lock `directory` for this process, and write `run.json`."""
    with lock_directory(directory):
        remove_partial_files(directory)
        record = _RunRecord(
            data=data_digest, recipe=recipe.model_dump(mode="json"), legacy_settings=read_legacy_settings(directory)
        )
        with write_atomically(directory / RUN_FILE) as temporary_path:
            temporary_path.write_text(record.model_dump_json(indent=2), encoding="utf-8")
        yield


def _read_record(directory: Path) -> _RunRecord | None:
    """Read `run.json`, if it exists, and migrate it from format version 1."""
    path = directory / RUN_FILE
    if not path.is_file():
        return None
    with wrap_errors(f"cannot read {path}", OSError, ValidationError, KeyError):
        record = _RunRecord.model_validate_json(path.read_bytes())
        is_format1 = record.recipe["model"]["format_version"] == 1
    if is_format1:
        record.recipe["model"] = migrate_config(record.recipe["model"])
        record.recipe["source_weights"] = {}
        if intention := record.recipe["model"].get("intention"):
            intention["from_frames"] = False
        settings = _flatten_settings(record.recipe)
        record.legacy_settings = {name: value for name, value in settings if name in _LEGACY_SETTINGS}
    return record


def _is_mutable_setting(name: str, stored: dict[str, Any]) -> bool:
    """Whether the setting `name` may differ from its `stored` value when the run resumes."""
    if name.endswith("fingerprint"):
        return name not in stored
    if name.startswith(("distil.", "model.distilled.")):
        return False
    if name.startswith("model.sampling."):
        return stored.get("distil.steps") is None  # A distilled head learns the sampling settings.
    return name.endswith(_MAY_CHANGE) or name == "precision"


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict) and name != "source_weights":
            yield from _flatten_settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
