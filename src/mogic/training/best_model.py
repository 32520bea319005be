"""Evaluating on the validation split during training, and keeping the best model."""

import json
from pathlib import Path

from mogic.data import Dataset
from mogic.errors import MogicError, wrap_errors
from mogic.evaluation import Protocol, load_evaluator
from mogic.evaluation.methods import make_generation_method, make_request_builder
from mogic.evaluation.obedience import evaluate_obedience
from mogic.files import StrPath, write_atomically
from mogic.inference import MoGIC
from mogic.models.checkpoint import save_network

_SIGNS = {
    **dict.fromkeys(("fid", "matching"), -1),
    **dict.fromkeys(("r_precision_1", "r_precision_2", "r_precision_3", "obedience"), 1),
}
_SCORES_FILE = "scores.json"


class BestModelTracker:
    """`directory` holds the best model so far and its scores, so that a resumed run knows what to beat."""

    def __init__(
        self, directory: Path, data: Dataset, metric: str, evaluator: StrPath | None, device: str | None
    ) -> None:
        if metric not in _SIGNS:
            raise MogicError(f"cannot keep the best by {metric!r}; use one of {', '.join(_SIGNS)}")
        self.directory = directory
        self.metric = metric
        self.protocol = Protocol(data, "val", load_evaluator(evaluator, device=device))
        self.criterion = {"metric": metric, "evaluator": self.protocol.evaluator.about["id"]}
        self.best = -float("inf")
        if (path := directory / _SCORES_FILE).exists():
            with wrap_errors(f"cannot read {path}", OSError, ValueError, KeyError):
                stored = json.loads(path.read_bytes())
                criterion = stored["judge"]
                score = stored["scores"][stored["judge"]["metric"]]
            if criterion != self.criterion:
                raise MogicError(
                    f"{directory} was chosen by another metric or evaluator; use the same, or move it away"
                )
            self.best = _SIGNS[metric] * score

    def evaluate_model(self, model: MoGIC, step: int) -> dict[str, float]:
        """Evaluate `model` with fixed samples and noise, save it if it is the best so far, and return its metrics."""
        protocol = Protocol(self.protocol.dataset, "val", self.protocol.evaluator, encoder=model.text_encoder)
        scores = protocol.repeat({"model": make_generation_method(model, make_request_builder(text=True), {})}, seed=0)[
            "model"
        ]
        scores["obedience"] = evaluate_obedience(model, "tune", samples=2)["pass"]["mean"]
        if (value := _SIGNS[self.metric] * scores[self.metric]) > self.best:
            with write_atomically(self.directory) as temporary_path:
                save_network(model.network, temporary_path)
                record = {"step": step, "judge": self.criterion, "scores": scores}
                (temporary_path / _SCORES_FILE).write_text(json.dumps(record, indent=2), encoding="utf-8")
            self.best = value
        return scores
