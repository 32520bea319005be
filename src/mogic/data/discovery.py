"""Finding the motion files of a directory, and reporting the files that no reader supports."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from mogic import io
from mogic.data.output import MANIFEST_FILE, escape_surrogates, read_manifest
from mogic.errors import MogicError
from mogic.io.images import IMAGE_SUFFIXES
from mogic.io.video import VIDEO_SUFFIXES

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_NON_MOTION_SUFFIXES = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, *TABLE_SUFFIXES, "", ".txt", ".md", ".toml", ".py", ".gif"}


def normalize_name(name: str) -> str:
    """Return the file name `name` in composed Unicode form (NFC), with undecodable bytes escaped."""
    return unicodedata.normalize("NFC", escape_surrogates(name))


def find_motion_files(
    directory: Path,
    patterns: Sequence[str] = ("**/*",),
    exclude: Sequence[str] = (),
    skipped_items: list[str] | None = None,
    named_files: Collection[str] | None = None,
) -> list[str]:
    """Return the sorted relative paths of the motion files under `directory`, following symbolic links.

    Args:
        directory: the root. Hidden files and built data sets under it are ignored.
        patterns: glob patterns, of which a file must match one.
        exclude: `fnmatch` patterns, of which a file must match none.
        skipped_items: receives unreadable directories, and a summary of the files with each unsupported suffix.
        named_files: the files that captions name, or None to ignore videos. A video counts as a motion file if it is
            named and no motion file has its stem, or if there is no motion file at all.

    Raises:
        MogicError: there is no motion file.
    """
    messages: list[str] = []
    names_by_suffix: dict[str, list[str]] = defaultdict(list)
    for path in _walk_files(directory, messages):
        normalized = PurePosixPath(normalize_name(path.as_posix()))
        if any(normalized.full_match(normalize_name(pattern)) for pattern in patterns) and not any(
            fnmatch(str(normalized), normalize_name(pattern)) for pattern in exclude
        ):
            names_by_suffix[path.suffix.lower()].append(path.as_posix())
    for suffix, names in sorted(names_by_suffix.items()):
        if suffix not in io.READERS and suffix not in _NON_MOTION_SUFFIXES:
            others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
            messages.append(f"{directory / min(names)}{others}: {suffix} is not a supported motion or image format")
    names = sorted(name for suffix in io.READERS for name in names_by_suffix[suffix])
    if named_files is not None:
        stems = {name.rpartition(".")[0].lower() for name in names}
        videos = [name for suffix in VIDEO_SUFFIXES for name in names_by_suffix[suffix]]
        if names:
            named = {normalize_name(name).lower() for name in named_files}
            videos = [
                name
                for name in videos
                if name.rpartition(".")[0].lower() not in stems
                and not named.isdisjoint(normalize_name(one).lower() for one in (name, PurePosixPath(name).name))
            ]
        names = sorted(names + videos)
    if not names:
        raise MogicError("; ".join([f"{directory} holds no motion files ({', '.join(io.READERS)})", *messages[:3]]))
    if skipped_items is not None:
        skipped_items += messages
    return names


def _walk_files(root: Path, messages: list[str]) -> Iterator[Path]:
    """Yield the relative paths of visible files. A directory that several links lead to is visited once."""
    real_root = root.resolve()
    visited = set()

    def report_error(error: OSError) -> None:
        messages.append(f"cannot list {error.filename}: {error.strerror}")

    for parent, subdirectories, names in os.walk(root, onerror=report_error, followlinks=True):
        directory = Path(parent)
        relative = directory.relative_to(root)
        real_path = directory.resolve()
        is_internal_link = real_path.is_relative_to(real_root) and real_path != real_root / relative
        is_hidden_target = is_internal_link and any(part[0] == "." for part in real_path.relative_to(real_root).parts)
        if real_path in visited or real_path in real_root.parents or (is_internal_link and not is_hidden_target):
            messages.append(f"{directory} is a link to {real_path}, which overlaps the other inputs")
            subdirectories.clear()
        elif MANIFEST_FILE in names and read_manifest(directory):
            subdirectories.clear()
        else:
            visited.add(real_path)
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
            yield from (relative / name for name in names if not name.startswith("."))
