"""HumanML3D-style arrays: writing joints (T, 22, 3), by default at 20 fps, and opening stored features as they are."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from mogic.animation.motion import MAX_FRAMES
from mogic.errors import MogicError, wrap_errors
from mogic.io.export import Export
from mogic.representations.positions import FEATURE_COUNT, HUMANML3D_FEATURE_COUNT, HUMANML3D_FPS


def write(export: Export, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, export.motion.resample(export.options.fps or HUMANML3D_FPS).joints)


def open_array(path: Path) -> np.ndarray:
    """Map an `.npy` of numbers into memory."""
    with wrap_errors(
        "the file is truncated, corrupt or not an .npy of plain numbers", ValueError, EOFError, TokenError
    ):
        array = np.lib.format.open_memmap(path, mode="r")
    if array.dtype.kind not in "fiu" or array.ndim == 0 or len(array) > MAX_FRAMES:
        raise MogicError(f"the file holds {array.dtype} {array.shape}, not up to {MAX_FRAMES:,} frames of numbers")
    return array


def extract_features(array: np.ndarray) -> np.ndarray:
    """The 67 columns that we use of stored features."""
    if array.ndim != 2 or array.shape[1] not in (FEATURE_COUNT, HUMANML3D_FEATURE_COUNT):
        raise MogicError(
            f"the array's shape is {array.shape}; joints are (frames, 22, 3), and features "
            f"(frames, {HUMANML3D_FEATURE_COUNT}) or (frames, {FEATURE_COUNT})"
        )
    features = np.array(array[:, :FEATURE_COUNT], np.float32)
    if not np.isfinite(features).all():
        raise MogicError("the features hold NaN or infinite values")
    return features
