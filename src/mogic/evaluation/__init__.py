"""Evaluators, metrics and protocols."""

from mogic.extras import require_extra

with require_extra("evaluate", "evaluation"):
    from mogic.evaluation.captions import score_captions
    from mogic.evaluation.evaluators import load_evaluator
    from mogic.evaluation.protocol import Protocol
    from mogic.evaluation.run import evaluate

__all__ = ["Protocol", "evaluate", "load_evaluator", "score_captions"]
