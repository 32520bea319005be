"""The `mogic` command: a thin shell over the API. Each command imports its dependencies when it runs."""

import atexit
import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from mogic.cli import blender_extension, convert, data, edit, evaluate, generate, moveset, studio, train
from mogic.cli.option_groups import GroupedCommand
from mogic.errors import MogicError, MogicWarning

_INTERRUPTED_EXIT_CODE = 130
_GC_THRESHOLD = 100_000

app = typer.Typer(
    help="3D human motion from text, video and other motion.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    *(generate.generate, generate.timeline, moveset.moveset, convert.convert, convert.clean, studio.studio),
    *(edit.inbetween, edit.transition, edit.loop, edit.caption, edit.intent),
    *(train.train, train.train_evaluator, train.export, evaluate.evaluate),
    blender_extension.blender_extension,
):
    app.command(cls=GroupedCommand)(command)
app.add_typer(data.app, name="data")


def main() -> None:
    """Run the command line. Errors and warnings about the input are printed to stderr as one line each."""
    # Garbage collection over the objects of imported libraries, at start-up and at exit, is a fifth of a cold start.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    try:
        with _print_warnings():
            app()
    except (MogicError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_EXIT_CODE)


def _skip_final_collection() -> None:
    if "torch" not in sys.modules:  # Its native extensions would report their uncollected objects as leaks.
        gc.freeze()


@contextmanager
def _print_warnings() -> Iterator[None]:
    """Print each distinct `MogicWarning` once, without a source location. Other warnings keep their format."""
    printed_lines = set[str]()
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *location: Any) -> None:
        if not issubclass(category, MogicWarning):
            show_other_warning(message, category, *location)
        elif (line := " ".join(str(message).splitlines())) not in printed_lines:
            printed_lines.add(line)
            print(f"Warning: {line}", file=sys.stderr)

    with warnings.catch_warnings(action="always", category=MogicWarning):
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield
