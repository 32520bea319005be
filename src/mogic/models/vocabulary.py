"""The intention head's words: the common ones whole, and any other spelled out."""

import string
from collections import Counter
from collections.abc import Iterable, Sequence

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

PAD, END, UNKNOWN = range(3)
NO_REPEAT_NGRAM_SIZE = 4
"""No sequence of this many tokens occurs twice in a generated sentence."""
_SPECIAL = ("[PAD]", "[END]", "[UNK]")


class Vocabulary:
    """Text is lower-cased. `pieces` is what `build_vocabulary` gives."""

    def __init__(self, pieces: str) -> None:
        ids = {piece: number for number, piece in enumerate([*_SPECIAL, *pieces.split()])}
        self._tokenizer = Tokenizer(models.WordPiece(ids, unk_token=_SPECIAL[UNKNOWN]))
        self._tokenizer.normalizer = normalizers.Lowercase()
        self._tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        self._tokenizer.decoder = decoders.WordPiece()

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def encode(self, text: str) -> list[int]:
        return [*self._tokenizer.encode(text).ids, END]

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self._tokenizer.decode([number for number in ids if number >= len(_SPECIAL)])
        return text.removeprefix("##").replace(" - ", "-").replace(" ' ", "'")


def build_vocabulary(texts: Iterable[str], words: int) -> str:
    """Up to `words` words that come up twice or more, and every character, alone and as a word's continuation."""
    splitter = pre_tokenizers.BertPreTokenizer()
    counts = Counter(word for text in texts for word, _ in splitter.pre_tokenize_str(text.lower()))
    common = [word for word, count in counts.most_common(words) if count > 1]
    characters = sorted({*string.ascii_lowercase, *string.digits, *".,-'", *"".join(counts)} - {*string.whitespace})
    characters = [character for character in characters if character.isprintable()]
    return " ".join(dict.fromkeys([*common, *characters, *(f"##{character}" for character in characters)]))
