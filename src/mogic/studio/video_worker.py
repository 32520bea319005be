"""The process that renders an MP4 or GIF: `python -m mogic.studio.video_worker INPUT OUTPUT`.

It prints the progress from 0 to 1 at each frame, and exits with a message on standard error if it fails.
"""

import sys
from functools import partial
from pathlib import Path

from mogic.animation import Motion
from mogic.errors import MogicError
from mogic.io import write_export
from mogic.io.export import Export, WriteOptions


def render_video(input_path: str, output_path: str) -> None:
    """Write the motion in `input_path` to `output_path`."""
    write_export(Export(Motion.load(input_path), WriteOptions(), partial(print, flush=True)), Path(output_path))


if __name__ == "__main__":
    try:
        render_video(*sys.argv[1:])
    except MogicError as error:
        sys.exit(str(error))
