"""Opening a user's character, once for any number of motions."""

from functools import lru_cache
from pathlib import Path

from mogic.animation import Skeleton
from mogic.errors import MogicError, wrap_errors
from mogic.io.blender import get_blender_command
from mogic.io.export import WriteOptions

_GLTF_OUTPUTS = (".glb", ".gltf", ".fbx")
CARRIERS = {
    ".glb": _GLTF_OUTPUTS,
    ".gltf": _GLTF_OUTPUTS,
    ".vrm": _GLTF_OUTPUTS,
    ".fbx": (".fbx", ".glb", ".gltf"),
    ".bvh": (".bvh",),
}
"""Each character suffix to the output suffixes that can hold that character, the default first."""


def get_output_suffixes(character: Path) -> tuple[str, ...]:
    """Return the output suffixes that can hold `character`, the default first."""
    if (suffix := character.suffix.lower()) not in CARRIERS:
        raise MogicError(f"a character is one of {', '.join(CARRIERS)}, not {character}")
    return CARRIERS[suffix]


def check_character_output(character: Path, output: Path) -> None:
    """Raise a `MogicError` if `output` has a format that holds characters, and `character` cannot be written to it."""
    if (suffix := output.suffix.lower()) not in CARRIERS:
        return
    if suffix not in (allowed := get_output_suffixes(character)):
        raise MogicError(f"the character {character} can be written as {' or '.join(allowed)}")
    if output.resolve() == character.resolve():
        raise MogicError("the output is the character's own file")
    if (suffix == ".fbx") != (character.suffix.lower() == ".fbx"):
        get_blender_command()


def open_character(options: WriteOptions) -> Skeleton:
    """Return the skeleton of `options.character`, ready for `retarget`."""
    get_output_suffixes(path := Path(options.character or ""))
    with wrap_errors(f"cannot use the character {path}", OSError):
        status = path.stat()
        joint_map = tuple((options.character_map or {}).items())
        return _load_cached(path.resolve(), (status.st_size, status.st_mtime_ns), joint_map)


@lru_cache(maxsize=1)
def _load_cached(path: Path, version: tuple[int, int], joint_map: tuple[tuple[str, str | int], ...]) -> Skeleton:
    """`version` is only part of the cache key."""
    from mogic.io.bvh.reader import read_character_skeleton
    from mogic.io.scene.target import load_character

    return (read_character_skeleton if path.suffix.lower() == ".bvh" else load_character)(path, dict(joint_map))
