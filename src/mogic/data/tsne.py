"""A t-SNE plot of a data set's clips: the paper's Figure A1."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from mogic.data.dataset import Dataset
from mogic.errors import MogicError, wrap_errors
from mogic.files import StrPath, check_writable, write_atomically

_MAX_CLIPS_PER_SOURCE = 2000
_MIN_CLIPS = 4


def plot(dataset: Dataset, path: StrPath, *, overwrite: bool = False) -> None:
    """Plot the time-averaged features of up to 2,000 clips per source, embedded by t-SNE.

    Args:
        dataset: the data set.
        path: a `.png`, `.svg` or `.pdf` file.
        overwrite: if True, replace an existing file.
    """
    if (path := Path(path)).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise MogicError(f"the plot must be a .png, .svg or .pdf file, not {path}")
    check_writable(path, overwrite)
    with wrap_errors('the plot needs the "plot" extra (pip install matplotlib scikit-learn)', ImportError):
        from matplotlib import colormaps
        from matplotlib.figure import Figure
        from sklearn.manifold import TSNE
    rng = np.random.default_rng(0)
    clips = dataset.index.clips
    means: dict[str, list[np.ndarray]] = defaultdict(list)
    for clip in (clips[index] for index in rng.permutation(len(clips))):
        if len(source_means := means[dataset.index.takes[clip.take].source]) < _MAX_CLIPS_PER_SOURCE:
            source_means.append(dataset.features[clip.start : clip.end].mean(0))
    sources = sorted(means)
    points = np.array([mean for source in sources for mean in means[source]])
    if len(points) < _MIN_CLIPS:
        raise MogicError(f"the plot needs at least {_MIN_CLIPS} clips, and the data set has {len(points)}")
    points = (points - points.mean(0)) / points.std(0).clip(min=1e-4) + rng.normal(0, 1e-4, points.shape)
    embedding = TSNE(perplexity=min(30, (len(points) - 1) / 3), random_state=0).fit_transform(points)
    figure = Figure((9, 7), dpi=130, layout="constrained")
    axes = figure.subplots()
    colors = [colormaps[name](index) for name in ("tab10", "Dark2", "Set2") for index in range(8)]
    groups = np.split(embedding, np.cumsum([len(means[source]) for source in sources])[:-1])
    for index, (source, group) in enumerate(zip(sources, groups, strict=True)):
        label = f"{source} ({len(group)})".lstrip("_").replace("$", r"\$")
        marker_size = 8 if len(points) > 300 else 30
        axes.scatter(group[:, 0], group[:, 1], s=marker_size, lw=0, color=colors[index % len(colors)], label=label)
    axes.set(xticks=[], yticks=[], title="Clips by their mean pose and speed (t-SNE)")
    figure.legend(loc="outside right upper", markerscale=2, frameon=False)
    with wrap_errors(f"cannot write {path}", OSError), write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
