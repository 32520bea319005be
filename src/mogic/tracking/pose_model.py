"""The PoseLandmarker file: the one that `MOGIC_POSE_MODEL` names, or a cached download."""

import os
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from mogic.errors import MogicError, wrap_errors
from mogic.files import write_atomically

MODEL_VARIABLE = "MOGIC_POSE_MODEL"
MODEL_URL = (
    "https://storage.googleapis.com/mediapipe-models/pose_landmarker/pose_landmarker_full/float16/1/"
    "pose_landmarker_full.task"
)
_NETWORK_NAMES = ("pose_detector.tflite", "pose_landmarks_detector.tflite")
_TFLITE_IDENTIFIER = b"TFL3"
_MAX_MODEL_BYTES = 64 * 2**20
_TIMEOUT_SECONDS = 30


class TrackerUnavailableError(MogicError):
    """The pose model cannot be obtained, so no real footage can be tracked."""


def find_pose_model() -> Path:
    """Return the path of a valid pose model. It is downloaded unless it is named or cached.

    Raises:
        TrackerUnavailableError: the named file is invalid, or the download fails.
    """
    try:
        return _locate_model()
    except MogicError as error:
        message = f"{error}. Download {MODEL_URL}, and set {MODEL_VARIABLE} to the file's path"
        raise TrackerUnavailableError(message) from error


def _locate_model() -> Path:
    if named_path := os.environ.get(MODEL_VARIABLE):
        with wrap_errors(f"cannot use the pose model {named_path}, which {MODEL_VARIABLE} names", OSError):
            _validate_model(path := Path(named_path).expanduser())
        return path
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mogic" / MODEL_URL.rpartition("/")[2]
    try:
        _validate_model(path)
    except MogicError, OSError:
        _download_model(path)
    return path


def _download_model(path: Path) -> None:
    from http.client import HTTPException  # Slow to import.
    from urllib.request import urlopen

    with (
        wrap_errors("cannot download the pose model", OSError, HTTPException),
        write_atomically(path) as temporary_path,
    ):
        path.unlink(missing_ok=True)
        with urlopen(MODEL_URL, timeout=_TIMEOUT_SECONDS) as response:
            temporary_path.write_bytes(response.read(_MAX_MODEL_BYTES))
        _validate_model(temporary_path)


def _validate_model(path: Path) -> None:
    """Raise `MogicError` unless `path` is an archive of both networks, with correct checksums."""
    with (
        wrap_errors("the file is not a complete PoseLandmarker .task file", BadZipFile, KeyError, EOFError, zlib.error),
        ZipFile(path) as archive,
    ):
        for name in _NETWORK_NAMES:
            if archive.getinfo(name).file_size > _MAX_MODEL_BYTES or archive.read(name)[4:8] != _TFLITE_IDENTIFIER:
                raise MogicError(f"{name} is not a TFLite network")
