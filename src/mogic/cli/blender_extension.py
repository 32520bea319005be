"""`mogic blender-extension`."""

import zipfile
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Option

from mogic.cli.options import Force
from mogic.errors import MogicError
from mogic.files import check_writable, write_atomically


def blender_extension(
    output: Annotated[Path, Option("--output", "-o", help="The .zip file to create.")] = Path("mogic.zip"),
    force: Force = False,
) -> None:
    """Write the extension for Blender 4.2 or later, to install with Preferences > Add-ons > Install from Disk."""
    if output.suffix.lower() != ".zip":
        raise MogicError(f"a Blender extension is a .zip file, not {output}")
    check_writable(output, force)
    # The package imports bpy, so its files are read without importing it.
    sources = sorted((files("mogic") / "blender_extension").iterdir(), key=lambda source: source.name)
    with write_atomically(output) as path, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for source in sources:
            if source.name.endswith((".py", ".toml")):
                archive.writestr(source.name, source.read_bytes())
    print(output)
