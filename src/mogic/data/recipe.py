"""The configuration of a build: one source from keyword settings, or several from a TOML file."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Self, TypedDict

from pydantic import Field, InstanceOf, ValidationError, model_validator

from mogic.animation.motion import MAX_FPS, MIN_FPS
from mogic.config import Config
from mogic.data.discovery import normalize_name
from mogic.data.index import Split
from mogic.data.table import read_text
from mogic.errors import wrap_errors
from mogic.files import StrPath
from mogic.io import ReadOptions

_READ_OPTION_BY_KEY = {"source_fps" if field.name == "fps" else field.name: field.name for field in fields(ReadOptions)}
"""A source's keys for the fields of `ReadOptions`. `fps` is renamed, because it is also the data set's rate."""


class BuildSettings(TypedDict, total=False):
    """The keywords of `build`: the fields of `BuildRecipe` and, for a directory, of `Source` and `ReadOptions`."""

    fps: float
    max_seconds: float
    frames: bool
    frame_size: int
    video_model: StrPath
    files: Sequence[str]
    exclude: Sequence[str]
    model_captions: Sequence[StrPath]
    texts: str
    video: str
    split: Split
    same_take: str
    source_fps: float
    up: str
    layout: str
    joint_map: StrPath | Mapping[str, str | int]
    key: str
    body_model: StrPath
    animation: str


class Source(Config):
    """A directory of takes. `texts` and `video` are relative to it, with each take's {folder} and {stem}."""

    name: str = Field(min_length=1)
    path: Path
    files: tuple[str, ...] = ("**/*",)
    exclude: tuple[str, ...] = ()
    captions: tuple[Path, ...] = ()
    model_captions: tuple[Path, ...] = ()
    """Tables whose captions are model-labelled. They are used only in train."""
    texts: str = "{folder}/{stem}.txt"
    video: str = "{folder}/{stem}"
    split: Split | None = None
    """The split of takes for which no table states one."""
    same_take: re.Pattern[str] | None = None
    """Files whose paths are equal after removing this pattern, such as one per person, share a split."""
    excerpts_of: tuple[str, ...] = ()
    """The sources that this one's takes were cut from. Excerpts of held-out takes are kept out of training."""
    reading: InstanceOf[ReadOptions] = ReadOptions()
    """Given as top-level keys of the source."""

    @model_validator(mode="before")
    @classmethod
    def _group_read_options(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        reading = {option: values[key] for key, option in _READ_OPTION_BY_KEY.items() if key in values}
        others = {key: value for key, value in values.items() if key not in _READ_OPTION_BY_KEY}
        with wrap_errors("invalid reading option", TypeError, AttributeError):
            return {"reading": ReadOptions(**reading)} | others


class BuildRecipe(Config):
    """The settings of a data set, and its sources."""

    fps: float = Field(default=20, ge=MIN_FPS, le=MAX_FPS)
    max_seconds: float = Field(default=10, ge=1, le=600)
    frames: bool = True
    frame_size: int = Field(default=224, ge=32, le=2048)
    video_model: str | Path | None = None
    """The model that recovers takes from videos: a directory or a Hugging Face id. None is the bundled one."""
    source: list[Source] = Field(min_length=1)

    @model_validator(mode="after")
    def _validate_source_names(self) -> Self:
        names = [source.name for source in self.source]
        for source in self.source:
            if names.count(source.name) > 1:
                raise ValueError(f"two sources have the same name, {source.name!r}")
            if unknown_names := set(source.excerpts_of) - (set(names) - {source.name}):
                raise ValueError(f"excerpts_of of {source.name!r} has {min(unknown_names)!r}, which is no other source")
        return self


def make_recipe(path: Path, settings: Mapping[str, object]) -> BuildRecipe:
    """Read the TOML file `path`, or make a recipe for the directory `path`. `settings` override the file's."""
    recipe_settings = {name: value for name, value in settings.items() if name in BuildRecipe.model_fields}
    source_settings = {name: value for name, value in settings.items() if name not in recipe_settings}
    if path.is_dir():
        with wrap_errors("invalid setting", ValidationError):
            source = Source.model_validate(
                {"name": normalize_name(path.resolve().name) or "takes", "path": path} | source_settings
            )
            return BuildRecipe.model_validate(recipe_settings | {"source": [source]})
    text = read_text(path)
    with wrap_errors(f"cannot use the recipe {path}", ValueError):
        if source_settings:
            raise ValueError(f"set {next(iter(source_settings))} for each source inside the recipe")
        values = tomllib.loads(text)
        if isinstance(model := values.get("video_model"), str) and (path.parent / model).exists():
            values["video_model"] = path.parent / model
        values |= recipe_settings
        if isinstance(sources := values.get("source"), list):
            values["source"] = [_resolve_paths(source, path.parent) for source in sources]
        return BuildRecipe.model_validate(values)


def _resolve_paths(source: object, directory: Path) -> object:
    """Join the paths in a `source` table onto the recipe's `directory`. Invalid values are left for validation."""

    def resolve_path(value: object) -> object:
        if isinstance(value, list):
            return list(map(resolve_path, value))
        return directory / Path(value).expanduser() if isinstance(value, str) else value

    if not isinstance(source, dict):
        return source
    path_keys = source.keys() & {"path", "captions", "model_captions", "joint_map", "body_model"}
    return source | {key: resolve_path(source[key]) for key in path_keys}
