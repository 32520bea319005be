"""Speeds, distances, turns and travel directions that an English prompt states."""

import re
from dataclasses import replace

from mogic.constraints.definitions import ConstraintSet
from mogic.errors import wrap_errors

_NUMBER_WORDS = {
    word: value
    for value, word in enumerate("zero one two three four five six seven eight nine ten eleven twelve".split())  # noqa: SIM905
} | {"fifteen": 15, "twenty": 20, "thirty": 30, "forty-five": 45, "fifty": 50, "sixty": 60, "ninety": 90}
_NUMBER = (
    r"(?<![\w.,/-])(?<!twenty )(?<!thirty )(?<!forty )(?<!hundred )"
    rf"(?P<number>\d{{1,3}}(?:,\d{{3}})+|\d+(?:[.,]\d+)?|\.\d+|half an?(?= )|an?(?= )|{'|'.join(_NUMBER_WORDS)})"
    r"(?P<half> and a half)?[ -]?"
)
_METRES = r"(?:m|met(?:er|re)s?)"
_KILOMETRES = r"(?:km|kilomet(?:er|re)s?)"
_PER_SECOND = r"(?: ?/ ?| per | a )s(?:ec|econd)?"
_PER_HOUR = r"(?: ?/ ?| per | an )h(?:r|our)?"
_SPEED_UNITS = {
    _METRES + _PER_SECOND: 1.0,
    rf"{_KILOMETRES}{_PER_HOUR}|kph|kmh": 1 / 3.6,
    rf"miles?{_PER_HOUR}|mph": 0.44704,
    rf"(?:ft|feet){_PER_SECOND}": 0.3048,
}
_DISTANCE_UNITS = {
    _METRES: 1.0,
    r"cm|centimet(?:er|re)s?": 0.01,
    _KILOMETRES: 1000.0,
    "ft|feet": 0.3048,
    "yards?": 0.9144,
}
_ANGLE_UNITS = {r"degrees?|deg|°": 1.0}

_TRAVEL_VERB = (
    r"\b(?:walk|run|ran|jog|sprint|strol|march|strid|straf|sidestep|side-step|step|shuffl|sneak|creep|crawl|limp|skip"
    r"|dash|trot|tiptoe|backpedal|stagger|stumbl|travel|mov|go|advanc|retreat|back(?=s|ing| up| away))"
    r"(?:e|s|es|[glnp]?ed|[glnp]?ing)?\b"
)
_TURN_VERB = r"\b(?:turn|rotat|spin|spun|pivot|veer|twirl|swivel)(?:e|s|es|ed|n?ing)?\b"
_MODIFIERS = (
    r"(?:[ ,]+(?:\w+ly|to|towards?|the|his|her|their|its|a|an|by|for|about|around|round|of|through|at|left|right"
    r"|(?:counter|anti)?-?clockwise|on|in|spot|place|straight|ahead|forwards?|back|backwards?|sideways|side|away|line"
    r"|fast|whole|body|themselves|himself|herself))*[ ,]+"
)
"""Words that may stand between a verb and its quantity. Any other word, such as an object, detaches the quantity."""
_OTHER_SUBJECT = (
    r"\b(?:head|neck|arm|hand|wrist|elbow|shoulder|torso|trunk|chest|waist|hip|leg|knee|foot|feet|ankle|upper body"
    r"|ball|car|train|wind|wheel|door|treadmill)s?\b"
)
_CLAUSE_BOUNDARY = r"[;!?]|[.,](?!\d)(?! *(?:at|by|for) )|\b(?:and(?! a half)|then|while|before|after|with|as)\b"
_TURN_FRACTIONS = {"quarter": 90.0, "half": 180.0, "three-quarter": 270.0, "three quarter": 270.0, "full": 360.0}
_RIGHT = r"\bright\b|(?<!counter-)(?<!anti-)(?<!counter )(?<!anti )\bclockwise"
_SIDE_TURN = r"\b(?:turn|rotat|pivot)(?:e|s|es|ed|ing)?" + _MODIFIERS + r"(?:face (?:\w+ )?)?(?:left|right)\b"
_CORNER = r"\b(?:(?:tak|mak)(?:e|es|ing) a (?:left|right)(?: turn)?|(?:left|right) turn)\b"
_HALF_TURN = r"\bturn(?:s|ed|ing)? (?:back )?a?round\b(?! (?:an?|the|something)\b)|\bu-turn\b|\babout[- ]face\b"
_BARE_SIDE = r"^(?:back )?(?:to )?(?:the |his |her |their )?(?:left|right)$"
_NEGATION = r"\b(?:not|never|without|no)\b|n't\b"
_OTHER_HEADING_CHANGE = (
    r"\b(?:slight|little|bit\b|gentl|gradual|circl|curv|zig|spin|twirl|repeat|twice|times|again|forth|full|complete"
    r"|all the way|half|quarter|deg|\d+ ?°|\d\d+)"
)
_GAIT_VERB = (
    r"\b(?:walk|run|jog|sprint|stroll|march|strid|straf|sneak|creep|crawl|limp|tiptoe|backpedal)"
    r"(?:e|s|es|[gn]?ing)?\b(?! (?:an?|the|his|her|their) (?!straight|line))"
)
_GAIT_INTERRUPTION = (
    r"\b(?:and|then|before|after|until|stops?|stopping|starts?|starting|halts?|to (?!the|his|her|their)|into|in place"
    r"|in-place|spot|treadmill|stair\w*|steps?|ladder|up|down|over\b(?! *$)|jump\w*)\b"
)
_WINDING_PATH = r"\b(?:a?round|about|loop(?!$)|ring|arc|corner|bear|weav|wander|random|square|eight|\w*clockwise)"
_ONE_CIRCLE = r"\b(?:an?|one) (?:[\w-]+ ){0,2}circle\b"


def apply_prompt(constraint_set: ConstraintSet, prompt: str | None) -> ConstraintSet:
    """Return `constraint_set` with the values that it leaves unset taken from `prompt`.

    A quantity counts only if it belongs to a verb of travel or turning. Several speeds or distances describe a
    sequence, and are left to the model, as are several turns. Beside explicit constraints, the prompt gives only the
    preferred pace and the direction of travel.

    Raises:
        MogicError: a quantity is out of range, such as a speed above 10 m/s.
    """
    if not prompt:
        return constraint_set
    clauses = re.split(_CLAUSE_BOUNDARY, " ".join(prompt.lower().split()))
    speeds = [speed for clause in clauses for speed in _find_speeds(clause)]
    distances = [(index, value) for index, clause in enumerate(clauses) for value in _find_distances(clause)]
    turns = [(index, value) for index, clause in enumerate(clauses) for value in _find_turns(clause)]
    directions = {direction for clause in clauses if (direction := _find_direction(clause)) is not None}
    result = constraint_set
    with wrap_errors(f"prompt {prompt!r:.80}"):
        if len(directions) == 1 and result.default_direction_degrees is None:
            result = replace(result, default_direction_degrees=directions.pop())
        if len(set(speeds)) == 1 and result.speed is None:
            result = (
                replace(result, default_speed=speeds[0]) if result.constraints else replace(result, speed=speeds[0])
            )
        if result.constraints:
            return result
        if len(turns) == 1 and result.turn_degrees is None:
            result = replace(result, turn_degrees=turns[0][1])
        if len(distances) == 1 and result.distance is None:
            turn_indices = [index for index, clause in enumerate(clauses) if re.search(_TURN_VERB, clause)]
            travel_count = sum(bool(re.search(_TRAVEL_VERB, clause)) for clause in clauses)
            is_straight = not re.search(r"\b(?:circle|curve|arc|zig-?zag|stairs|ladder|forth)", prompt.lower())
            # A planned line would suppress any other travel, and any turn that has no angle.
            if is_straight and travel_count == 1 and (not turn_indices or result.turn_degrees is not None):
                turns_first = bool(turn_indices) and turn_indices[0] < distances[0][0]
                result = replace(result, distance=distances[0][1], turns_before_travel=turns_first)
    return result


def apply_implied_path(constraint_set: ConstraintSet, prompt: str | None, is_sustained: bool = False) -> ConstraintSet:
    """Add the path that `prompt` implies without a number, unless `constraint_set` already sets one.

    A lone turn is 90 degrees to a side or 180 around, a gait in a circle is one even circle, and a gait with a
    direction keeps its heading. A turn with an amount or a count, such as "slightly" or "twice", is left to the model.

    Args:
        constraint_set: the result of `apply_prompt`.
        prompt: an English description.
        is_sustained: whether the clip is a loop or longer than the model's window. Then only a plain gait is planned,
            as a straight line at a constant pace.
    """
    text = " ".join((prompt or "").lower().split())
    if constraint_set.constraints or {constraint_set.turn_degrees, constraint_set.distance} != {None}:
        return constraint_set
    is_gait = re.search(_GAIT_VERB, text) and not re.search(rf"{_GAIT_INTERRUPTION}|{_NEGATION}", text)
    direction = constraint_set.default_direction_degrees
    if is_gait and not re.search(rf"{_OTHER_HEADING_CHANGE}|{_TURN_VERB}|{_WINDING_PATH}", text):
        has_side = re.search(r"\b(?:left|right)\b(?! (?:hand|arm|leg|foot))", text)
        if has_side and not direction:
            return _apply_usual_turn(constraint_set, text) if not is_sustained else constraint_set
        if is_sustained and constraint_set.direction_degrees is None and constraint_set.speed is None:
            return replace(constraint_set, direction_degrees=direction or 0.0)
        is_straight = not constraint_set and (direction is not None or "straight" in text)
        return replace(constraint_set, turn_degrees=0.0) if is_straight else constraint_set
    if is_sustained:
        return constraint_set
    if is_gait and re.search(_ONE_CIRCLE, text) and not re.search(r"\b(?:twice|times|half|semi|quarter)", text):
        return replace(constraint_set, turn_degrees=-360.0 if re.search(_RIGHT, text) else 360.0, is_turn_even=True)
    return _apply_usual_turn(constraint_set, text)


def _apply_usual_turn(constraint_set: ConstraintSet, text: str) -> ConstraintSet:
    """Set `turn_degrees` if the lower-case `text` has exactly one turn, to a side or around."""
    if re.search(_OTHER_HEADING_CHANGE, text):
        return constraint_set
    clauses = [clause.strip() for clause in re.split(_CLAUSE_BOUNDARY, text)]
    turns = [clause for clause in clauses if re.search(rf"{_TURN_VERB}|{_CORNER}|{_HALF_TURN}|{_BARE_SIDE}", clause)]
    if len(turns) != 1 or re.search(rf"{_OTHER_SUBJECT}|{_NEGATION}", turns[0]):
        return constraint_set
    if re.search(_HALF_TURN, turns[0]):
        degrees = 180.0
    elif re.search(rf"(?:{_SIDE_TURN}|{_CORNER})(?:$| (?:side|in|on|at|to|around|\w+ly|\w+ing)\b)", turns[0]):
        degrees = 90.0
    else:
        return constraint_set
    return replace(constraint_set, turn_degrees=-degrees if re.search(_RIGHT, turns[0]) else degrees)


def _find_quantities(clause: str, units: dict[str, float]) -> list[tuple[float, str, str]]:
    """Return each quantity of `clause` in the base unit, with the text before it and the text after it."""
    return [
        (_parse_number(match) * factor, clause[: match.start()], clause[match.end() :])
        for unit, factor in units.items()
        for match in re.finditer(rf"{_NUMBER}(?:{unit})(?!\w)", clause)
    ]


def _parse_number(match: re.Match[str]) -> float:
    text = match["number"]
    if text.startswith("half"):
        return 0.5
    if re.fullmatch(r"\d{1,3}(?:,\d{3})+", text):
        text = text.replace(",", "")
    value = float(text.replace(",", ".")) if text[-1].isdigit() else _NUMBER_WORDS.get(text, 1)
    return value + 0.5 * bool(match["half"])


def _ends_with_verb(text: str, verb: str) -> bool:
    """Return whether `text` ends with `verb` and its modifiers, and the verb's subject is the whole body."""
    match = re.search(rf"{verb}{_MODIFIERS}$", text)
    return match is not None and not re.search(_OTHER_SUBJECT, text[: match.start()])


def _find_speeds(clause: str) -> list[float]:
    if re.search(rf"{_OTHER_SUBJECT}|\bin place|\bon the spot", clause):
        return []
    return [
        value
        for value, before, _ in _find_quantities(clause, _SPEED_UNITS)
        if re.search(_TRAVEL_VERB, clause) or re.fullmatch(r" *(?:at )?", before)
    ]


def _find_distances(clause: str) -> list[float]:
    return [
        value
        for value, before, after in _find_quantities(clause, _DISTANCE_UNITS)
        if not re.match(r" ?/| (?:per|a second|an hour|high|tall|wide|long|up|down|above|below|apart|from)\b", after)
        and not re.search(r"\b(?:on|in|around|at|to|towards?|through)(?: an?| the)? $", before)
        and (_ends_with_verb(before, _TRAVEL_VERB) or re.match(r" (?:walk|run|jog|sprint|dash)\b", after))
    ]


def _find_turns(clause: str) -> list[float]:
    angles = []
    for value, before, after in _find_quantities(clause, _ANGLE_UNITS):
        if re.match(rf"{_PER_SECOND}| (?:slope|incline|hill|ramp|heat)", after):
            continue
        is_noun = re.match(rf"(?: left| right)? {_TURN_VERB}", after) or (
            not before.strip() and re.fullmatch(r" (?:to the )?(?:left|right) *", after)
        )
        if _ends_with_verb(before, _TURN_VERB) or (is_noun and not re.search(_OTHER_SUBJECT, clause)):
            angles.append(value)
    fraction = rf"\b({'|'.join(_TURN_FRACTIONS)})[ -](?:of )?(?:a )?(?:left |right )?(?:turn|spin|rotation)\b"
    is_object_turned = re.search(rf"\b(?:gives?|twists?|{_TURN_VERB}) (?:the|his|her|their) (?!body)", clause)
    if not angles and not is_object_turned and not re.search(_OTHER_SUBJECT, clause):
        angles = [_TURN_FRACTIONS[name] for name in re.findall(fraction, clause)]
    return [-angle if re.search(_RIGHT, clause) else angle for angle in angles]


def _find_direction(clause: str) -> float | None:
    """Return the direction of travel in degrees to the left of the facing, or None if `clause` implies none."""
    match = re.search(rf"(?:(?:\w+ly|backwards?|sideways|left|right|side) )?{_TRAVEL_VERB}{_MODIFIERS}", f"{clause} ")
    if match is None or re.search(_OTHER_SUBJECT, clause[: match.start()]):
        return None
    phrase = clause[match.start() : match.end() + len("diagonal left")]
    phrase = phrase if "diagonal" in phrase else match[0]
    side = -1 if re.search(r"\bright\b", phrase) else 1
    has_side = re.search(r"\b(?:left|right)\b", phrase) and not re.search(rf"{_OTHER_SUBJECT}|circle", clause)
    is_backward = re.search(r"\bbackward|\bbackpedal|\bretreat|\bback(?:s|ing)? (?:up|away)|\bstep\w* back\b", phrase)
    if "diagonal" in phrase or (has_side and (is_backward or "forward" in phrase)):
        return side * (135.0 if is_backward or re.search(r"\bback\b", phrase) else 45.0)
    if is_backward:
        return 180.0
    if re.search(r"\bstraf|\bside", phrase) or (has_side and re.search(r"\bstep|\bshuffl", phrase)):
        return side * 90.0
    return 0.0 if re.search(r"\bforward|\bahead", phrase) else None
