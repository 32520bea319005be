"""Motion files. The suffix selects a reader or writer from the registry, and its module is imported on first use."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Unpack

from mogic.animation import Motion
from mogic.errors import MogicError, wrap_errors
from mogic.files import StrPath, check_writable, write_atomically
from mogic.io.characters import check_character_output, open_character
from mogic.io.export import Export, WriteOptions
from mogic.io.read_options import ReadOptions, Track
from mogic.registry import LazyReference, ReadArguments, WriteArguments

__all__ = ["READERS", "WRITERS", "ReadOptions", "WriteOptions", "check_destination", "load", "load_tracks", "save"]
Reader = LazyReference[Callable[[Path, ReadOptions], list[Track]]]
Writer = LazyReference[Callable[[Export, Path], None]]
SMPL_SUFFIX = ".smpl.npz"
READERS = {
    ".bvh": Reader("mogic.io.bvh:read"),
    ".npz": Reader("mogic.io.npz:read"),
    **dict.fromkeys((".glb", ".gltf", ".vrma", ".fbx"), Reader("mogic.io.scene.reader:read")),
    **dict.fromkeys((".npy", ".pkl", ".json", ".mat", ".pt", ".joblib"), Reader("mogic.io.arrays:read")),
}
WRITERS = {
    ".npz": Writer("mogic.io.npz:write"),
    ".npy": Writer("mogic.io.npy:write"),
    ".json": Writer("mogic.io.json_writer:write"),
    SMPL_SUFFIX: Writer("mogic.io.amass:write"),
    ".bvh": Writer("mogic.io.bvh:write"),
    **dict.fromkeys((".glb", ".gltf", ".vrma", ".fbx"), Writer("mogic.io.scene.writer:write")),
    ".gif": Writer("mogic.io.gif:write"),
    ".mp4": Writer("mogic.io.mp4:write"),
}


def load_tracks(path: Path, options: ReadOptions) -> list[Track]:
    """Read every person and clip of a file, in metres and Y up. `options.animation` selects clips by name."""
    with wrap_errors(f"cannot read {path}", OSError):
        tracks = _get_format(path.suffix, READERS).resolve()(path, options)
        if options.animation is not None:
            names = _list_clip_names(tracks)
            tracks = [track for track in tracks if track.name == options.animation]
            if not tracks:
                raise MogicError(
                    f"no animation is named {options.animation!r}; the file has: {', '.join(names) or 'no names'}"
                )
        return [track.normalize(options) for track in tracks]


def load(path: StrPath, *, person: int | None = None, **options: Unpack[ReadArguments]) -> Motion:
    """Read one person's motion. `person` counts from 1, and `options` are those of `ReadOptions`."""
    tracks = load_tracks(path := Path(path), ReadOptions(**options))
    with wrap_errors(f"cannot read {path}"):
        if len(names := _list_clip_names(tracks)) > 1:
            raise MogicError(f"select one of the {len(names)} animations with --animation: {', '.join(names)}")
        if person not in range(1, len(tracks) + 1) and (person is not None or len(tracks) > 1):
            raise MogicError(f"pick one of the {len(tracks)} people in it, from 1, with --person")
        return tracks[(person or 1) - 1].to_motion()


def save(motion: Motion, path: StrPath, *, overwrite: bool = False, **options: Unpack[WriteArguments]) -> None:
    """Write a motion file atomically. `options` are those of `WriteOptions`."""
    path = Path(path)
    write_options = WriteOptions(**options)
    check_destination(path, overwrite, write_options)
    with wrap_errors(f"cannot write {path}", OSError):
        export = Export(motion, write_options)
    write_export(export, path)


def write_export(export: Export, path: Path) -> None:
    """Write `export` atomically, in the format of `path`'s suffix, replacing any existing file."""
    with wrap_errors(f"cannot write {path}", OSError), write_atomically(path) as temporary_path:
        _get_format(get_suffix(path), WRITERS).resolve()(export, temporary_path)


def check_destination(path: Path, overwrite: bool, options: WriteOptions) -> None:
    """Raise now the `MogicError` that `save` would raise for this destination."""
    with wrap_errors(f"cannot write {path}", OSError):
        _get_format(get_suffix(path), WRITERS)
        if options.character:
            check_character_output(Path(options.character), path)
    check_writable(path, overwrite)
    if options.character:
        open_character(options)


def get_suffix(path: Path) -> str:
    """As `Path.suffix`, but SMPL's has two parts."""
    return path.name[-len(SMPL_SUFFIX) :] if path.name.lower().endswith(SMPL_SUFFIX) else path.suffix


def _list_clip_names(tracks: list[Track]) -> list[str]:
    return list(dict.fromkeys(track.name for track in tracks if track.name is not None))


def _get_format[T](suffix: str, registry: Mapping[str, T]) -> T:
    if (suffix := suffix.lower()) not in registry:
        raise MogicError(f"{f'unknown suffix {suffix!r}' if suffix else 'no suffix'}; use one of {', '.join(registry)}")
    return registry[suffix]
