"""The schema of a data set's `dataset.json`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, get_args

from pydantic import BaseModel, Field

from mogic.errors import MogicError
from mogic.representations.positions import Convention

FORMAT_VERSION = 2
"""Version 2 adds joint rotations, content ids and computed captions."""
INDEX_FILE = "dataset.json"
FRAMES_DIRECTORY = "frames"
CACHE_DIRECTORY = "cache"
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)


def validate_split(name: str) -> Split:
    """Return `name` if it is a split, or raise a `MogicError`."""
    if name not in SPLITS:
        raise MogicError(f"there is no split {name!r}; use {', '.join(SPLITS)}")
    return name


@dataclass(frozen=True)
class Take:
    """One person's unbroken motion from one file: rows `start` up to `end` of the features.

    A glitch cuts a file into several takes with one name, and a second person's name ends in "#2". All that comes from
    one file is in one split.
    """

    name: str
    source: str
    split: Split
    start: int
    end: int
    offset: int = 0
    """The frame of the file, at the data set's rate, at which it starts."""
    person: int = 1
    frames_file: str = ""
    frame_count: int = 0
    rendered: bool = False
    held_out_as: str = ""
    """A take in a later split with the same motion or source take. If set, this take belongs to no split."""
    content_id: str = ""
    """A hash of the source file and track, which labels refer to. Empty in format 1."""
    has_rotations: bool = False
    """Whether the rotations come from the source, rather than being solved from joint positions."""

    def belongs_to(self, split: Split) -> bool:
        return self.split == split and not self.held_out_as


@dataclass(frozen=True)
class Clip:
    """A span of the take with index `take`: rows `start` up to `end` of the features."""

    take: int
    start: int
    end: int
    captions: tuple[str, ...] = ()
    tagged: tuple[str, ...] = ()
    """Each caption as HumanML3D's `word/POS` tokens, if the source has them. Its public evaluator reads these."""
    model_labelled: int = 0
    """How many of the captions, the last ones, a model wrote."""
    computed: bool = False
    """Whether a program derived the captions from the motion."""

    def filter_captions(self, predicate: Callable[[str], bool]) -> Clip:
        """Return the clip with only the captions that satisfy `predicate`."""
        indices = [index for index, caption in enumerate(self.captions) if predicate(caption)]
        return replace(
            self,
            captions=tuple(self.captions[index] for index in indices),
            tagged=tuple(self.tagged[index] for index in indices if index < len(self.tagged)),
            model_labelled=sum(index >= len(self.captions) - self.model_labelled for index in indices),
        )


class VersionHeader(BaseModel):
    format_version: int


class Index(VersionHeader):
    fps: float
    convention: Convention
    has_mirrors: bool
    """Whether the takes include their own mirror images, so that training must not add them."""
    digest: str
    """Identifies the motion and captions, so that a training run notices when its data has changed."""
    features_file: str = Field(pattern=r"^features-\w+\.f32$")
    rotations_file: str | None = Field(default=None, pattern=r"^rotations-\w+\.i16$")
    """Row-aligned with the features; see `mogic.data.encoding`. None in format 1."""
    takes: list[Take] = Field(min_length=1)
    clips: list[Clip]
    left_out: list[str]
    """Each item that the build skipped or value that it assumed, with the reason."""
