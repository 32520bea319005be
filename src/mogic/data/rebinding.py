"""Tying labels that name their take only by file to its content, before a build replaces the index."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mogic.data.dataset import Dataset
from mogic.data.encoding import FEATURE_DTYPE
from mogic.data.index import Index, Take
from mogic.data.labels import LABELS_FILE, Label, edit_labels
from mogic.errors import MogicError
from mogic.representations.positions import FEATURE_COUNT

_UNKNOWN_CONTENT_ID = "unknown"
_MEAN_FEATURE_TOLERANCE = 0.01
"""Covers the differences between releases in how one file is standardized."""


def bind_labels(directory: Path, new_index: Index, has_same_origin: bool) -> None:
    """Fill in the empty `content_id` cells of the labels in `directory`, from the data set that is still there.

    Format 1 takes have no content id. Their labels get that of the take in `new_index` with the same name, apart from
    a source prefix, if the build `has_same_origin` or the motion is the same.
    """
    if not (directory / LABELS_FILE).exists():
        return
    with edit_labels(directory) as labels:
        if all(label.content_id for label in labels):
            return
        try:
            old_dataset = Dataset(directory)
        except MogicError:
            old_dataset = None
        new_features = np.memmap(directory / new_index.features_file, FEATURE_DTYPE, "r").reshape(-1, FEATURE_COUNT)
        new_takes: dict[str, list[Take]] = {}
        for take in new_index.takes:
            for name in {take.name, take.name.removeprefix(f"{take.source}/"), f"{take.source}/{take.name}"}:
                new_takes.setdefault(name, []).append(take)

        def find_content_id(label: Label) -> str:
            if not old_dataset or not (clip := old_dataset.find_clip(label)):
                return "" if has_same_origin else _UNKNOWN_CONTENT_ID
            old_take = old_dataset.index.takes[clip.take]
            if old_take.content_id:
                return old_take.content_id
            old_rows = old_dataset.features[old_take.start : old_take.end]
            for take in new_takes.get(old_take.name, []):
                rows = new_features[take.start : take.end]
                is_same_motion = (
                    rows.shape == old_rows.shape and np.abs(rows - old_rows).mean() < _MEAN_FEATURE_TOLERANCE
                )
                if is_same_motion or (has_same_origin and take.source == old_take.source):
                    return take.content_id
            return _UNKNOWN_CONTENT_ID

        labels[:] = [
            label if label.content_id else replace(label, content_id=find_content_id(label)) for label in labels
        ]
