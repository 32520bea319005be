"""`ArrayGroup`: the entries at one nesting level of an array file."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mogic.animation.normalization import UP_AXIS_ROTATIONS
from mogic.animation.rig import RigAnimation
from mogic.errors import MogicError, MogicWarning
from mogic.io.containers import to_float_array
from mogic.io.read_options import ReadOptions
from mogic.io.smpl import SmplParameters

AMASS_FPS_KEYS = ("mocap_framerate", "mocap_frame_rate")
_FPS_KEYS = ("fps", *AMASS_FPS_KEYS, "framerate", "frame_rate")


@dataclass(frozen=True)
class ArrayGroup:
    """Sibling entries of a file, with access to the metadata around them.

    Attributes:
        entries: the group's values by name. An array that was selected by its key has the name "".
        path: the group's key in the file, with "/" between nested names.
        file_entries: every value of the file, by full key.
        options: the caller's read options.
    """

    entries: Mapping[str, Any]
    path: str
    file_entries: Mapping[str, Any]
    options: ReadOptions

    def has_keys(self, *keys: str) -> bool:
        """Whether the group has every one of `keys`."""
        return all(key in self.entries for key in keys)

    def get_array(self, key: str) -> np.ndarray:
        """Return the entry `key` as float64."""
        return to_float_array(key, self.entries[key])

    def get_scalar(self, *keys: str) -> Any:
        """Return the first value under any of `keys`, in this group or the nearest enclosing one, or else None."""
        parts = self.path.split("/") if self.path else []
        full_keys = ("/".join([*parts[:depth], key]) for depth in range(len(parts), -1, -1) for key in keys)
        value = next((self.file_entries[key] for key in full_keys if key in self.file_entries), None)
        while isinstance(value, list | np.ndarray | np.generic):
            value = next(iter(value if isinstance(value, list) else np.ravel(value)[:1].tolist()), None)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def get_text(self) -> str | None:
        """Return the caption that the file states, if any."""
        text = self.get_scalar("text")
        return None if text is None else str(text)

    def get_up_axis(self) -> str | None:
        """Return the `up` option, or else the up axis that the file states, or else None."""
        if (value := self.options.up or self.get_scalar("up")) is None:
            return None
        if (up_axis := str(value).lower().removeprefix("+")) not in UP_AXIS_ROTATIONS:
            raise MogicError(f"the file's 'up' is {value!r:.40}; give one of {', '.join(UP_AXIS_ROTATIONS)} with --up")
        return up_axis

    def resolve_fps(self, default_fps: float | None = None, convention: str = "") -> float:
        """Return the `fps` option, or else the file's rate, or else `default_fps`, with a warning.

        Args:
            default_fps: the usual rate of the file's layout.
            convention: the data set or tool that `default_fps` comes from.

        Raises:
            MogicError: there is no rate, or it is invalid.
        """
        fps = self.get_scalar(*_FPS_KEYS)
        if fps is None and self.options.fps is None and default_fps is not None:
            fps = default_fps
            message = f"the file states no frame rate; assumed {fps:g} fps, as in {convention} (see --source-fps)"
            warnings.warn(message, MogicWarning, stacklevel=2)
        return self.options.resolve_fps(fps)

    def build_smpl_rig(self, parameters: SmplParameters) -> RigAnimation:
        """Animate `parameters` on the `body_model` option for the file's gender, or else on the standard skeleton."""
        body_model = self.options.body_model
        gender = str(self.get_scalar("gender") or "neutral").lower()
        return parameters.build_rig(None if body_model is None else Path(body_model), gender)
