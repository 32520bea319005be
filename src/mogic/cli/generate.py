"""`mogic generate` and `mogic timeline`."""

import csv
import unicodedata
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from mogic.cli.constraints import read_constraint_options, read_write_options, validate_clip_constraints
from mogic.cli.option_groups import CONSTRAINTS, SAMPLING, VISUAL_INPUT, WRITING, add_option_groups
from mogic.cli.options import (
    Device,
    Force,
    Loop,
    Model,
    Outputs,
    Raw,
    Seed,
    load_model,
    print_random_seed,
    show_progress,
)
from mogic.errors import MogicError, wrap_errors
from mogic.validation import (
    MAX_MOTIONS,
    parse_timeline_step,
    resolve_seed,
    validate_durations,
    validate_prompt,
    validate_prompts,
    validate_timeline,
)

if TYPE_CHECKING:
    from mogic.inference import MoGIC
    from mogic.inference.options import VisualOptions
    from mogic.tracking import PoseTrack

_STRUCTURED_SUFFIXES = (".json", ".jsonl", ".rtf")
_TABLE_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_HEADER_NAMES = ("prompt", "caption", "text", "description")


@add_option_groups(CONSTRAINTS, VISUAL_INPUT, WRITING, SAMPLING)
def generate(
    context: Context,
    prompt: Annotated[str | None, Argument(help='What the person does, such as "a person waves".')] = None,
    output: Outputs = None,
    prompt_file: Annotated[
        Path | None, Option("--prompts", help="A UTF-8 text file with one prompt per line, instead of PROMPT.")
    ] = None,
    seconds: Annotated[float | None, Option(help="The duration.", show_default="the video's, or predicted")] = None,
    seed: Seed = None,
    loop: Loop = False,
    raw: Raw = False,
    count: Annotated[int, Option(min=1, help="Variations of each prompt. Their files are numbered.")] = 1,
    comparison: Annotated[
        Path | None,
        Option("--compare", metavar="FILE.mp4", help="Also write --video and the first motion side by side."),
    ] = None,
    model: Model = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Generate motion from a description, a video, images or constraints."""
    from mogic.cli.outputs import OutputWriter

    visual_input = VISUAL_INPUT.get_options(context)
    constraint_options, constraint_set = read_constraint_options(context)
    if (prompt is not None and prompt_file) or (prompt is None and not (prompt_file or visual_input or constraint_set)):
        raise MogicError(
            "give either a prompt, such as 'a person waves', or a file of them with --prompts, --video or a constraint"
        )
    prompts = validate_prompts(_read_prompts(prompt_file) if prompt_file else [prompt], optional=True)
    validate_durations(seconds, 1)
    if seconds or "video" not in visual_input:
        validate_clip_constraints(constraint_set, seconds, loop)
    resolved_seed = resolve_seed(seed)
    if (motion_count := len(prompts) * count) > MAX_MOTIONS:
        raise MogicError(f"{motion_count:,} motions were requested; the limit for one command is {MAX_MOTIONS:,}")
    prompts = [text for text in prompts for _ in range(count)]
    write_options = read_write_options(context, constraint_set)
    writer = OutputWriter(output, [text or "motion" for text in prompts], force, write_options)
    if comparison:
        _check_comparison(comparison, visual_input, output or [], force)
    loaded_model = load_model(model, device)
    track = _track_for_comparison(loaded_model, visual_input) if comparison else None
    if track:
        visual_input = {"video": track, "loose_video": visual_input.get("loose_video", False)}
    with show_progress("Following the person") as report_progress:
        visual_input["progress"] = report_progress
        motions = loaded_model.stream(
            prompts,
            seconds=seconds,
            seed=resolved_seed,
            loop=loop,
            clean=not raw,
            **constraint_options,
            **visual_input,
            **SAMPLING.get_options(context),
        )
        print_random_seed(seed, resolved_seed)
        first_motion = next(remaining_motions := iter(motions))
        writer.write_motions(chain([first_motion], remaining_motions))
    if comparison and track:
        from mogic.tracking import write_comparison

        with show_progress("Rendering the comparison") as report_progress:
            write_comparison(track, first_motion, comparison, overwrite=force, progress=report_progress)
        print(comparison)


@add_option_groups(CONSTRAINTS, WRITING, SAMPLING)
def timeline(
    context: Context,
    steps: Annotated[list[str], Argument(metavar="STEP...", help='PROMPT:SECONDS, such as "sit down:3", or PROMPT.')],
    output: Outputs = None,
    seed: Seed = None,
    loop: Loop = False,
    raw: Raw = False,
    model: Model = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Generate one continuous motion from several prompts, in order."""
    from mogic.cli.outputs import OutputWriter

    timeline_steps = [parse_timeline_step(step) for step in steps]
    prompts, durations = validate_timeline(timeline_steps)
    constraint_options, constraint_set = read_constraint_options(context)
    if all(durations):
        validate_clip_constraints(constraint_set, sum(filter(None, durations)), loop)
    resolved_seed = resolve_seed(seed)
    write_options = read_write_options(context, constraint_set)
    writer = OutputWriter(output, [" ".join(prompts)], force, write_options)
    motion = load_model(model, device).timeline(
        timeline_steps,
        seed=resolved_seed,
        loop=loop,
        clean=not raw,
        **constraint_options,
        **SAMPLING.get_options(context),
    )
    print_random_seed(seed, resolved_seed)
    writer.write_motions([motion])


def _check_comparison(path: Path, visual_input: VisualOptions, outputs: list[Path], overwrite: bool) -> None:
    from mogic.io.video import list_image_inputs
    from mogic.tracking.comparison import check_comparison_path

    video = visual_input.get("video")
    if not isinstance(video, str | Path) or list_image_inputs(video, visual_input.get("images")) is not None:
        raise MogicError("--compare requires a video file as --video")
    if path.resolve() in (other.resolve() for other in (Path(video), *outputs)):
        raise MogicError(f"{path} is named twice")
    check_comparison_path(path, overwrite)


def _track_for_comparison(model: MoGIC, visual_input: VisualOptions) -> PoseTrack:
    from mogic.tracking import track_video

    if not model.config.uses_keypoints:
        raise MogicError("--compare requires a model that follows keypoints: one with controls and no frame embeddings")
    with show_progress("Tracking the person") as report_progress:
        return track_video(str(visual_input["video"]), visual_input.get("video_person"), report_progress)


def _read_prompts(path: Path) -> list[str]:
    """Return the non-blank lines of a text file, with normalized whitespace."""
    with wrap_errors(f"cannot read {path} as UTF-8 text", OSError, UnicodeError):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    suffix = path.suffix.lower()
    if suffix in _STRUCTURED_SUFFIXES:
        raise MogicError(f"--prompts takes plain text with one prompt per line, not a {suffix} file ({path})")
    prompts = []
    for line_number, line in enumerate(lines, 1):
        subject = f"line {line_number} of {path}"
        text = _parse_single_cell(line, _TABLE_DELIMITERS[suffix], subject) if suffix in _TABLE_DELIMITERS else line
        if not (prompt := " ".join(text.split())):
            continue
        if any(unicodedata.category(character) == "Cc" for character in prompt):
            raise MogicError(f"{subject} contains a control character; save the file as UTF-8 text")
        validate_prompt(prompt, subject)
        prompts.append(prompt)
    if not prompts:
        raise MogicError(f"{path} contains no prompts")
    if prompts[0].lower().removesuffix("s") in _HEADER_NAMES:
        raise MogicError(f"{path} starts with the header {prompts[0]!r}; remove it, since every line is a prompt")
    return prompts


def _parse_single_cell(line: str, delimiter: str, subject: str) -> str:
    """Return the unquoted cell of a table row. A second column is an error, since it would become prompt text."""
    with wrap_errors(f"cannot parse {subject}", csv.Error):
        cells = [cell for cell in next(csv.reader([line], delimiter=delimiter, strict=True)) if cell.strip()]
    if len(cells) > 1 or (";" in line and not line.startswith('"')):
        raise MogicError(f"{subject} has several columns; --prompts takes one prompt per line, as in a .txt file")
    return "".join(cells)
