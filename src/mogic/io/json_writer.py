"""Writing JSON: what the native file holds, and the times at which the feet land and lift."""

import json
from pathlib import Path

from mogic.io.export import Export
from mogic.io.npz import encode_positions


def write(export: Export, path: Path) -> None:
    content = export.get_metadata() | encode_positions(export.motion)
    content["joints"] = content["joints"].astype(float).round(5).tolist()
    path.write_text(json.dumps({name: value for name, value in content.items() if value is not None}), encoding="utf-8")
