"""`mogic moveset`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from mogic.cli.option_groups import WRITING, add_option_groups
from mogic.cli.options import Device, Model


@add_option_groups(WRITING)
def moveset(
    context: Context,
    file: Annotated[Path, Argument(help="A TOML file that defines the clips.")],
    output: Annotated[
        Path, Option("--output", "-o", help="A .glb, .gltf or .fbx for all clips, or a directory for a file each.")
    ],
    file_format: Annotated[
        str | None,
        Option("--format", help="The suffix of the files in a directory.", show_default="the character's, or glb"),
    ] = None,
    model: Model = None,
    device: Device = None,
    force: Annotated[
        bool, Option("--force", "-f", help="Also replace files that no earlier build wrote, or that were modified.")
    ] = False,
) -> None:
    """Build a set of clips that share an idle pose. A rerun regenerates only what changed."""
    from mogic.movesets import build_move_set

    result = build_move_set(
        file,
        output,
        model=model,
        device=device,
        file_format=file_format,
        overwrite=force,
        **WRITING.get_options(context),
    )
    print(f"Generated {len(result.generated)} of {len(result.clips)} clips.", file=sys.stderr)
    for path in result.written:
        print(path)
