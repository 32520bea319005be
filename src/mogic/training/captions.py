"""The captioned clips that a run trains and validates on."""

from dataclasses import dataclass
from functools import cache, partial

from mogic.animation.mirror import try_mirror_caption
from mogic.data import Clip, Dataset
from mogic.errors import MogicError
from mogic.models.text_encoder import TextEncoder
from mogic.training.reporter import Reporter
from mogic.training.sources import TrainingData


@dataclass(frozen=True)
class CaptionedClips:
    training: list[list[Clip]]
    """The training clips of each data set, the primary one first."""
    validation: list[Clip]
    tokenized: dict[str, list[int]]
    """Token ids of every caption and its mirrored form."""
    sides: int
    """2 if training adds mirror images to the primary data set, else 1."""


def gather_captions(data: TrainingData, encoder: TextEncoder, reporter: Reporter) -> CaptionedClips:
    """Tokenize the captions. One that the encoder refuses is skipped and reported, never truncated."""
    tokenized: dict[str, list[int]] = {}
    skipped: list[str] = []

    @cache
    def list_forms(dataset: Dataset, caption: str) -> set[str]:
        return {caption} if dataset.index.has_mirrors else {caption, try_mirror_caption(caption) or caption}

    def try_tokenize(dataset: Dataset, clip: Clip, caption: str) -> bool:
        forms = list_forms(dataset, caption)
        try:
            tokenized.update({form: encoder.tokenize(form) for form in forms if form not in tokenized})
        except MogicError as error:
            skipped.append(f"{dataset.index.takes[clip.take].name}: {error}")
            return False
        return True

    def select_usable(dataset: Dataset, clips: list[Clip]) -> list[Clip]:
        forms = {form for clip in clips for caption in clip.captions for form in list_forms(dataset, caption)}
        tokenized.update(encoder.tokenize_valid(sorted(forms)))
        filtered = (clip.filter_captions(partial(try_tokenize, dataset, clip)) for clip in clips)
        return [clip for clip in filtered if clip.captions]

    primary = data.primary
    training = [select_usable(dataset, dataset.clips("train")) for dataset in data.datasets]
    validation = select_usable(primary, primary.clips("val"))
    if skipped:
        reporter.print_message(
            f"Skipped {len(skipped)} captions that are too long or have no known word, first in {skipped[0]}"
        )
    if not any(training):
        copies = sum(bool(take.held_out_as) for take in primary.index.takes)
        advice = f"{copies} takes are kept out as copies of held-out ones" if copies else "build it with --captions"
        raise MogicError(f"{primary.directory} has no usable captions in its train split; {advice}")
    return CaptionedClips(training, validation, tokenized, 1 if primary.index.has_mirrors else 2)
