"""Left-right mirroring of joint positions and of English captions."""

import re
from functools import lru_cache

import numpy as np

from mogic.animation.humanoid import OPPOSITE


def _compile_words(alternatives: str) -> re.Pattern[str]:
    """Compile whitespace-separated regular expressions into one that matches any of them as a whole word."""
    return re.compile(rf"\b(?:{'|'.join(alternatives.split())})\b")


_SIDE_TERM = re.compile(
    r"(?<![a-z])(?:"
    r"(?P<turn>(?P<counter>(?:counter|anti)[- ]?)?clock[- ]?wise)"
    r"|(?P<side>left|right)(?=(?:wards?|most|hand(?:ed)?)?(?![a-z]))"
    r"(?!(?<=right)[- ]angle[sd]?(?![a-z]))"  # A right angle names no side.
    r")",
    re.IGNORECASE,
)
_NEUTRAL_WORD = _compile_words(r"\w*(?:up|down|out|b|f|sp|al|copy|w)right\w* right\sangle[sd]? leftovers? cleft")
"""Words that contain "left" or "right" and name no side."""
_UNSUPPORTED_SIDE_TERM = _compile_words(r"""
    \w*(?:left|right|rigth|rihgt|lfet|clockw|lockwise|counterclock)\w* lef righ rite [lr][hft]? [ac]?cw o\sclock
    (?:north|south)?(?:east|west)(?:ern|wards?)? port starboard southpaw orthodox
    link(?:s\w*|e[mnrs]?|er\w+) rechts?\w* rechte\w* \w*uhrzeiger\w* gauches? droite?s? \w*horaire izquierd\w+
    derech\w+ \w*h?orari[oa] esquerd\w+ direit\w+ sinistr\w+ destr[aeio] dret[ae]? esquerr\w+ v[ae]nst(?:er|re|ra)
    h[oe][gjy](?:er|re|ra) vase[nm]\w* oike\w+ lew[aeoy]\w* praw[aeoy]\w* w(?:lewo|prawo)
    (?:v|do)?(?:lev|prav)(?:[aeouy]|ou)
    li?jev\w+ desn\w+ bal(?:ra)? jobb(?:ra)? stang\w* dre[a]?pt\w* sol(?:a|da)? sag kiri kanan kaliwa\w* kushoto kulia
    hidari migi zuo
""")
"""Misspelt, abbreviated and foreign terms for a side, which `mirror_caption` does not swap."""
_ENGLISH_WORD = _compile_words(r"""
    the and with then their his her its they she it of from while into out up down off over around back both one two
    is are has to on at for by left right person man woman someone figure human character
    \w{2,}(?:ing|ly|wards?|ed|wise)
    a like ahead about along through onto across away after before as he without something themsel\w+
    (?:walk|run|jog|jump|hop|step|turn|spin|stand|sit|kick|punch|wave|dance|throw|raise|lift|swing|hold)s?
    (?:crouch|crawl|climb|stretch|shake|roll|fall|push|pull|reach|pick|idle|attack|block|dodge|hit|aim|shoot|clap|bow)s?
    (?:move|look|bend|hand|arm|leg|foot|feet|knee|head|body|side|pose|stance)s?
    (?:slow|quick|high|low|short|small|sword|gesture)s?
""")
_MIN_WORDS_FOR_LANGUAGE_CHECK = 3
_BODY_PART = r"(?:hand|arm|foot|leg|knee|elbow|shoulder|hip|side|wrist|ankle|fist|heel|toe)"
_NON_SIDE_USAGE = re.compile(
    # "left" as a verb
    rf"\b(?:has|have|had|having|he|she|they|i|we|who|person|man|woman|someone|is|was|are|were|been|being) left\b"
    rf"(?! {_BODY_PART})"
    r"|(?<!the )(?<!his )(?<!her )(?<!their )"
    r"\bleft (?:the|an?|his|her|their|its?|him|them|off|behind|over|home|alone)\b"
    r"(?! (?:bit|little|few|couple|step|quarter|half|other|same)\b)"
    # "right" as an adverb, as a verb, or meaning "correct"
    r"|(?<!the )(?<!his )(?<!her )(?<!their )\bright "
    r"(?:away|now|after\w*|before|back|up|down|in front|behind|next|beside|there|here|where|through|past|into|onto"
    r"|over|above|below|under|off|to the|\w+sel(?:f|ves))\b"
    r"|\b(?:all|just) right\b|\bright (?:way|time|moment|place|spot|answer|order)\b"
)


def mirror_joints(joints: np.ndarray) -> np.ndarray:
    """Reflect `joints` (..., 22, 3) in the plane X = 0, and swap the left and right joints."""
    return joints[..., OPPOSITE, :] * np.array([-1, 1, 1], joints.dtype)


def mirror_caption(caption: str) -> str:
    """Swap the English terms for sides and turn directions in `caption`, keeping their letter case.

    The swap is unconditional. Use `try_mirror_caption` for text that a user wrote.
    """
    return _SIDE_TERM.sub(_get_opposite_term, caption)


@lru_cache(maxsize=2**16)
def try_mirror_caption(caption: str) -> str | None:
    """Return the caption of the mirrored motion, or None if swapping terms may give a wrong one.

    Args:
        caption: any text. The result is None if it does not look like English, names a side by a term that is not
            swapped ("linke", "rigth", "R"), or may use "left" or "right" in another sense ("left the room").
    """
    if not caption.isascii() and any(character.isalpha() and not character.isascii() for character in caption):
        return None
    lowercase = caption.lower()
    words = re.findall("[a-z]+", lowercase)
    if len(words) >= _MIN_WORDS_FOR_LANGUAGE_CHECK and not _ENGLISH_WORD.search(" ".join(words)):
        return None
    remainder = _NEUTRAL_WORD.sub(" ", re.sub("[^a-z]+", " ", lowercase))
    remainder = re.sub(rf"{_SIDE_TERM.pattern}[a-z]*", " ", remainder)
    if _UNSUPPORTED_SIDE_TERM.search(remainder) or _NON_SIDE_USAGE.search(" ".join(lowercase.split())):
        return None
    return mirror_caption(caption)


def _get_opposite_term(match: re.Match[str]) -> str:
    term = match[0]
    if match["turn"]:
        opposite = "clockwise" if match["counter"] else "counterclockwise"
    else:
        opposite = "right" if term.lower() == "left" else "left"
    return opposite.upper() if term.isupper() else opposite.capitalize() if term[0].isupper() else opposite
