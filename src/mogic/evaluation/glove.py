"""Encoding of HumanML3D's `word/POS` tokens as GloVe vectors and word classes, the input of MARDM's text encoder."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from mogic.errors import MogicError, wrap_errors
from mogic.evaluation.mardm_networks import WORD_WIDTH
from mogic.io.npy import open_array
from mogic.io.unpickling import unpickle_restricted

_MAX_WORDS = 20
_OTHER_CLASS = 14
_TAGS = {tag: index for index, tag in enumerate(("VERB", "NOUN", "DET", "ADP", "NUM", "AUX", "PRON", "ADJ", "ADV"))}
_SPECIAL_WORDS = (
    "anticlockwise back backward clockwise counterclockwise curve down forward left right straight up",
    "arm chin eye face feet foot hand knee leg mouth shoulder thigh waist",
    "ball baseball basketball car chair dumbbell floor handrail stair window",
    "balance bend bring climb dance flap hop jog jump kick kneel lean lift lower pick put raise rotate rub run shuffle "
    "sit spin spread squat stand stop stroll stumble swing throw turn walk wash",
    "angrily angry careful carefully fast happily happy quickly sad sadly slow slowly",
)
_SPECIAL_CLASSES = {word: index for index, words in enumerate(_SPECIAL_WORDS, len(_TAGS)) for word in words.split()}


class Glove:
    def __init__(self, vectors_path: Path) -> None:
        """`vectors_path` is `our_vab_data.npy`; `our_vab_words.pkl` and `our_vab_idx.pkl` are in the same directory."""
        words, word_indices = (_load_pickle(vectors_path.with_name(f"our_vab_{part}.pkl")) for part in ("words", "idx"))
        with wrap_errors(
            f"cannot use the GloVe files in {vectors_path.parent}", OSError, KeyError, TypeError, IndexError
        ):
            table = np.array(open_array(vectors_path), np.float32)
            self._vectors = {word: table[word_indices[word]] for word in words}
            if table.shape[1:] != (WORD_WIDTH,) or "unk" not in self._vectors:
                raise MogicError(
                    f"expected vectors of width {WORD_WIDTH} and the word 'unk'; the shape is {table.shape}"
                )

    def encode(self, tagged: str) -> tuple[np.ndarray, np.ndarray]:
        """Return vectors (N, 300) and classes (N,) of the first 20 tokens of `tagged`, with start and end tokens."""
        tokens = [token.partition("/") for token in ["sos/OTHER", *tagged.split(" ")[:_MAX_WORDS], "eos/OTHER"]]
        vectors = [self._vectors.get(word, self._vectors["unk"]) for word, _, _ in tokens]
        classes = [
            _SPECIAL_CLASSES.get(word, _TAGS.get(tag, _OTHER_CLASS)) if word in self._vectors else _OTHER_CLASS
            for word, _, tag in tokens
        ]
        return np.stack(vectors), np.array(classes)


def _load_pickle(path: Path) -> Any:
    with wrap_errors(f"cannot read {path}", OSError, pickle.UnpicklingError, EOFError), path.open("rb") as file:
        return unpickle_restricted(file)
