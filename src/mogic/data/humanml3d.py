"""The directory layout of HumanML3D and KIT-ML."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from mogic.data.discovery import find_motion_files
from mogic.data.index import SPLITS, Clip, Split, Take
from mogic.data.splits import get_amass_take_id
from mogic.data.table import Row, read_text
from mogic.errors import MogicError, wrap_errors
from mogic.io.arrays import KIT_FEATURE_COUNT
from mogic.io.npy import open_array
from mogic.representations.positions import HUMANML3D_FPS

INDEX_TABLE = "index.csv"
TEXTS_TEMPLATE = "texts/{stem}.txt"
_FEATURES_DIRECTORY = "new_joint_vecs"


@dataclass(frozen=True)
class Listing:
    """The split of each clip's file, by relative path, and whether mirrored clips are among them."""

    splits: dict[str, Split]
    has_mirrors: bool


def has_layout(directory: Path) -> bool:
    """Return whether `directory` has the layout of HumanML3D or KIT-ML."""
    return (directory / _FEATURES_DIRECTORY).is_dir()


def is_kit(directory: Path) -> bool:
    """Return whether the first readable clip in `directory` has KIT-ML's feature count."""
    for name in find_motion_files(directory / _FEATURES_DIRECTORY, ["*.npy"]):
        try:
            return open_array(directory / _FEATURES_DIRECTORY / name).shape[1:] == (KIT_FEATURE_COUNT,)
        except MogicError:
            continue
    return False


def read_listing(directory: Path, keep_mirrors: bool, skipped_items: list[str]) -> Listing:
    """Read `train.txt`, `val.txt` and `test.txt`. If there are none, every clip is in train.

    Args:
        directory: the data set's root.
        keep_mirrors: if False, omit each clip "M<id>" whose original is listed.
        skipped_items: receives a summary of the clips that no list names.
    """
    split_by_id: dict[str, Split] = {}
    for split in SPLITS:
        if (path := directory / f"{split}.txt").is_file():
            for clip_id in read_text(path).split():
                if split_by_id.setdefault(clip_id, split) != split:
                    raise MogicError(f"{clip_id} is listed in both {split_by_id[clip_id]}.txt and {split}.txt")
    stored_ids = [Path(name).stem for name in find_motion_files(directory / _FEATURES_DIRECTORY, ["*.npy"])]
    split_by_id = split_by_id or dict.fromkeys(stored_ids, "train")
    if unlisted_ids := [clip_id for clip_id in stored_ids if clip_id not in split_by_id]:
        skipped_items.append(f"{directory}: no split list names {len(unlisted_ids):,} clips, first {unlisted_ids[0]}")
    mirror_ids = {f"M{clip_id}" for clip_id in split_by_id} & split_by_id.keys()
    splits = {
        f"{_FEATURES_DIRECTORY}/{clip_id}.npy": split
        for clip_id, split in split_by_id.items()
        if keep_mirrors or clip_id not in mirror_ids
    }
    return Listing(splits, has_mirrors=keep_mirrors and bool(mirror_ids))


def read_source_takes(directory: Path) -> dict[str, str]:
    """Return each clip's AMASS take by relative path, from HumanML3D's `index.csv` in `directory` or its parent."""
    candidates = (directory / INDEX_TABLE, directory.resolve().parent / INDEX_TABLE)
    if not (path := next(filter(Path.is_file, candidates), None)):
        return {}
    text = read_text(path)
    with wrap_errors(
        f"{path} does not start with HumanML3D's comma-separated header, with source_path and new_name",
        KeyError,
        TypeError,
        csv.Error,
    ):
        return {
            f"{_FEATURES_DIRECTORY}/{row['new_name']}": get_amass_take_id(PurePosixPath(row["source_path"]))
            or row["source_path"]
            for row in csv.DictReader(io.StringIO(text))
            if row["new_name"] and row["source_path"]
        }


def make_protocol_clips(take_index: int, take: Take, rows: Sequence[Row], skipped_items: list[str]) -> list[Clip]:
    """Return clips as HumanML3D's protocol counts them: one for all whole-take captions, and one per timed caption.

    Args:
        take_index: the index of `take` in the data set.
        take: one stored clip.
        rows: its captions.
        skipped_items: receives the rows whose span is too short.
    """
    whole_rows = [row for row in rows if row.end is None]
    clips = [_make_clip(take_index, take.start, take.end, whole_rows)] if whole_rows or not rows else []
    for row in rows:
        if row.end is not None:
            start = take.start + int(row.start * HUMANML3D_FPS)
            end = min(take.start + int(row.end * HUMANML3D_FPS), take.end)
            if end - start >= 2:
                clips.append(_make_clip(take_index, start, end, [row]))
            else:
                skipped_items.append(
                    f"{row.where}: {row.start:g} s to {row.end:g} s holds under 2 of the clip's frames"
                )
    return clips


def _make_clip(take_index: int, start: int, end: int, rows: Sequence[Row]) -> Clip:
    rows = sorted(rows, key=lambda row: row.model_labelled)
    captions = tuple(row.caption or "" for row in rows)
    tagged = tuple(row.others.get("tagged", "") for row in rows)
    return Clip(take_index, start, end, captions, tagged, sum(row.model_labelled for row in rows))
