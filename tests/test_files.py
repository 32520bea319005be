"""Atomic writes and directory locks under failure."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from mogic import MogicError
from mogic.files import lock_directory, write_atomically


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        OSError("4096 requested and 0 written"),  # numpy
        RuntimeError("unexpected pos 64 vs 0"),  # torch.save
    ],
)
def test_full_disk_error_names_the_path_and_keeps_the_old_file(tmp_path, monkeypatch, error):
    path = tmp_path / "take.npz"
    path.write_text("old")
    monkeypatch.setattr("shutil.disk_usage", lambda directory: SimpleNamespace(free=0))
    with pytest.raises(OSError, match=r"take\.npz") as raised, write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise error
    assert raised.value.filename == str(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_unrelated_errors_pass_through_unchanged(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"input\.bvh"), write_atomically(tmp_path / "output.bvh"):
        (tmp_path / "input.bvh").read_text()
    with pytest.raises(RuntimeError, match="unrelated"), write_atomically(tmp_path / "output.bvh"):
        raise RuntimeError("unrelated")


def test_destination_in_use_on_windows_is_named_and_restored(tmp_path, monkeypatch):
    def raise_sharing_violation(source, destination):
        error = PermissionError(errno.EACCES, "Access is denied", str(source))
        error.winerror = 32
        raise error

    directory = tmp_path / "model"
    directory.mkdir()
    (directory / "weights").write_text("old")
    monkeypatch.setattr(Path, "replace", raise_sharing_violation)
    with pytest.raises(OSError, match=r"open in another program.*model"), write_atomically(directory) as temporary_path:
        temporary_path.mkdir()
    assert (directory / "weights").read_text() == "old"


def test_second_lock_names_the_lock_file(tmp_path):
    with (
        lock_directory(tmp_path),
        pytest.raises(MogicError, match=r"locked by another process.*\.lock"),
        lock_directory(tmp_path),
    ):
        pass
