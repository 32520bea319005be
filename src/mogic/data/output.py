"""Ownership of a data set directory: a build replaces or deletes only the files in its manifest."""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

from pydantic import ValidationError

from mogic.config import Config
from mogic.data.index import CACHE_DIRECTORY, FRAMES_DIRECTORY, INDEX_FILE, Index
from mogic.errors import MogicError, wrap_errors
from mogic.files import is_nonempty_path, lock_directory, write_atomically

MANIFEST_FILE = "build.json"
_LOCK_FILE = ".lock"
_GENERATED_NAME = re.compile(
    rf"{INDEX_FILE}|features-\w+\.f32|rotations-\w+\.i16|(?:{CACHE_DIRECTORY}|{FRAMES_DIRECTORY})/\w+\.zip"
)


class Manifest(Config):
    """The content of `build.json`. Format 1 stored only `origin`."""

    origin: str
    generator: Literal["mogic"] | None = None
    files: tuple[str, ...] = ()
    """The relative paths that builds have written or were about to write."""


class OutputDirectory:
    """A locked data set directory, with the set of files that builds own in it."""

    def __init__(self, path: Path, origin: str) -> None:
        self.path = path
        manifest = read_manifest(path) or Manifest(origin=origin)
        self.has_same_origin = manifest.origin == origin
        self._new_origin = origin
        self._origin = manifest.origin
        self._owned_files = set(filter(_GENERATED_NAME.fullmatch, manifest.files))

    def record_files(self, names: Iterable[str]) -> None:
        """Add the relative paths `names` to the manifest. Call this before writing them."""
        self._owned_files.update(names)
        manifest = Manifest(origin=self._origin, generator="mogic", files=tuple(sorted(self._owned_files)))
        with write_atomically(self.path / MANIFEST_FILE) as temporary_path:
            temporary_path.write_text(manifest.model_dump_json(), encoding="utf-8")

    def complete_build(self, current_names: Iterable[str]) -> None:
        """Record the new origin, and delete owned files not in `current_names` and killed builds' temporary files."""
        self._origin = self._new_origin
        for name in self._owned_files - set(current_names):
            with suppress(PermissionError):  # Windows cannot delete a mapped file; the next build retries.
                (self.path / name).unlink(missing_ok=True)
                self._owned_files.remove(name)
        for directory in (self.path, self.path / CACHE_DIRECTORY, self.path / FRAMES_DIRECTORY):
            for temporary_directory in directory.glob(".partial-*"):
                shutil.rmtree(temporary_directory, ignore_errors=True)
        self.record_files([])

    def remove_directory(self) -> None:
        """Delete all owned files, and the directory if nothing else is in it."""
        self.complete_build([])
        for name in (MANIFEST_FILE, _LOCK_FILE):
            (self.path / name).unlink(missing_ok=True)
        for directory in (self.path / CACHE_DIRECTORY, self.path / FRAMES_DIRECTORY, self.path):
            with suppress(OSError):
                directory.rmdir()


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest of `directory`, or None if no build wrote one there."""
    try:
        manifest = Manifest.model_validate_json((directory / MANIFEST_FILE).read_bytes())
    except OSError, ValidationError:
        return None
    if manifest.generator:
        return manifest
    files = _list_format1_files(directory)
    return manifest.model_copy(update={"files": files}) if files else None


@contextmanager
def open_output_directory(path: Path, origin: str, overwrite: bool) -> Iterator[OutputDirectory]:
    """Lock `path` for a build from `origin`. An interrupted build is kept for resuming; a new, invalid one is removed.

    Args:
        path: a new or empty directory, or a data set.
        origin: identifies the input.
        overwrite: if True, accept a data set with another `origin`.

    Raises:
        MogicError: `path` holds other content, is locked, or cannot be written.
    """
    origin = escape_surrogates(origin)
    is_new = not path.exists()
    if is_nonempty_path(path):
        if not (manifest := read_manifest(path)):
            raise MogicError(f"{path} holds something other than a data set; choose a new directory")
        if manifest.origin != origin and not overwrite:
            raise MogicError(
                f"{path} is a data set built from {manifest.origin}; replace it with --force (overwrite=True)"
            )
    output = None
    try:
        with lock_directory(path):
            output = OutputDirectory(path, origin)
            output.record_files([INDEX_FILE])
            yield output
    except OSError as error:
        raise MogicError(f"cannot write to {path}: {error.strerror or error}; the same command resumes") from error
    except MogicError as error:
        if is_new and output and not _is_caused_by_os_error(error):
            with wrap_errors(f"{error}; cannot remove {path}", OSError):
                output.remove_directory()
        raise


def escape_surrogates(text: str) -> str:
    r"""Replace the undecodable bytes of a file name in `text` by escapes such as `\xe9`, so that UTF-8 can store it."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _is_caused_by_os_error(error: BaseException) -> bool:
    cause = error.__cause__
    return cause is not None and (isinstance(cause, OSError) or _is_caused_by_os_error(cause))


def _list_format1_files(directory: Path) -> tuple[str, ...]:
    """List the files of a format 1 build: those that its index names, and archives with its cache's layout."""
    names = []
    with suppress(OSError, ValidationError):
        index = Index.model_validate_json((directory / INDEX_FILE).read_bytes())
        names += [INDEX_FILE, index.features_file]
        names += [f"{FRAMES_DIRECTORY}/{take.frames_file}" for take in index.takes if take.frames_file]
    for path in directory.glob(f"{CACHE_DIRECTORY}/{'[0-9a-f]' * 24}.zip"):
        with suppress(OSError, BadZipFile), ZipFile(path) as archive:
            if archive.namelist() == ["about.json", "features.f32"]:
                names.append(f"{CACHE_DIRECTORY}/{path.name}")
    return tuple(names)
