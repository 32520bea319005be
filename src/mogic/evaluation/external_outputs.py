"""External methods: the prompt list to generate from, and the matching of their output files to clips."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mogic import io
from mogic.data import Clip, Dataset
from mogic.data.dataset import sanitize_take_name
from mogic.data.discovery import find_motion_files
from mogic.data.table import read_table, write_table
from mogic.errors import MogicError
from mogic.evaluation.base import EvaluationItem, Sample
from mogic.evaluation.protocol import EvaluatedMethod
from mogic.io.npy import extract_features, open_array
from mogic.representations.positions import FEATURE_COUNT, HUMANML3D_FEATURE_COUNT


def write_prompts(dataset: Dataset, clips: Sequence[Clip], path: Path) -> None:
    """Write a CSV to `path` with the file name, text and duration for each caption of `clips` in `dataset`."""
    rows = (
        (name, text, (clip.end - clip.start) / dataset.fps)
        for name, (clip, text) in _name_prompts(dataset, clips).items()
    )
    write_table(path, ["file", "caption", "seconds"], rows)


def _name_prompts(dataset: Dataset, clips: Sequence[Clip]) -> dict[str, tuple[Clip, str]]:
    items = {}
    caption_counts = Counter[str]()
    for clip in clips:
        for caption in clip.captions:
            caption_counts[name := dataset.get_clip_name(clip)] += 1
            items[f"{name}-{caption_counts[name]}"] = clip, caption
    return items


def _normalize_name(name: str) -> str:
    return sanitize_take_name(name).lower()


def read_motions(
    directory: Path, dataset: Dataset, clips: Sequence[Clip]
) -> tuple[EvaluatedMethod, list[Clip], list[str]]:
    """Return the motion files in `directory` as a method, the `clips` of `dataset` that they cover, and notes.

    A file is matched by the name that `write_prompts` gives it, by a clip's name, or by its caption, which is the text
    inside the file or its row in the directory's `captions.csv`.

    Raises:
        MogicError: `directory` does not exist, or no file in it matches a clip.
    """
    if not directory.is_dir():
        raise MogicError(f"{directory} is not a directory")
    items = {name.lower(): [item] for name, item in _name_prompts(dataset, clips).items()}
    by_clip = defaultdict(list)
    by_caption = defaultdict(list)
    for ((clip, caption),) in items.values():
        by_clip[dataset.get_clip_name(clip).lower()].append((clip, caption))
        by_caption[caption.lower()].append((clip, caption))
    table = directory / "captions.csv"
    table_captions = {_normalize_name(row.file): row.caption for row in read_table(table)} if table.is_file() else {}
    samples_by_prompt: dict[tuple[Clip, str], list[Sample]] = defaultdict(list)
    match_counts = Counter[Clip]()
    skip_reasons = []
    for name in find_motion_files(directory):
        try:
            sample = _read_sample(directory / name)
        except MogicError as error:
            skip_reasons.append(str(error))
            continue
        text = " ".join((table_captions.get(_normalize_name(name)) or sample.motion.text or "").lower().split())
        by_name = (
            items.get(_normalize_name(Path(name).name))
            or by_clip.get(_normalize_name(name))
            or by_clip.get(_normalize_name(Path(name).name))
        )
        if by_name:
            matches = [item for item in by_name if item[1].lower() == text] or by_name
        else:  # Distribute the files evenly among clips with the same caption.
            matches = sorted(by_caption.get(text, []), key=lambda item: match_counts[item[0]])[:1]
        if not matches:
            skip_reasons.append(f"{name} matches no clip by name or by caption")
        for item in matches:
            samples_by_prompt[item].append(sample)
            match_counts[item[0]] += 1
    if not samples_by_prompt:
        raise MogicError(
            f"no file in {directory} can be scored ({skip_reasons[0]}); --list-prompts gives the names to use"
        )

    covered_clips: list[Clip] = []
    samples_by_item: dict[tuple[Clip, str], list[Sample]] = {}
    for clip in filter(match_counts.get, clips):
        covered_captions = {caption for caption in clip.captions if (clip, caption) in samples_by_prompt}
        covered_clips.append(clip.filter_captions(covered_captions.__contains__))
        samples_by_item |= {
            (covered_clips[-1], caption): samples_by_prompt[clip, caption] for caption in covered_clips[-1].captions
        }

    def select_samples(items: Sequence[EvaluationItem], seed: int) -> list[Sample]:
        candidates = [samples_by_item[item.clip, item.caption] for item in items]
        rng = np.random.default_rng(seed)
        return [samples[rng.integers(len(samples))] for samples in candidates]

    notes = (
        [f"The directory covers {len(covered_clips)} of {len(clips)} clips."] if len(covered_clips) < len(clips) else []
    )
    notes += [f"{len(skip_reasons)} files are skipped: {'; '.join(skip_reasons[:5])}."] if skip_reasons else []
    return EvaluatedMethod(select_samples), covered_clips, notes


def _read_sample(path: Path) -> Sample:
    motion = io.load(path)
    if len(motion) < 2:
        raise MogicError(f"{path} has 1 frame, and scoring needs at least 2")
    if (
        path.suffix.lower() == ".npy"
        and (array := open_array(path)).ndim == 2
        and array.shape[1] in (FEATURE_COUNT, HUMANML3D_FEATURE_COUNT)
    ):
        return Sample(motion, extract_features(array), "humanml3d")
    return Sample(motion)


def read_captions(table: Path, dataset: Dataset, clips: Sequence[Clip]) -> list[tuple[str, Clip]]:
    """Return each caption in `table` with the one of `clips` in `dataset` that its `file` column names.

    Raises:
        MogicError: a row names no clip.
    """
    by_name = {dataset.get_clip_name(clip).lower(): clip for clip in reversed(clips)}
    by_name |= {name.lower(): clip for name, (clip, _) in _name_prompts(dataset, clips).items()}
    pairs = []
    for row in read_table(table):
        if (clip := by_name.get(_normalize_name(row.file))) is None:
            raise MogicError(f"{row.where}: the split has no clip {row.file!r}; --list-prompts gives the names")
        pairs.append((row.caption or "", clip))
    return pairs
