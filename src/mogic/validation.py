"""Validation of prompts, durations and seeds. It needs no torch, so a command can fail before it loads a model."""

import re
import secrets
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

from mogic.errors import MogicError, MogicWarning

MIN_SECONDS = 0.01
MAX_SECONDS = 600
MIN_STEP_SECONDS = 0.5
MIN_LOOP_SECONDS = 0.5
MAX_MOTIONS = 1_000_000
Seconds = float | Sequence[float | None] | None

_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    "ms": 0.001,
}
_UNIT = "|".join(_SECONDS_PER_UNIT)
_STEP_WITH_DURATION = re.compile(
    r"(?P<prompt>.*?):\s*(?:(?P<minutes>\d+):(?=[0-5]\d(?!\d)))?"
    rf"(?P<number>[-+]?(?:\d+|\d*[.,]\d+))\s*(?P<unit>{_UNIT})?\s*[.,;]?",
    re.DOTALL | re.IGNORECASE,
)
_DURATION_AFTER_COLON = re.compile(rf":\s*[-+~.(]?\d|:[^:]*\b(?:{_UNIT})\W*$", re.IGNORECASE)
_DURATION_IN_TEXT = re.compile(rf"\d\s*(?:{_UNIT})\b", re.IGNORECASE)


def validate_prompts(prompts: Iterable[str | None], *, optional: bool = False) -> list[str | None]:
    """Return `prompts` as a list.

    Args:
        prompts: the descriptions.
        optional: whether an item may be None.

    Raises:
        MogicError: if an item is not a string of valid Unicode with at least one letter or digit.
    """
    if isinstance(prompts, str) or not isinstance(prompts, Iterable):
        raise MogicError(f"expected a list of prompts, not {prompts!r:.40}")
    prompts = list(prompts)
    for number, prompt in enumerate(prompts, 1):
        if prompt is not None or not optional:
            validate_prompt(prompt, "the prompt" if len(prompts) == 1 else f"prompt {number}")
    return prompts


def validate_prompt(prompt: object, subject: str) -> None:
    """Raise `MogicError`, with a message that starts with `subject`, unless `prompt` is text with a word."""
    if prompt is None:
        raise MogicError(f"{subject} is missing; give text, a video, images or constraints")
    if not isinstance(prompt, str):
        raise MogicError(f"{subject} must be text, not {prompt!r:.40}")
    if not any(character.isalnum() for character in prompt):
        raise MogicError(f"{subject} is blank or has no words; describe a motion, such as 'a person waves'")
    if any("\ud800" <= character <= "\udfff" for character in prompt):
        raise MogicError(f"{subject} is not valid Unicode text")


def validate_duration(seconds: object) -> float:
    """Return `seconds` as a float, or raise `MogicError` if it is not a number from MIN_SECONDS to MAX_SECONDS."""
    if not (isinstance(seconds, Real) and MIN_SECONDS <= float(seconds) <= MAX_SECONDS):
        raise MogicError(f"seconds must be a number from {MIN_SECONDS} to {MAX_SECONDS}, not {seconds!r}")
    return float(seconds)


def validate_durations(seconds: Seconds, motion_count: int) -> list[float | None]:
    """Return a duration in seconds, or None, for each motion.

    Args:
        seconds: one value for all motions, or a sequence with one value per motion.
        motion_count: the number of motions.

    Raises:
        MogicError: if a value is out of range, or the sequence does not have `motion_count` values.
    """
    values = list(seconds) if isinstance(seconds, Iterable) and not isinstance(seconds, str) else None
    if values is None:
        return [None if seconds is None else validate_duration(seconds)] * motion_count
    if len(values) != motion_count:
        raise MogicError(f"seconds has {len(values)} values for {motion_count} motions")
    return [None if value is None else validate_duration(value) for value in values]


def validate_loop_duration(seconds: float) -> None:
    """Raise `MogicError` if `seconds` is too short for a loop."""
    if seconds < MIN_LOOP_SECONDS:
        raise MogicError(f"a loop needs at least {MIN_LOOP_SECONDS} s, not {seconds:g} s")


def resolve_seed(seed: int | None) -> int:
    """Return `seed`, or a random one if it is None. Raise `MogicError` unless it is a non-negative integer."""
    if seed is None:
        return secrets.randbelow(2**31)
    if not (isinstance(seed, Integral) and seed >= 0):
        raise MogicError(f"the seed must be a non-negative integer, not {seed!r}")
    return int(seed)


def validate_timeline(steps: Iterable[tuple[str, float | None]]) -> tuple[list[str], list[float | None]]:
    """Return the prompts and durations of a timeline.

    Args:
        steps: (prompt, seconds) pairs, where seconds may be None.

    Raises:
        MogicError: if there is no step, a step is invalid, or the total duration exceeds MAX_SECONDS.
    """
    pairs = list(steps) if isinstance(steps, Iterable) else []
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise MogicError(f"a timeline is a list of one or more (prompt, seconds) steps, not {steps!r:.60}")
    for number, (prompt, seconds) in enumerate(pairs, 1):
        validate_prompt(prompt, f"the prompt of step {number}")
        if seconds is not None and not (isinstance(seconds, Real) and float(seconds) >= MIN_STEP_SECONDS):
            raise MogicError(f"step {number} ({prompt!r:.40}) needs at least {MIN_STEP_SECONDS} s, not {seconds!r}")
    durations = [None if seconds is None else float(seconds) for _, seconds in pairs]
    if (total_seconds := sum(duration or MIN_STEP_SECONDS for duration in durations)) > MAX_SECONDS:
        raise MogicError(f"the steps last {total_seconds:g} s, and the limit is {MAX_SECONDS} s")
    return [prompt for prompt, _ in pairs], durations


def parse_timeline_step(step: str) -> tuple[str, float | None]:
    """Return the prompt and the duration in seconds, or None, of a step.

    Args:
        step: PROMPT or PROMPT:DURATION. DURATION is seconds ("2", "2.5 s", "20sec"), a number with "min" or "ms",
            or MINUTES:SECONDS ("1:30").

    Raises:
        MogicError: if a colon is followed by a duration in another form, or `step` holds several steps.
    """
    text = step.replace("\N{FULLWIDTH COLON}", ":").strip()
    match = _STEP_WITH_DURATION.fullmatch(text)
    prompt = (match["prompt"] if match else text.removesuffix(":")).strip()
    # "walk: 1:30 s" and "walk 1:30" each have two readings.
    is_ambiguous = match and (match["unit"] if match["minutes"] else re.search(r"\d:\d\d$", text))
    if is_ambiguous or _DURATION_AFTER_COLON.search(prompt):
        raise MogicError(
            f"cannot parse the step {step!r}; write one PROMPT:SECONDS per step, such as 'walk:2' and 'wave:3'"
        )
    if not match:
        if _DURATION_IN_TEXT.search(prompt):
            message = f"the step {step!r} has no ':SECONDS', so its duration is predicted"
            warnings.warn(message, MogicWarning, stacklevel=2)
        return prompt, None
    seconds = float(match["number"].replace(",", ".")) * _SECONDS_PER_UNIT[(match["unit"] or "s").casefold()]
    return prompt, 60 * float(match["minutes"] or 0) + seconds
