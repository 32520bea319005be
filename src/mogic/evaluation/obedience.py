"""Prompt adherence, measured by geometric rules without a learned evaluator."""

import re
from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

from mogic.errors import MogicError
from mogic.evaluation.metrics import compute_confidence_interval
from mogic.evaluation.rules import measure_turn_degrees, satisfies_rule
from mogic.evaluation.suite import CASES, PLAIN_CASES
from mogic.inference import MoGIC, SamplingOptions


def evaluate_obedience(
    model: MoGIC,
    wordings: str = "report",
    samples: int = 10,
    seed: int = 0,
    *,
    training_captions: Iterable[str] = (),
    **sampling: Unpack[SamplingOptions],
) -> dict[str, Any]:
    """Return the pass rates: overall, for plain, game and sided prompts, by group and by prompt.

    For prompts that imply an angle, `turn_error_degrees` is the mean absolute error, and `turns` has the expected and
    the median angle.

    Args:
        model: the model to evaluate. It predicts each clip's duration.
        wordings: "tune" or "report".
        samples: the number of motions for each prompt.
        seed: seeds the noise.
        training_captions: multi-word prompts that occur among these are listed in `seen_in_training`.
        sampling: as for `MoGIC.generate`.

    Raises:
        MogicError: `wordings` or a sampling option is invalid.
    """
    if wordings not in ("tune", "report"):
        raise MogicError(f"wordings must be 'tune' or 'report', not {wordings!r}")
    prompts = [getattr(case, wordings) for case in CASES]
    motions = model.stream([prompt for prompt in prompts for _ in range(samples)], seed=seed, **sampling)
    passed = np.zeros((len(CASES), samples), bool)
    turns = {}
    turn_errors = []
    for index, (case, prompt) in enumerate(zip(CASES, prompts, strict=True)):
        generated = [next(motions) for _ in range(samples)]
        passed[index] = [satisfies_rule(case.rule, motion) for motion in generated]
        if case.turn_degrees is not None:
            angles = np.array([measure_turn_degrees(motion) for motion in generated])
            angles = angles if case.sided else np.abs(angles)
            turns[prompt] = {"expected": case.turn_degrees, "median": float(np.median(angles))}
            turn_errors.append(np.abs(angles - case.turn_degrees))
    training_texts = set(map(_split_words, training_captions))
    groups = np.array([case.group for case in CASES])
    return {
        "wordings": wordings,
        "samples": samples,
        "pass": compute_confidence_interval(passed.mean(0).tolist()),
        "plain": compute_confidence_interval(passed[: len(PLAIN_CASES)].mean(0).tolist()),
        "game": compute_confidence_interval(passed[len(PLAIN_CASES) :].mean(0).tolist()),
        "sided": compute_confidence_interval(passed[[case.sided for case in CASES]].mean(0).tolist()),
        "turn_error_degrees": compute_confidence_interval(np.mean(turn_errors, axis=0).tolist()),
        "turns": turns,
        "groups": {case.group: float(passed[groups == case.group].mean()) for case in CASES},
        "prompts": dict(zip(prompts, passed.mean(1).tolist(), strict=True)),
        "seen_in_training": [prompt for prompt in prompts if " " in prompt and _split_words(prompt) in training_texts],
    }


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.lower()))
