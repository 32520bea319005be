"""What a build keeps for the next one: generated clips, and the hashes of the files that it wrote."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from mogic.animation import Motion
from mogic.errors import MogicError, wrap_errors
from mogic.files import check_writable, hash_files, is_nonempty_path, write_atomically

_MANIFEST_NAME = "manifest.json"


class _FileRecord(BaseModel):
    """`hashes` has two entries while a file is being replaced, so that an interrupted build recognizes either."""

    hashes: list[str]
    fingerprint: str = ""


class _Manifest(BaseModel):
    files: dict[str, _FileRecord] = {}


def compute_fingerprint(*values: object) -> str:
    """Return a hash of JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:20]


class BuildCache:
    """A cache directory. The outputs that it records are in its parent directory, and are known by file name."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._manifest = _Manifest()
        with suppress(FileNotFoundError, NotADirectoryError, ValidationError):  # No file then counts as recorded.
            self._manifest = _Manifest.model_validate_json((directory / _MANIFEST_NAME).read_bytes())

    def get_clip(self, fingerprint: str, generate: Callable[[], Motion]) -> tuple[Motion, bool]:
        """Return the cached clip, which `generate` supplies if it is missing or corrupt, and whether it was called."""
        path = self.directory / f"clip-{fingerprint}.npz"
        with suppress(MogicError):
            return Motion.load(path), False
        generate().save(path, overwrite=True)
        return Motion.load(path), True

    def remove_unused_clips(self, fingerprints: Collection[str]) -> None:
        """Delete the cached clips that are not in `fingerprints`."""
        for path in self.directory.glob(f"clip-{'[0-9a-f]' * 20}.npz"):
            if path.stem.removeprefix("clip-") not in fingerprints:
                path.unlink()

    def check_replaceable(self, path: Path) -> None:
        """Raise `MogicError` if `path` has content that no earlier build wrote."""
        check_writable(path, overwrite=True)
        if is_nonempty_path(path) and not self._is_recorded(path):
            reason = "was modified after it was built" if path.name in self._manifest.files else "already exists"
            raise MogicError(f"{path} {reason}; move it, or replace it with --force (overwrite=True)")

    def is_current(self, path: Path, fingerprint: str) -> bool:
        """Return whether `path` is unchanged since it was written from inputs with `fingerprint`."""
        return self._is_recorded(path) and self._manifest.files[path.name].fingerprint == fingerprint

    def list_stale_names(self, paths: Collection[Path]) -> list[str]:
        """Return the recorded files that still exist and are not among `paths`."""
        names = self._manifest.files.keys() - {path.name for path in paths}
        return sorted(name for name in names if (self.directory.parent / name).is_file())

    def write_files(self, outputs: Mapping[Path, tuple[str, Callable[[Path], None]]], overwrite: bool) -> None:
        """Write and record files, each with a fingerprint and a writer. None is replaced unless all were written."""
        records = {}
        with ExitStack() as stack:
            for path, (fingerprint, write) in outputs.items():
                temporary_path = stack.enter_context(write_atomically(path))
                with wrap_errors(f"cannot write {path}", OSError):
                    write(temporary_path)
                records[path.name] = _FileRecord(hashes=[hash_files(temporary_path)], fingerprint=fingerprint)
            for path in outputs:
                if not overwrite:  # The file may have been edited during the build.
                    self.check_replaceable(path)
                previous = self._manifest.files.get(path.name, _FileRecord(hashes=[]))
                self._manifest.files[path.name] = _FileRecord(hashes=previous.hashes + records[path.name].hashes)
            self._save_manifest()
        self._manifest.files |= records
        self._save_manifest()

    def _is_recorded(self, path: Path) -> bool:
        record = self._manifest.files.get(path.name)
        return record is not None and path.is_file() and hash_files(path) in record.hashes

    def _save_manifest(self) -> None:
        with write_atomically(self.directory / _MANIFEST_NAME) as temporary_path:
            temporary_path.write_text(self._manifest.model_dump_json(indent=1), encoding="utf-8")
