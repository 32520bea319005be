"""Building, annotating and reading memory-mapped motion data sets."""

from mogic.data.annotate import annotate
from mogic.data.augmentation.synthesis import synthesize
from mogic.data.build import build
from mogic.data.dataset import Dataset
from mogic.data.index import Clip, Take
from mogic.data.labels import read_labels, review
from mogic.data.stats import stats
from mogic.data.tsne import plot
from mogic.data.writer import TakeInput, write_dataset

__all__ = [
    "Clip",
    "Dataset",
    "Take",
    "TakeInput",
    "annotate",
    "build",
    "plot",
    "read_labels",
    "review",
    "stats",
    "synthesize",
    "write_dataset",
]
