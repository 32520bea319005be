"""The paper's ablations at a small, equal budget: python recipes/ablations.py DATASET DIRECTORY --help

Each run is kept in DIRECTORY with its report, so the same command resumes.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from joblib import Parallel, delayed
from scipy.stats import t

from mogic.evaluation import evaluate
from mogic.files import write_atomically
from mogic.models.config import DINOV2
from mogic.training import ABLATIONS, train

SMALL = {
    "model.vision.encoder": DINOV2,
    "model.transformer.width": 128,
    "model.transformer.layers": 3,
    "model.transformer.feed_forward": 384,
    "model.transformer.dropout": 0,
    "model.head.width": 192,
    "model.intention.layers": 2,
    "model.intention.dropout": 0,
    "generator.batch": 32,
    "generator.learning_rate": 3e-3,
    "generator.noise_draws": 2,
    "generator.intention_weight": 1,
    "generator.caption_weight": 0,
    "generator.reworded": 0,
    "generator.validate_every": 100_000,
    "generator.workers": 0,
}
"""A small version of the base preset, with frame embeddings, the paper's loss and only written captions."""
VARIANTS = {
    "full": "Table 1: FID 0.070, top 3 0.835. Table 2: 0.185, 0.917",
    "no-intention": "Table 1: FID 0.108, top 3 0.826. Table 2, also without vision: 0.201, 0.908",
    "caption-loss": "Table 2, also without vision: FID 0.198, top 3 0.919",
    "no-vision": "Table 2: FID 0.134, top 3 0.926; with vision and then fine-tuned, 0.123, 0.924",
    "experts-0": "Figure 4: the worst retrieval",
    "experts-1": "Figure 4: FID falls with each expert",
    "experts-3": "Figure 4: the lowest FID; retrieval peaks at two",
}
"""Each with what the paper finds."""
SCORES = {"fid": "FID", "r_precision_3": "R-precision, top 3", "matching": "Matching"}


def train_variant(
    directory: Path, variant: str, seed: int, dataset: Path, evaluator: Path | None, **options: Any
) -> dict[str, float]:
    model, path = directory / f"{variant}-{seed}", directory / f"{variant}-{seed}.json"
    if not path.exists():
        ablations = [] if variant == "full" else [variant]
        own = {name for ablation in ablations for name in ABLATIONS[ablation]}
        settings = {name: value for name, value in SMALL.items() if name not in own} | options.pop("settings")
        if not train(dataset, model, ablations=ablations, settings=settings | {"seed": seed}, quiet=True, **options):
            raise typer.Exit(130)
        skipped = ("multimodality", "reconstruction", "baseline", "novelty", "obedience")
        report = evaluate(dataset, model, evaluator=evaluator, repeats=3, skip=skipped, rounds=5)
        with write_atomically(path) as draft:
            draft.write_text(json.dumps(report, indent=2), encoding="utf-8")
    return {name: score["mean"] for name, score in json.loads(path.read_bytes())["metrics"]["model"].items()}


def main(
    dataset: Path,
    directory: Path,
    autoencoder_from: str = "bundled",
    evaluator: Path | None = None,
    steps: int = 900,
    seeds: Annotated[int, typer.Option(min=2)] = 3,
    renderings: int = 2,
    clips_with_frames: int = 1100,
    cache: Path | None = None,
    jobs: int = 1,
) -> None:
    """Train and score every variant with every seed, and print a table."""
    options = {
        "autoencoder_from": autoencoder_from,
        "cache": cache or directory / "cache",
        "settings": {
            "generator.steps": steps,
            "generator.renderings": renderings,
            "generator.clips_with_frames": clips_with_frames,
        },
    }
    work = (
        delayed(train_variant)(directory, name, seed, dataset, evaluator, **options)
        for name in VARIANTS
        for seed in range(seeds)
    )
    scores = np.reshape([[one[name] for name in SCORES] for one in Parallel(jobs)(work)], (len(VARIANTS), seeds, -1))
    print(format_table(scores))


def format_table(scores: np.ndarray) -> str:
    """From scores (variants, seeds, SCORES): each mean, and its difference from the first variant with a 95% interval.

    Runs with one seed share their batches, and so their luck. The noise is what neither variant nor seed explains.
    """
    (variants, seeds, _), means = scores.shape, scores.mean(1)
    residuals, freedom = scores - means[:, None] - scores.mean(0) + means.mean(0), (variants - 1) * (seeds - 1)
    margins = t.ppf(0.975, freedom) * np.sqrt(2 * np.square(residuals).sum((0, 1)) / freedom / seeds)
    lines = [f"| Variant | {' | '.join(SCORES.values())} | The paper |", f"|{' --- |' * (len(SCORES) + 2)}"]
    for row, (variant, finding) in enumerate(VARIANTS.items()):
        cells = (
            f"{mean:.3f}" + (f" ({mean - full:+.3f} ± {margin:.3f})" if row else "")
            for mean, full, margin in zip(means[row], means[0], margins, strict=True)
        )
        lines.append(f"| {variant} | {' | '.join(cells)} | {finding} |")
    return "\n".join(lines)


if __name__ == "__main__":
    typer.run(main)
