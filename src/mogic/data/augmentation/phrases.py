"""English captions for the actions that geometry finds, and small rewordings of written captions."""

import random
import re
import tomllib
from collections.abc import Sequence
from importlib.resources import files
from itertools import groupby

from mogic.animation.actions import Action

_ENGLISH = tomllib.loads(files(__package__).joinpath("phrases.toml").read_text(encoding="utf-8"))
PHRASES: dict[str, list[str]] = _ENGLISH["plain"]
_VARIED_PHRASES: dict[str, list[str]] = _ENGLISH["varied"]
_SUBJECTS: list[str] = ["a person"] * 8 + _ENGLISH["subjects"]
_VARIED_PROBABILITY = 0.6
_REORDER_PROBABILITY = 0.45
_FILLER_PROBABILITY = 0.06
_COUNT_PROBABILITY = 0.5
_NEGATION_PROBABILITY = 0.04
_IDLE_NEGATION_PROBABILITY = 0.3
_FEMALE_PATTERN = re.compile(r"she|woman|lady|girl")
_SINGULAR_PATTERN = re.compile(r"\b(a|an|one|once|single)\b")
_SUBJECT_PATTERN = re.compile(
    r"(?:(?:a|an|the|this) )?(?:person|man|woman|figure|human|individual|character)\s+|someone\s+", re.I
)
_CONJUNCTIONS = [", then ", " and then ", " then ", *[" and "] * 4, ", and after that ", ", and next ", ". then "]
_SIDE_WORDS = {
    "left": {"side": "left", "other": "right", "clock": "counterclockwise"},
    "right": {"side": "right", "other": "left", "clock": "clockwise"},
}
_STOP_WORDS = {"a", "an", "the", "is", "and", "his", "her", "their", "to", "in", "of", "some", "something"}
CaptionSource = str | tuple[Action, ...]
"""A written caption, or actions that get a new wording each time."""


def get_phrase_key(action: Action) -> str:
    return key if (key := f"{action.name} {action.detail}") in PHRASES else action.name


def build_sentence(sources: Sequence[CaptionSource], rng: random.Random, plain: bool = False) -> str:
    """Describe `sources` in order. A `plain` sentence has the subject "a person" and the present tense."""
    has_written = any(isinstance(source, str) for source in sources)
    verb_form = "s" if plain or has_written else rng.choices(["s", "", "ing"], [6, 2, 2])[0]
    subject = "a person" if plain else rng.choice(_SUBJECTS)
    possessive = "their" if plain else rng.choice(["their", "her" if _FEMALE_PATTERN.search(subject) else "his"])
    steps = [step for source in sources for step in _list_steps(source)]
    clauses: list[str] = []
    for previous, step, following in zip([None, *steps], steps, [*steps[1:], None], strict=False):
        if isinstance(step, str):
            clauses.append(_SUBJECT_PATTERN.sub("", step, count=1).rstrip(". "))
        else:
            phrase = _choose_phrase(_get_contextual_key(previous, step, following), step.times, rng, plain)
            clauses.append(phrase.format(their=possessive, **_SIDE_WORDS.get(step.detail, {})))
    if len(clauses) == 2 and not plain and not has_written and rng.random() < _REORDER_PROBABILITY:
        first, second = clauses
        forms = {"a": first, "b": second, "a_ing": _conjugate(first, "ing"), "b_ing": _conjugate(second, "ing")}
        text = rng.choice(_ENGLISH["orders"]).format(**forms)
    else:
        conjunctions = _CONJUNCTIONS[:3] if plain else _CONJUNCTIONS
        text = clauses[0] + "".join(rng.choice(conjunctions) + clause for clause in clauses[1:])
    if not plain and len(steps) == 1 and isinstance(steps[0], Action):
        text = _add_negation(text, steps[0], verb_form, rng)
    if not plain and rng.random() < _FILLER_PROBABILITY:
        text += " " + rng.choice(_ENGLISH["fillers"])
    prefixes = {"s": f"{subject} ", "": "", "ing": rng.choice(["", f"{subject} ", f"{subject} is ", f"{subject} is "])}
    return prefixes[verb_form] + _conjugate(text, verb_form) + ("." if plain else rng.choice(["", "."]))


def add_gait_clause(caption: str, gait: Action, rng: random.Random) -> str:
    """Return `caption` with a clause which says that it happens during `gait`."""
    phrase = _conjugate(rng.choice(PHRASES[gait.name][:3]).format(their="their"), "ing")
    return rng.choice(_ENGLISH["simultaneous"]).format(a=caption.rstrip(". "), b_ing=phrase)


def list_example_prompts(count: int, rng: random.Random) -> list[str]:
    """Return `count` random prompts for plain actions."""
    keys = (rng.choice(list(PHRASES)).partition(" ") for _ in range(count))
    actions = (Action(0, 0, name, detail or rng.choice(list(_SIDE_WORDS))) for name, _, detail in keys)
    return [build_sentence([(action,)], rng) for action in actions]


def reword_caption(caption: str, rng: random.Random) -> str:
    """Return an English caption with another subject or none, and without some stop words."""
    if match := _SUBJECT_PATTERN.match(caption):
        caption = ("" if rng.random() < 0.2 else rng.choice(_SUBJECTS)) + " " + caption[match.end() :]
    words = [word for word in caption.split() if word.lower() not in _STOP_WORDS or rng.random() > 0.15]
    return (" ".join(words).rstrip(".") or caption) + rng.choice(["", "."])


def has_subject(caption: str) -> bool:
    return bool(_SUBJECT_PATTERN.match(caption))


def _list_steps(source: CaptionSource) -> list[str | Action]:
    if isinstance(source, str):
        return [source]
    return [next(group) for _, group in groupby(source, lambda action: (action.name, action.detail))]


def _get_contextual_key(previous: str | Action | None, action: Action, following: str | Action | None) -> str:
    """Some actions are worded by what they follow or lead to."""
    if action.name == "still" and previous:
        return "stop"
    if action.name == "walk" and isinstance(previous, Action) and previous.name.endswith("turn_around"):
        return "return"
    if action.name == "walk" and isinstance(following, Action) and following.name == "sit_down":
        return "approach"
    return get_phrase_key(action)


def _choose_phrase(key: str, count: int, rng: random.Random, plain: bool) -> str:
    if count == 1:
        is_varied = not plain and key in _VARIED_PHRASES and rng.random() < _VARIED_PROBABILITY
        return rng.choice((_VARIED_PHRASES if is_varied else PHRASES)[key])
    is_counted = str(count) in _ENGLISH["times"] and rng.random() < _COUNT_PROBABILITY
    if (plural_key := re.sub(r"^\w+", r"\g<0>s", key)) in PHRASES and not is_counted and rng.random() < 0.5:
        return _choose_phrase(plural_key, 1, rng, plain)
    phrase = rng.choice([phrase for phrase in PHRASES[key] if not _SINGULAR_PATTERN.search(phrase)])
    frequencies = _ENGLISH["times"][str(count) if is_counted else "many"]
    return f"{phrase} {frequencies[0] if plain else rng.choice(frequencies)}"


def _add_negation(text: str, action: Action, verb_form: str, rng: random.Random) -> str:
    """Sometimes name an action that the clip does not show. For an idle, that may be the whole caption."""
    absent = rng.choice([verb for verb in _ENGLISH["negated"] if verb.partition("*")[0] not in f"{action.name} {text}"])
    if action.name == "still" and rng.random() < _IDLE_NEGATION_PROBABILITY:
        forms = {"s": ["does not", "doesn't", "will not"], "": ["do not", "don't", "never"], "ing": ["not"]}
        return f"{rng.choice(forms[verb_form])} {_conjugate(absent, 'ing' if verb_form == 'ing' else '')}"
    if rng.random() < _NEGATION_PROBABILITY:
        return f"{text} {rng.choice(['without', 'with no', 'and not'])} {_conjugate(absent, 'ing')}"
    return text


def _conjugate(phrase: str, verb_form: str) -> str:
    return re.sub(r"(\w+)\*", lambda match: _inflect(match[1], verb_form), phrase)


def _inflect(verb: str, verb_form: str) -> str:
    if verb_form == "s":
        return verb + ("es" if verb.endswith(("ch", "sh", "ss", "o")) else "s")
    if verb_form == "ing":
        doubles_consonant = re.fullmatch(r"(side)?([^aeiou]+|squ)[aeiou][bgnpt]", verb)
        return (verb + verb[-1] if doubles_consonant else re.sub("ie$", "y", verb).removesuffix("e")) + "ing"
    return verb
