"""Single options and helpers that several commands share."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from mogic.inference import MoGIC

DatasetDirectory = Annotated[Path, Argument(help="A directory built by `mogic data build`.")]
Force = Annotated[bool, Option("--force", "-f", help="Overwrite existing output.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps.", show_default="a CUDA GPU if there is one")]
Model = Annotated[str | None, Option(help="A model directory or Hugging Face id.", show_default="the bundled model")]
Evaluator = Annotated[
    Path | None,
    Option(
        help="A directory from `mogic train-evaluator`, or with MARDM's evaluators.", show_default="the bundled one"
    ),
]
Raw = Annotated[bool, Option("--raw", help="Skip the clean-up of bone lengths, foot sliding and floor contact.")]
Loop = Annotated[bool, Option("--loop", help="Make the motion cyclic.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same motion.", show_default="random")]
_OUTPUT_HELP = (
    "An output file or an existing directory. Repeat it for several. The suffix selects the format: "
    ".glb, .gltf, .vrma, .fbx, .bvh, .npz, .smpl.npz, .npy, .json, .gif or .mp4."
)
RequiredOutputs = Annotated[list[Path], Option("--output", "-o", help=_OUTPUT_HELP)]
Outputs = Annotated[
    list[Path] | None,
    Option("--output", "-o", help=_OUTPUT_HELP, show_default=".npz, .bvh and .gif in the working directory"),
]
EditOutputs = Annotated[
    list[Path] | None,
    Option("--output", "-o", help=_OUTPUT_HELP, show_default="the input's format, .npz, .bvh and .gif"),
]
MotionFile = Annotated[
    Path,
    Argument(
        metavar="MOTION",
        help="A .bvh, .glb, .gltf, .vrma or .fbx animation, or joints, features or SMPL parameters as arrays.",
    ),
]


def load_model(source: str | None, device: str | None) -> MoGIC:
    """Import torch and load the model of `--model` onto `--device`."""
    from mogic.inference import MoGIC

    return MoGIC.from_pretrained(source, device=device)


def print_random_seed(requested_seed: int | None, resolved_seed: int) -> None:
    """Print `resolved_seed` to stderr if the user requested none."""
    if requested_seed is None:
        print(f"Seed {resolved_seed}", file=sys.stderr)


def track_progress[Item](items: Iterable[Item], total: int) -> Iterable[Item]:
    """Yield `items`, with a progress bar of `total` steps if stderr is a terminal."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, "", total, console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback for the completed ratio of a task. A bar appears at its first call if stderr is a terminal."""
    with ExitStack() as stack:
        update_bar: Callable[..., None] | None = None

        def report_progress(ratio: float) -> None:
            nonlocal update_bar
            if update_bar is None and ratio < 1 and sys.stderr.isatty():
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
                update_bar = partial(bar.update, bar.add_task(description, total=1))
            if update_bar is not None:
                update_bar(completed=ratio)
            if ratio >= 1:
                stack.close()

        yield report_progress


def drop_unset(**options: Any) -> dict[str, Any]:
    """Return the `options` that are not None, so that the API's defaults apply to the rest."""
    return {name: value for name, value in options.items() if value is not None}
