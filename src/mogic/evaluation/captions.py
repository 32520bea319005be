"""Scores for predicted captions. Published variants are not comparable, so each score states its variant."""

import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import transformers

from mogic.errors import MogicError, wrap_errors
from mogic.runtime.devices import select_device
from mogic.runtime.hub import suppress_loading_logs

_REFERENCE_COUNT = 3
_MISSING_EXTRA_MESSAGE = 'caption scores need the "captions" extra (pip install bert-score rouge-score sacrebleu)'
BERT_MODEL = "FacebookAI/roberta-large"


def score_captions(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    bert_model: str | None = BERT_MODEL,
    device: str | torch.device | None = None,
) -> dict[str, dict[str, Any]]:
    """Return BLEU-1, BLEU-4, ROUGE-L and BERTScore, each as a `value` (times 100) and a `variant`.

    Args:
        predictions: one caption for each motion.
        references: each motion's reference captions. The first three are used, padded by repeating the first.
        bert_model: BERTScore's model, or None to omit BERTScore.
        device: the torch device of `bert_model`.

    Raises:
        MogicError: the inputs are empty or differ in length, or the "captions" extra is not installed.
    """
    if not predictions or len(predictions) != len(references) or not all(references):
        raise MogicError(
            f"expected one or more predictions with at least one reference each; got {len(predictions)} predictions "
            f"and {sum(map(bool, references))} non-empty reference lists"
        )
    with wrap_errors(_MISSING_EXTRA_MESSAGE, ImportError):
        from rouge_score.rouge_scorer import RougeScorer
        from sacrebleu import BLEU
    padded_references = [[*texts, *[texts[0]] * _REFERENCE_COUNT][:_REFERENCE_COUNT] for texts in references]
    reference_variant = f"{_REFERENCE_COUNT} raw references"
    scores: dict[str, dict[str, Any]] = {}
    for order in (1, 4):
        bleu = BLEU(lowercase=True, force=True, smooth_method="none", max_ngram_order=order)
        value = bleu.corpus_score(predictions, list(zip(*padded_references, strict=True))).score
        scores[f"bleu_{order}"] = {
            "value": value,
            "variant": f"{reference_variant}; sacreBLEU, corpus, {bleu.get_signature()}",
        }
    rouge = RougeScorer(["rougeL"])
    f1_scores = [
        rouge.score_multi(texts, prediction)["rougeL"].fmeasure
        for prediction, texts in zip(predictions, padded_references, strict=True)
    ]
    variant = f"{reference_variant}; rouge-score {version('rouge-score')}, F1 of the best reference, no stemming"
    scores["rouge_l"] = {"value": 100 * sum(f1_scores) / len(f1_scores), "variant": variant}
    if bert_model:
        value, variant = _compute_bert_score(predictions, padded_references, bert_model, select_device(device))
        scores["bert_score"] = {"value": value, "variant": f"{reference_variant}; {variant}"}
    return scores


def _compute_bert_score(
    predictions: Sequence[str], references: list[list[str]], model: str, device: torch.device
) -> tuple[float, str]:
    with wrap_errors(_MISSING_EXTRA_MESSAGE, ImportError):
        import bert_score

    # bert-score indexes its layers and baselines by legacy model names, without the organization prefix.
    package = Path(bert_score.__file__).parent
    baseline_names = [
        name for name in (model, model.rpartition("/")[2]) if (package / f"rescale_baseline/en/{name}.tsv").is_file()
    ]
    if not baseline_names:
        raise MogicError(f"bert-score has no baseline for {model!r}; use {BERT_MODEL} or FacebookAI/roberta-base")
    layer = bert_score.utils.model2layers[baseline_names[0]]
    baseline = package / f"rescale_baseline/en/{baseline_names[0]}.tsv"
    options = {"idf": True, "nthreads": 0, "lang": "en", "rescale_with_baseline": True, "baseline_path": baseline}
    with suppress_loading_logs(), wrap_errors(f"cannot load BERTScore's model {model!r} from huggingface.co", OSError):
        scorer = bert_score.BERTScorer(model, layer, device=str(device), **options)
        if "roberta" in model:  # bert-score asks for a leading space on every call, which transformers 5 ignores.
            scorer._tokenizer = transformers.AutoTokenizer.from_pretrained(model, add_prefix_space=True)
    scorer.compute_idf([text for texts in references for text in texts])
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # bert-score wraps a read-only array.
        *_, f1 = scorer.score([text.strip() or "." for text in predictions], references)
    return 100 * f1.mean().item(), f"bert-score {version('bert-score')}, {model} layer {layer}, idf, rescaled, F1"
