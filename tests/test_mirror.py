"""Caption mirroring."""

import csv

import pytest

from mogic.animation.mirror import try_mirror_caption


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Left hand up, then turns right", "Right hand up, then turns left"),
        ("veers to the right after a step", "veers to the left after a step"),
        ("steps left a little, counter-clockwise", "steps right a little, clockwise"),
        ("stands upright, frightened, at a right angle", "stands upright, frightened, at a right angle"),
        ("cartwheel", "cartwheel"),
    ],
)
def test_english_caption_is_mirrored(caption, expected):
    assert try_mirror_caption(caption) == expected


@pytest.mark.parametrize(
    "caption",
    [
        *("linke Hand", "lève la main gauche", "mano derecha", "举起左手", "tangan kiri", "codi ei law chwith"),
        *("left the room", "the man left", "gets right back up", "stops right away", "tries to right himself"),
        *("raises the rigth arm", "punch R", "SpinLeft", "walks a CW circle", "points to 3 o'clock"),
    ],
)
def test_unmirrorable_caption_returns_none(caption):
    assert try_mirror_caption(caption) is None


@pytest.mark.parametrize("table", ["captions.csv", "model_captions.csv"])
def test_real_captions_are_mirrorable(shared, table):
    with (shared / "mocap" / table).open(encoding="utf-8") as file:
        captions = [row["caption"] for row in csv.DictReader(file) if row["split"] == "train"]
    assert sum(try_mirror_caption(caption) is None for caption in captions) < 0.02 * len(captions)
