"""`mogic data`."""

import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

from mogic.cli.option_groups import DATASET_READING, GroupedCommand, add_option_groups
from mogic.cli.options import DatasetDirectory, Device, Force, drop_unset, track_progress

app = Typer(help="Build, caption and inspect data sets.", no_args_is_help=True)
_MAX_LISTED_ITEMS = 20
_COLUMNS = ("takes", "clips", "captions", "frames")


@app.command(cls=GroupedCommand)
@add_option_groups(DATASET_READING)
def build(
    context: Context,
    source: Annotated[Path, Argument(help="A directory of takes, HumanML3D's or KIT-ML's root, or a .toml recipe.")],
    output: Annotated[Path, Option("--output", "-o", help="The data set directory to create or update.")],
    captions: Annotated[
        list[Path] | None,
        Option(help="A CSV, TSV, JSON Lines or BABEL file. Repeat it for several.", show_default="SOURCE/captions.csv"),
    ] = None,
    model_captions: Annotated[
        list[Path] | None, Option(help="A table of model-labelled captions, used only in train. Repeat it for several.")
    ] = None,
    fps: Annotated[float | None, Option(help="The data set's frame rate.", show_default="20")] = None,
    max_seconds: Annotated[float | None, Option(help="The longest clip.", show_default="10")] = None,
    frames: Annotated[
        bool | None, Option(help="One image per second, from a take's video or else rendered.", show_default="frames")
    ] = None,
    frame_size: Annotated[int | None, Option(help="The images' longer side.", show_default="224")] = None,
    video_model: Annotated[
        str | None, Option(help="The model that recovers takes from videos.", show_default="the bundled model")
    ] = None,
    workers: Annotated[int | None, Option(min=1, help="Processes.", show_default="one per core")] = None,
    force: Force = False,
) -> None:
    """Build a data set from motion files or videos, with captions. A repeated build converts only what changed."""
    from mogic import data
    from mogic.data.build import SkippedItemsWarning

    reading = DATASET_READING.get_options(context)
    settings = drop_unset(
        fps=fps,
        max_seconds=max_seconds,
        frames=frames,
        frame_size=frame_size,
        model_captions=model_captions or None,
        video_model=video_model,
    )
    settings |= {"source_fps" if name == "fps" else name: value for name, value in reading.items()}
    with warnings.catch_warnings(action="ignore", category=SkippedItemsWarning):  # The summary lists the items.
        dataset = data.build(
            source, output, captions or [], overwrite=force, workers=workers, track=track_progress, **settings
        )
    _print_summary(data.stats(dataset))


@app.command()
def synthesize(
    dataset: DatasetDirectory,
    output: Annotated[Path, Option("--output", "-o", help="The data set directory to create.")],
    clips: Annotated[int | None, Option(help="How many to write.", show_default="4 per training clip")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same clips.")] = 0,
    force: Force = False,
) -> None:
    """Write a data set of computed captions and composed motion, for `mogic train --add-data`."""
    from mogic import data

    synthetic = data.synthesize(dataset, output, clips=clips, seed=seed, overwrite=force, track=track_progress)
    _print_summary(data.stats(synthetic))


@app.command()
def stats(
    dataset: DatasetDirectory,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    plot: Annotated[Path | None, Option(help="Also draw the clips by t-SNE, into this .png.")] = None,
    force: Force = False,
) -> None:
    """Count a data set's hours, clips, captions and frames, by split, subset and source."""
    from mogic import data

    statistics = data.stats(opened := data.Dataset(dataset))
    if plot:
        data.plot(opened, plot, overwrite=force)
    if as_json:
        print(json.dumps(statistics, indent=2))
    else:
        _print_summary(statistics)


@app.command()
def annotate(
    dataset: DatasetDirectory,
    model: Annotated[
        str, Option(help="A vision-language model: a Hugging Face id, a directory, or the endpoint's name.")
    ],
    endpoint: Annotated[str | None, Option(help="An OpenAI-compatible base URL. The frames are sent to it.")] = None,
    key_variable: Annotated[
        str | None, Option(help="The environment variable with the endpoint's key.", show_default="MOGIC_API_KEY")
    ] = None,
    instruction: Annotated[str | None, Option(help="What to ask.", show_default="what the paper asks")] = None,
    limit: Annotated[int | None, Option(help="At most this many clips.")] = None,
    workers: Annotated[int, Option(help="Requests to the endpoint at once.")] = 4,
    device: Device = None,
) -> None:
    """Have a model caption the clips that have no caption. The same command again resumes."""
    from mogic import data

    options = drop_unset(
        endpoint=endpoint, key_variable=key_variable, instruction=instruction, limit=limit, device=device
    )
    result = data.annotate(dataset, model, workers=workers, track=track_progress, **options)
    print(f"{result.labelled} clips are newly model-labelled; check them with `mogic data review`")
    _print_items("got no caption, and the next run tries them again", result.failed)
    if result.failed:
        raise Exit(1)


@app.command()
def review(
    dataset: DatasetDirectory,
    accept: Annotated[list[int] | None, Option(help="A label's number. Repeat it for several.")] = None,
    reject: Annotated[list[int] | None, Option(help="A label's number. Repeat it for several.")] = None,
    correct: Annotated[
        tuple[int, str] | None, Option(metavar="N TEXT", help="A label's number and its new text.")
    ] = None,
    show_all: Annotated[bool, Option("--all", help="List decided labels too.")] = False,
) -> None:
    """List the model-labelled captions that await review, or decide on some. They are in DATASET/labels.csv."""
    from mogic import data

    data.Dataset(dataset)
    decided_numbers = [*(accept or []), *(reject or []), *(correct[:1] if correct else [])]
    if decided_numbers:
        data.review(dataset, accept=accept or [], reject=reject or [], correct=dict([correct]) if correct else None)
    labels = dict(enumerate(data.read_labels(dataset), 1))
    listed_numbers = sorted(set(decided_numbers)) or [
        n for n, label in labels.items() if show_all or label.status == "pending"
    ]
    for number in listed_numbers:
        label = labels[number]
        print(f"{number}. [{label.status}] {label.file}, {label.start:g} s to {label.end:g} s: {label.caption}")
    if not listed_numbers:
        print("No caption awaits review. `mogic data annotate` writes model-labelled ones.", file=sys.stderr)


def _print_summary(statistics: dict[str, Any]) -> None:
    rows = [*statistics["splits"].items(), *statistics["subsets"].items()]
    if len(sources := statistics["sources"]) > 1:
        rows += [(f"{source} {name}", row) for source, subsets in sources.items() for name, row in subsets.items()]
    width = max(len(name) for name, _ in rows)
    print(" " * width + "".join(f"{column:>11}" for column in (*_COLUMNS, "hours")))
    for name, row in rows:
        print(f"{name:<{width}}" + "".join(f"{row[column]:>11,}" for column in _COLUMNS) + f"{row['hours']:>11.2f}")
    labelled = f", {count:,} captions model-labelled" if (count := statistics["model_labelled"]) else ""
    print(f"{statistics['fps']:g} fps, {statistics['features']} features{labelled}")
    _print_items("left out (`mogic data stats --json` lists them all)", statistics["left_out"])


def _print_items(title: str, items: list[str]) -> None:
    if items:
        print(f"{len(items)} {title}:", *items[:_MAX_LISTED_ITEMS], sep="\n  ", file=sys.stderr)
