"""Assigning splits, and keeping held-out motion out of earlier splits."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
from scipy.spatial import KDTree

from mogic.animation.humanoid import JOINT_NAMES
from mogic.data.index import SPLITS, Split, Take
from mogic.data.table import Row
from mogic.errors import MogicError
from mogic.representations.positions import JOINT_POSITIONS
from mogic.representations.root import ROOT_VELOCITY

_MIN_TAKES_FOR_HASH_SPLITS = 10
_VAL_RATIO = 0.05
_TEST_RATIO = 0.15
_EXCERPT_WINDOW_SECONDS = 1
_EXCERPT_TOLERANCE_METRES = 0.04
"""The root mean square joint distance below which two windows count as the same motion."""
_EXCERPT_JOINTS = ("head", "left_wrist", "right_wrist", "left_ankle", "right_ankle")


def uses_hash_splits(rows: Sequence[Row], take_count: int) -> bool:
    """Return whether takes without a stated split get one by hash, rather than going to train.

    The tables' `rows` define the splits of all `take_count` takes only if they state one for at least half, or hold
    out at least 5% and two. So adding a row with a split does not move the other takes.
    """
    total_count = max(take_count, len({row.file for row in rows}))
    stated_count = len({row.file for row in rows if row.split})
    held_out_count = len({row.file for row in rows if row.split in ("val", "test")})
    tables_define_splits = stated_count >= total_count / 2 or held_out_count >= max(2, _VAL_RATIO * total_count)
    return take_count >= _MIN_TAKES_FOR_HASH_SPLITS and not tables_define_splits


def compute_hash_split(name: str) -> Split:
    """Return a split that depends only on the take's `name`."""
    fraction = int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) / 2**32
    return "val" if fraction < _VAL_RATIO else "test" if fraction < _VAL_RATIO + _TEST_RATIO else "train"


def get_stated_split(name: str, rows: Sequence[Row]) -> Split | None:
    """Return the split that `rows` state for the take `name`. Raise a `MogicError` if they state several."""
    row_by_split = {row.split: row for row in rows if row.split}
    if len(row_by_split) > 1:
        locations = " and ".join(f"{split} ({row.where})" for split, row in row_by_split.items())
        raise MogicError(f"{name} is in {locations}; keep a take in one split, or scores will leak")
    return next(iter(row_by_split), None)


def get_amass_take_id(path: PurePath) -> str | None:
    """Return "collection/subject/take" if `path` is named like an AMASS file, whatever its root and suffix."""
    if not (match := re.fullmatch(r"(.+)_(?:poses|stageii)", path.stem)):
        return None
    return "/".join([*path.parts[-3:-1], match[1]]).lower().replace(" ", "_")


def exclude_shared_takes(
    takes: Sequence[Take], keys: Sequence[Collection[Hashable]], relation: str, skipped_items: list[str]
) -> list[Take]:
    """Return `takes` with `held_out_as` set on each that shares a key with a take in a later split.

    Args:
        takes: all takes.
        keys: for each take, the identifiers of its motion.
        relation: describes the shared key in messages, such as "is a copy of".
        skipped_items: receives a message for each excluded take.
    """
    takes_by_key: dict[Hashable, list[Take]] = defaultdict(list)
    for take, take_keys in zip(takes, keys, strict=True):
        for key in take_keys:
            takes_by_key[key].append(take)
    latest_by_key = {key: max(group, key=_get_split_order) for key, group in takes_by_key.items()}
    result = list(takes)
    for index, (take, take_keys) in enumerate(zip(takes, keys, strict=True)):
        latest = max((latest_by_key[key] for key in take_keys), key=_get_split_order, default=take)
        if latest.split != take.split and not take.held_out_as:
            skipped_items.append(
                f"{take.name} is kept out of {take.split}: it {relation} {latest.name} in {latest.split}"
            )
            result[index] = replace(take, held_out_as=latest.name)
    return result


def match_excerpts(
    takes: Sequence[Take], features: np.ndarray, fps: float, parent_sources: Mapping[str, Sequence[str]]
) -> list[list[int]]:
    """Match excerpts to the held-out takes that they were cut from, by the poses and travel of their central second.

    Args:
        takes: all takes.
        features: (N, 67), which `takes` index.
        fps: the data set's frame rate.
        parent_sources: for each source of excerpts, the names of the sources that they were cut from.

    Returns:
        For each take, keys for `exclude_shared_takes`: an excerpt and its match share one.
    """
    keys: list[list[int]] = [[] for _ in takes]
    joint_columns = [JOINT_POSITIONS.start + 3 * (JOINT_NAMES.index(name) - 1) for name in _EXCERPT_JOINTS]
    columns = np.add.outer(joint_columns, range(3)).ravel()

    def describe_windows(take: Take, centers: np.ndarray) -> np.ndarray:
        offsets = np.array([-1, 0, 1]) * round(_EXCERPT_WINDOW_SECONDS * fps / 2)
        frames = np.add.outer(centers, offsets).clip(0, take.end - take.start - 1)
        rows = np.asarray(features[take.start : take.end])
        travel = np.cumsum(rows[:, ROOT_VELOCITY], axis=0, dtype=np.float64)[frames]
        return np.hstack([rows[:, columns][frames].reshape(len(centers), -1), travel[:, -1] - travel[:, 0]])

    radius = _EXCERPT_TOLERANCE_METRES * np.sqrt(3 * len(_EXCERPT_JOINTS))
    for source, parents in parent_sources.items():
        excerpts = [(index, take) for index, take in enumerate(takes) if take.source == source]
        if not excerpts:
            continue
        tree = KDTree([describe_windows(take, np.array([(take.end - take.start) // 2]))[0] for _, take in excerpts])
        for parent_index, parent in enumerate(takes):
            if parent.source in parents and parent.split != "train":
                neighbors = tree.query_ball_point(
                    describe_windows(parent, np.arange(parent.end - parent.start)), radius
                )
                keys[parent_index].append(parent_index)
                for position in set().union(*neighbors):
                    keys[excerpts[position][0]].append(parent_index)
    return keys


def _get_split_order(take: Take) -> int:
    return SPLITS.index(take.split)
