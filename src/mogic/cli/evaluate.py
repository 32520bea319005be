"""`mogic evaluate`."""

import json
import re
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from mogic.cli.option_groups import SAMPLING, add_option_groups
from mogic.cli.options import DatasetDirectory, Device, Evaluator, Force, Model, track_progress
from mogic.errors import MogicError, wrap_errors
from mogic.files import check_writable, write_atomically

_TABLE_A1 = [(17, 20), (17, 10), (17, 8), (17, 5), (17, 2), (5, 10), (10, 10), (25, 10)]
_EXTERNAL_PANEL = "Another method's output"
_PARTS = "multimodality, reconstruction, baseline, novelty, obedience, words or bertscore"


@add_option_groups(SAMPLING)
def evaluate(
    context: Context,
    dataset: DatasetDirectory,
    output: Annotated[Path | None, Option("--output", "-o", help="A JSON file for the report.")] = None,
    sheet: Annotated[
        Path | None, Option(help="A PNG file for a contact sheet.", show_default="beside the report")
    ] = None,
    model: Model = None,
    task: Annotated[
        list[str] | None,
        Option(help="text, video, inbetween, intention, caption, control or all.", show_default="text"),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="ROUNDSxSTEPS", help="Also score and time these settings, or the paper's: paper."),
    ] = None,
    evaluator: Evaluator = None,
    split: Annotated[str, Option(help="test, val or train. Tune on val.")] = "test",
    repeats: Annotated[int | None, Option(show_default="5, or 20 with MARDM's evaluators", help="Repeats.")] = None,
    seed: Annotated[int, Option(help="Seeds the item sampling and the noise.")] = 0,
    skip: Annotated[list[str] | None, Option(help=f"Omit {_PARTS}. Repeat it for several.")] = None,
    device: Device = None,
    force: Force = False,
    list_prompts: Annotated[
        Path | None, Option(help="Only write a CSV of the prompts to generate from.", rich_help_panel=_EXTERNAL_PANEL)
    ] = None,
    motions: Annotated[
        Path | None, Option(help="A directory of motions to score.", rich_help_panel=_EXTERNAL_PANEL)
    ] = None,
    captions: Annotated[
        Path | None, Option(help="A table of captions to score.", rich_help_panel=_EXTERNAL_PANEL)
    ] = None,
    bert_model: Annotated[
        str | None, Option(help="BERTScore's model.", show_default="FacebookAI/roberta-large")
    ] = None,
) -> None:
    """Score a model, or another method's output, against real motion."""
    if output and output.suffix.lower() != ".json":
        raise MogicError(f"the report must be a .json file, not {output}")
    pairs = [pair for value in sweep or [] for pair in _parse_sweep(value)]
    sheet = sheet or (output and output.with_suffix(".png"))
    for file in filter(None, (output, sheet, list_prompts)):
        check_writable(file, force)

    from mogic import evaluation
    from mogic.cli.tables import show_report
    from mogic.data import Dataset
    from mogic.data.index import validate_split
    from mogic.evaluation.captions import BERT_MODEL
    from mogic.evaluation.external_outputs import write_prompts

    if list_prompts:
        data = Dataset(dataset)
        write_prompts(data, data.clips(validate_split(split)), list_prompts)
        print(list_prompts)
        return
    report = evaluation.evaluate(
        dataset,
        model,
        tasks=task or ("text",),
        motions=motions,
        captions=captions,
        evaluator=evaluator,
        repeats=repeats,
        bert_model=bert_model or BERT_MODEL,
        split=validate_split(split),
        sweep=pairs,
        seed=seed,
        skip=skip or (),
        sheet=sheet,
        overwrite=force,
        device=device,
        track=lambda seeds: track_progress(seeds, len(seeds)),
        **SAMPLING.get_options(context),
    )
    show_report(report)
    if output:
        with wrap_errors(f"cannot write {output}", OSError), write_atomically(output) as temporary_path:
            temporary_path.write_text(json.dumps(report, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    for file in filter(None, (output, sheet)):
        print(file)


def _parse_sweep(value: str) -> list[tuple[int, int]]:
    if value.lower() == "paper":
        return _TABLE_A1
    if not (match := re.fullmatch(r"(\d+)x(\d+)", value.lower())):
        raise MogicError(f"a sweep is ROUNDSxSTEPS, such as 17x10, or paper, not {value!r}")
    return [(int(match[1]), int(match[2]))]
