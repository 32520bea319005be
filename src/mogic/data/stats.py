"""Summary statistics of a data set."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, get_args

from mogic.data.dataset import Dataset, Subset
from mogic.data.index import SPLITS, Clip


def stats(dataset: Dataset) -> dict[str, Any]:
    """Return counts for all of `dataset`, and by split, subset and source. Overlapping clips count their time once."""
    subsets = {subset: dataset.clips(None, subset) for subset in get_args(Subset)}
    sources: dict[str, dict[str, list[Clip]]] = defaultdict(lambda: {subset: [] for subset in subsets})
    for subset, clips in subsets.items():
        for clip in clips:
            sources[dataset.index.takes[clip.take].source][subset].append(clip)
    return {
        **_count_clips(dataset, subsets["All"]),
        "fps": dataset.fps,
        "features": dataset.index.convention,
        "splits": {split: _count_clips(dataset, dataset.clips(split, "All")) for split in SPLITS},
        "subsets": {subset: _count_clips(dataset, clips) for subset, clips in subsets.items()},
        "sources": {
            source: {subset: _count_clips(dataset, clips) for subset, clips in source_subsets.items()}
            for source, source_subsets in sources.items()
        },
        "left_out": dataset.index.left_out,
    }


def _count_clips(dataset: Dataset, clips: Sequence[Clip]) -> dict[str, float]:
    frame_count = 0
    covered_end = 0
    for start, end in sorted((clip.start, clip.end) for clip in clips):
        frame_count += max(0, end - max(start, covered_end))
        covered_end = max(covered_end, end)
    return {
        "takes": len({clip.take for clip in clips}),
        "clips": len(clips),
        "captions": sum(len(clip.captions) for clip in clips),
        "model_labelled": sum(clip.model_labelled for clip in clips),
        "frames": len({(clip.take, index) for clip in clips for index in dataset.get_frame_indices(clip)}),
        "hours": round(frame_count / dataset.fps / 3600, 4),
    }
