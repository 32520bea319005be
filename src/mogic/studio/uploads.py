"""Validating uploaded files, and reading motions from them."""

import re
from pathlib import Path

from mogic import io
from mogic.animation import Motion
from mogic.animation.normalization import UP_AXIS_ROTATIONS
from mogic.errors import MogicError, wrap_errors
from mogic.files import slugify
from mogic.inference import MoGIC
from mogic.inference.inpainting import validate_motion
from mogic.io.characters import CARRIERS, open_character
from mogic.io.images import IMAGE_SUFFIXES
from mogic.io.layouts import LAYOUTS
from mogic.io.scene.reader import open_scene
from mogic.io.video import VIDEO_SUFFIXES, read_visual_input
from mogic.registry import ReadArguments
from mogic.studio.errors import InputRequiredError
from mogic.studio.schema import AssetKind

SUFFIXES: dict[AssetKind, tuple[str, ...]] = {
    "motion": tuple(io.READERS),
    "character": tuple(CARRIERS),
    "image": IMAGE_SUFFIXES,
    "video": (*VIDEO_SUFFIXES, ".gif", ".mpg", ".mpeg", ".mts", ".ogv", ".wmv"),
}
_VALIDATION_IMAGE_SIZE = 16
_QUESTIONS_BY_FLAG = {
    "--source-fps": ("fps", "states no frame rate; enter its frames per second", None),
    "--layout": ("layout", "has an unknown joint order; select its layout", list(LAYOUTS)),
    "--up": ("up", "does not show which axis is up; select it", list(UP_AXIS_ROTATIONS)),
}
"""The command-line flag that a reader's error names, to the field, the message and the choices that replace it."""


def create_filename(name: str, kind: AssetKind | None) -> str:
    """Return a safe file name for the upload `name`, or raise `MogicError` if `kind` has no such suffix."""
    suffixes = SUFFIXES[kind] if kind else tuple(dict.fromkeys(sum(SUFFIXES.values(), ())))
    if (suffix := Path(name).suffix.lower()) not in suffixes:
        raise MogicError(f"the suffix of {name} must be one of {', '.join(suffixes)}")
    return slugify(Path(name).stem) + suffix


def validate_upload(model: MoGIC, path: Path, kind: AssetKind | None) -> AssetKind:
    """Return `kind`, or the detected kind if it is None. A motion is validated later, by `read_motion`."""
    if kind is None:
        kind = next(candidate for candidate, suffixes in SUFFIXES.items() if path.suffix in suffixes)
        if path.suffix in (".glb", ".gltf", ".fbx"):
            with wrap_errors(f"cannot read {path.name}", OSError):
                kind = "motion" if open_scene(path).asset.animation_names else "character"
    if kind == "character":
        open_character(io.WriteOptions(character=path))
    elif kind != "motion":
        model.require_tasks("video")
        read_visual_input(path, None, _VALIDATION_IMAGE_SIZE)
    return kind


def read_motion(path: Path, person: int | None, options: ReadArguments) -> Motion:
    """Read one person's motion, as `Motion.load` does.

    Raises:
        InputRequiredError: the file can be read once `person` or one more of `options` is given.
    """
    try:
        tracks = io.load_tracks(path, io.ReadOptions(**options))
    except MogicError as error:
        for flag in re.findall(r"--[a-z-]+", str(error)):
            if flag in _QUESTIONS_BY_FLAG:
                field, message, choices = _QUESTIONS_BY_FLAG[flag]
                raise InputRequiredError(f"{path.name} {message}", field, choices) from error
        raise
    if len(names := list(dict.fromkeys(track.name for track in tracks if track.name is not None))) > 1:
        raise InputRequiredError(f"{path.name} has {len(names)} animations; select one", "animation", names)
    people = list(range(1, len(tracks) + 1))
    if person not in people and (person is not None or len(people) > 1):
        raise InputRequiredError(f"{path.name} has {len(people)} people; select one", "person", people)
    with wrap_errors(f"cannot read {path.name}"):
        return validate_motion(tracks[(person or 1) - 1].to_motion())
