"""File names, directory locks and atomic writes."""

import errno
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mogic.errors import MogicError, wrap_errors

StrPath = str | os.PathLike[str]
_LOCK_FILE = ".lock"
_PARTIAL_PREFIX = ".partial-"
_MAX_NAME_BYTES = 48
_FULL_DISK_FREE_BYTES = 2**16
_WINDOWS_FILE_IN_USE_CODES = (5, 32, 1224)
"""ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION and ERROR_USER_MAPPED_FILE."""


def is_nonempty_path(path: Path) -> bool:
    """Return whether `path` is a file or directory with content. Lock files and partial writes do not count."""
    if path.is_dir():
        return any(entry.name != _LOCK_FILE and not entry.name.startswith(_PARTIAL_PREFIX) for entry in path.iterdir())
    return path.exists() and path.stat().st_size > 0


def check_writable(path: Path, overwrite: bool) -> None:
    """Raise `MogicError` if `path` cannot be a file, or has content and `overwrite` is False."""
    if path.is_dir():
        raise MogicError(f"{path} is a directory; name a file")
    existing_parent = next(parent for parent in path.absolute().parents if parent.exists())
    if not existing_parent.is_dir():
        raise MogicError(f"cannot write {path}: {existing_parent} is not a directory")
    if not overwrite and is_nonempty_path(path):
        raise MogicError(f"{path} already exists; choose another name, or replace it with --force (overwrite=True)")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold an exclusive inter-process lock on it.

    Raises:
        MogicError: if another process holds the lock, or `directory` cannot be written.
    """
    from filelock import FileLock, Timeout

    lock_path = directory / _LOCK_FILE
    with wrap_errors(f"cannot write to {directory}", OSError):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(lock_path).acquire(blocking=False)
        except Timeout:
            raise MogicError(f"the directory is locked by another process (lock file: {lock_path})") from None
    with lock:
        yield


def remove_partial_files(directory: Path) -> None:
    """Remove the temporary directories that killed writes left in `directory`. The caller must hold its lock."""
    for temporary_directory in list(directory.rglob(f"{_PARTIAL_PREFIX}*")):
        shutil.rmtree(temporary_directory, ignore_errors=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path. The file or directory created there replaces `path` if the block raises no error.

    Raises:
        OSError: with `path` as its `filename`, if the write fails. `path` is then unchanged.
    """
    destination = path.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        temporary_directory = Path(tempfile.mkdtemp(prefix=_PARTIAL_PREFIX, dir=destination.parent))
    except OSError as error:
        raise _create_write_error(error, path) from error
    try:
        temporary_path = temporary_directory / f"new{destination.suffix}"
        yield temporary_path
        _sync_files(temporary_path)
        _replace_path(temporary_path, destination, backup_path=temporary_directory / "old")
    except OSError as error:
        if error.filename is not None and temporary_directory.name not in str(error.filename):
            raise  # The error concerns another file, such as an input.
        raise _create_write_error(error, path) from error
    except MogicError:
        raise
    except Exception as error:
        # torch, safetensors and FFmpeg report a full disk with their own exception types.
        if shutil.disk_usage(destination.parent).free < _FULL_DISK_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        raise
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _sync_files(path: Path) -> None:
    """Flush the file `path`, or every file under the directory `path`, to disk."""
    for file in [path, *path.rglob("*")]:
        if file.is_file():
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())


def _replace_path(source: Path, destination: Path, backup_path: Path) -> None:
    """Rename `source` to `destination`. An existing directory moves to `backup_path`, and back again on failure."""
    try:
        if source.is_dir() and destination.is_dir():
            destination.rename(backup_path)
        source.replace(destination)
    except BaseException as error:
        if backup_path.exists() and not destination.exists():
            backup_path.rename(destination)
        if getattr(error, "winerror", None) in _WINDOWS_FILE_IN_USE_CODES:
            raise PermissionError(errno.EACCES, "the file is read-only, or open in another program") from error
        raise


def _create_write_error(error: OSError, path: Path) -> OSError:
    """Return `error` with `path` as its file name. A failed `write` has none, and numpy's has no errno either."""
    return OSError(error.errno or errno.EIO, error.strerror or str(error), str(path))


def hash_files(*files: Path) -> str:
    """Return a 12-digit hexadecimal hash of the contents of `files`, in order."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]


def slugify(text: str) -> str:
    """Return a short file name stem for `text` that is valid on every file system."""
    name = "-".join(re.findall(r"[^\W_]+", text.lower())).encode()[:_MAX_NAME_BYTES].decode(errors="ignore").strip("-")
    is_reserved_on_windows = re.fullmatch(r"|con|prn|aux|nul|com\d|lpt\d", name)
    return f"motion-{name}".strip("-") if is_reserved_on_windows else name
