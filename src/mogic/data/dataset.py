"""A built data set: memory-mapped features and rotations, and an index of the takes and clips in them."""

import hashlib
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

import numpy as np
from pydantic import ValidationError

from mogic.animation import Motion
from mogic.animation.quaternions import quaternions_to_matrices
from mogic.data.encoding import FEATURE_DTYPE, ROTATION_DTYPE, ROTATION_SHAPE, EncodedRows, decode_motion
from mogic.data.index import FORMAT_VERSION, FRAMES_DIRECTORY, INDEX_FILE, Clip, Index, Split, Take, VersionHeader
from mogic.data.labels import LABELS_FILE, Label, read_labels
from mogic.data.spans import locate_span
from mogic.errors import MogicError, wrap_errors
from mogic.files import StrPath
from mogic.io import READERS
from mogic.io.images import pad_to_square, read_image
from mogic.representations.positions import FEATURE_COUNT, features_to_motion

Subset = Literal["All", "ML", "MLV"]
"""Every clip; those with captions; those with captions and frames."""


class Dataset:
    """A data set directory, opened without loading its motion.

    Accepted and corrected labels count as captions in every split, and pending ones only in train.

    Attributes:
        features: the position features (N, 67) of all takes, which `Take` and `Clip` index.
        index: the takes and clips.
    """

    def __init__(self, directory: StrPath) -> None:
        self.directory = Path(directory)
        if not (self.directory / INDEX_FILE).is_file():
            raise MogicError(f"{directory} is not a data set (no {INDEX_FILE}); make one with `mogic data build`")
        with wrap_errors(f"cannot open the data set {directory}", OSError, ValidationError):
            content = (self.directory / INDEX_FILE).read_bytes()
            if not 1 <= (version := VersionHeader.model_validate_json(content).format_version) <= FORMAT_VERSION:
                raise MogicError(
                    f"the format version is {version}, and the newest known is {FORMAT_VERSION}; upgrade mogic"
                )
            self.index = Index.model_validate_json(content)
            self.features = self._map_array(self.index.features_file, FEATURE_DTYPE, (FEATURE_COUNT,))
            rotations_file = self.index.rotations_file
            self._rotations = (
                self._map_array(rotations_file, ROTATION_DTYPE, ROTATION_SHAPE) if rotations_file else None
            )
        self.fps = self.index.fps
        self._apply_labels()

    def takes(self, split: Split) -> list[Take]:
        """Return the takes of `split`."""
        return [take for take in self.index.takes if take.belongs_to(split)]

    def clips(self, split: Split | None = None, subset: Subset = "ML") -> list[Clip]:
        """Return the clips of `split`, or of all splits if it is None, that are in `subset`."""
        return [
            clip
            for clip in self.index.clips
            if (split is None or self.index.takes[clip.take].belongs_to(split))
            and (subset == "All" or (clip.captions and (subset == "ML" or self.get_frame_indices(clip))))
        ]

    def motion(self, span: Take | Clip) -> Motion:
        """Return a take or clip on `STANDARD_SKELETON`, moved to start at the origin facing +Z.

        Format 1 stores no rotations, so its motions have bare positions and solve rotations on first use.
        """
        text = span.captions[0] if isinstance(span, Clip) and span.captions else None
        features = self.features[span.start : span.end]
        if self._rotations is None:
            return features_to_motion(features, self.fps, text)
        return decode_motion(EncodedRows(features, self._rotations[span.start : span.end]), self.fps, text)

    def load_rotations(self, span: Take | Clip) -> np.ndarray:
        """Return the local rotation matrices (T, 22, 3, 3) of `self.motion(span)`."""
        return quaternions_to_matrices(self.motion(span).local_rotations)

    def times(self, clip: Clip) -> tuple[float, float]:
        """Return the start and end of `clip`, in seconds of its source file."""
        take = self.index.takes[clip.take]
        return (clip.start - take.start + take.offset) / self.fps, (clip.end - take.start + take.offset) / self.fps

    def get_frame_indices(self, clip: Clip) -> range:
        """Return the indices of the take's images, one per second, in `clip`; if there is none, the preceding one."""
        take = self.index.takes[clip.take]
        first, end = (math.ceil((row - take.start) / self.fps) for row in (clip.start, clip.end))
        return range(min(first, end - 1), min(end, take.frame_count))

    def frames(self, clip: Clip) -> list[bytes]:
        """Return the images of `clip`, encoded as JPEG."""
        take = self.index.takes[clip.take]
        if not (indices := self.get_frame_indices(clip)):
            return []
        path = self.directory / FRAMES_DIRECTORY / take.frames_file
        with wrap_errors(f"cannot read {path}", OSError, BadZipFile, KeyError), ZipFile(path) as archive:
            return [archive.read(f"{take.person}-{take.offset}-{index}.jpg") for index in indices]

    def load_images(self, clip: Clip, size: int) -> Iterator[np.ndarray]:
        """Yield the images of `clip` as uint8 (size, size, 3), for an image encoder."""
        return (pad_to_square(read_image(io.BytesIO(jpeg)), size) for jpeg in self.frames(clip))

    def has_video(self, clip: Clip) -> bool:
        """Return whether `clip` has images that are not renderings."""
        return not self.index.takes[clip.take].rendered and bool(self.get_frame_indices(clip))

    def get_clip_name(self, clip: Clip) -> str:
        """Return a file stem for `clip`: the take's name, with the frame range unless the clip is the whole take."""
        take = self.index.takes[clip.take]
        first, end = (row - take.start + take.offset for row in (clip.start, clip.end))
        is_whole_take = first == 0 and clip.end == take.end
        return sanitize_take_name(take.name) + ("" if is_whole_take else f"_{first}_{end}")

    def find_clip(self, label: Label) -> Clip | None:
        """Return the span that `label` describes, or None if the data set no longer has that motion."""
        takes = self._takes_by_name.get(label.file, {})
        if label.content_id and all(take.content_id != label.content_id for take in takes.values()):
            takes = self._takes_by_name.get(self._name_by_content_id.get(label.content_id, ""), {})
        return locate_span(takes, label.start, label.end, self.fps)

    @cached_property
    def _takes_by_name(self) -> dict[str, dict[int, Take]]:
        takes: dict[str, dict[int, Take]] = defaultdict(dict)
        for take_index, take in enumerate(self.index.takes):
            takes[take.name][take_index] = take
        return takes

    @cached_property
    def _name_by_content_id(self) -> dict[str, str]:
        return {take.content_id: take.name for take in reversed(self.index.takes)}

    def _map_array(self, name: str, dtype: np.dtype, row_shape: tuple[int, ...]) -> np.ndarray:
        path = self.directory / name
        shape = (self.index.takes[-1].end, *row_shape)
        if not path.is_file() or path.stat().st_size != math.prod(shape) * dtype.itemsize:
            raise MogicError(f"{name} is missing, truncated or corrupt; build the data set again")
        return np.memmap(path, dtype, "r", shape=shape)

    def _apply_labels(self) -> None:
        """Add the labels to the clips as model-labelled captions, and to the digest."""
        labels = [label for label in read_labels(self.directory) if label.status != "rejected"]
        if not labels:
            return
        index = self.index
        clip_indices = {(clip.start, clip.end): clip_index for clip_index, clip in enumerate(index.clips)}
        applied = []
        withheld_count = 0
        for label in labels:
            if not (span := self.find_clip(label)):
                index.left_out.append(
                    f"{LABELS_FILE}: {label.file}, {label.start:g} s to {label.end:g} s: the labelled motion is not in "
                    "the data set; clear the row's content_id to match the take by name"
                )
            elif label.status == "pending" and index.takes[span.take].split != "train":
                withheld_count += 1
            else:
                if (clip_index := clip_indices.setdefault((span.start, span.end), len(index.clips))) == len(
                    index.clips
                ):
                    index.clips.append(span)
                clip = index.clips[clip_index]
                index.clips[clip_index] = replace(
                    clip, captions=(*clip.captions, label.caption), model_labelled=clip.model_labelled + 1
                )
                applied.append(label)
        if withheld_count:
            index.left_out.append(f"{LABELS_FILE}: {withheld_count:,} val and test labels are unused until accepted")
        # Runs store a format 1 digest, which covers all labels that are not rejected.
        digested = labels if index.format_version == 1 else applied
        if content := [(label.file, label.start, label.end, label.caption) for label in digested]:
            index.digest = hashlib.sha256(repr((index.digest, content)).encode()).hexdigest()


def sanitize_take_name(name: str) -> str:
    """Return the take's `name` as a file stem: "a/b.npz#2" gives "a_b_p2", and "b.glb@Run" gives "b_Run"."""
    suffixes = "|".join(map(re.escape, READERS))
    name = re.sub(r"#(\d+)$", r"/p\1", name)
    name = re.sub(
        rf"(?:{suffixes})(?:(?=(?:/p\d+)?$)|(@))", lambda match: "/" if match[1] else "", name, flags=re.IGNORECASE
    )
    return re.sub(r'[/\\|:*?"<>]', "_", name)
