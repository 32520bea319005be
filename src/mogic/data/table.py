"""Reading and writing caption tables, in the CSV dialects that spreadsheets save."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mogic.data.index import SPLITS, Split
from mogic.errors import MogicError, wrap_errors
from mogic.files import write_atomically

_COLUMN_ALIASES = {
    "file": ("filename", "file name", "path", "filepath", "file path", "motion id"),
    "caption": ("captions", "text", "description", "prompt", "caption 1", "text 1", "description 1"),
    "start": ("begin", "from", "t start", "time start", "start t"),
    "end": ("stop", "finish", "to", "until", "t end", "time end", "end t"),
    "duration": (),
    "split": ("set", "subset", "partition", "data split", "dataset split"),
}
_CANONICAL_COLUMNS = {alias: name for name, aliases in _COLUMN_ALIASES.items() for alias in aliases}
_ROW_COLUMNS = ("file", "caption", "start", "end", "split")
_TIME_COLUMN = re.compile(r"(start|begin|from|end|stop|finish|to|duration)( ?time)?( ?[(\[]?(s|secs?|seconds)[)\]]?)?")
_SECONDS = re.compile(
    r"(?:(?:(\d+):)?(\d+):(?=[0-5]\d(?!\d)))?\+?(\d*\.?\d+(?:e[-+]?\d+)?|\d+\.) ?(?:s|secs?|seconds?)?"
)
SPLIT_ALIASES: dict[str, Split] = {
    **{split: split for split in SPLITS},
    **{"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"},
}
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20


@dataclass(frozen=True)
class Row:
    """One caption of a motion file.

    Attributes:
        where: the file and line that the row was read from, for messages.
        file: the motion file, as the row names it.
        caption: None if the row only assigns a split.
        start: in seconds.
        end: in seconds, or None for the end of the take.
        others: the values of all other columns, by normalized column name.
        cells: each cell with its header as written, in the table's order.
        model_labelled: whether a model wrote the caption.
    """

    where: str
    file: str
    caption: str | None
    start: float
    end: float | None
    split: Split | None
    others: dict[str, str] = field(default_factory=dict)
    cells: tuple[tuple[str, str], ...] = ()
    model_labelled: bool = False


def read_text(path: Path) -> str:
    """Read the UTF-8 file `path`, with universal newlines."""
    with wrap_errors(f"cannot read {path}", OSError):
        content = path.read_bytes()
    with wrap_errors(f"{path} is not UTF-8 text; save it as UTF-8", UnicodeError):
        text = io.StringIO(content.decode("utf-8-sig"), newline=None).read()
    if "\0" in text:
        raise MogicError(f"{path} contains NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    return text


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows` to `path` as CSV, atomically.

    A cell that a spreadsheet would evaluate as a formula gets a leading space, which `read_table` strips.
    """
    with (
        wrap_errors(f"cannot write {path}", OSError),
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        csv.writer(file).writerows(map(_escape_formula, row) for row in [header, *rows])


def read_table(path: Path, *, may_be_empty: bool = False) -> list[Row]:
    """Read a table with the columns `file` and `caption`, and optionally `start`, `end` and `split`.

    Args:
        path: a UTF-8 file delimited by commas, semicolons, tabs or bars.
        may_be_empty: if True, accept a header with no rows.

    Raises:
        MogicError: the header is missing or a cell is invalid. The message names the line.
    """
    lines = io.StringIO(read_text(path)).readlines()
    header_line, delimiter, header = _find_header(path, lines)
    with wrap_errors(f"{path}, line {header_line}"):
        columns = normalize_columns(header)
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    line_number = header_line + 1
    try:
        for raw_cells in reader:
            location = f"{path}, line {line_number}"
            line_number = header_line + reader.line_num + 1
            cells = [cell.strip() for cell in raw_cells]
            if any(cells) and [cell.lstrip("\ufeff") for cell in cells] != header:
                with wrap_errors(location):
                    rows.append(parse_row(location, header, columns, cells))
    except csv.Error as error:
        raise MogicError(f"{path}, line {line_number}: a quotation mark is misplaced ({error})") from error
    if not rows and not may_be_empty:
        raise MogicError(f"{path} has a header but no rows")
    return rows


def normalize_columns(header: Sequence[str]) -> list[str]:
    """Map the cells of `header` to canonical column names, such as "startTime" and "From (s)" to "start".

    An alias is not applied if the header also has the canonical name.

    Raises:
        MogicError: two cells map to one canonical name.
    """
    columns = _resolve_aliases(header)
    for name in _COLUMN_ALIASES:
        if len(duplicates := [cell for cell, column in zip(header, columns, strict=True) if column == name]) > 1:
            raise MogicError(f"there are two {name!r} columns ({duplicates[0]!r} and {duplicates[1]!r}); rename one")
    return columns


def parse_row(location: str, header: Sequence[str], columns: Sequence[str], cells: Sequence[str]) -> Row:
    """Parse the `cells` at `location`, under a `header` whose canonical names are `columns`."""
    if any(cells[len(columns) :]):
        raise MogicError(f"the row has {len(cells)} cells for {len(columns)} columns; put quotes around the caption")
    cells = [*cells, *[""] * (len(columns) - len(cells))]
    values = dict(zip(columns, cells, strict=False))
    if not values.get("file"):
        raise MogicError("the row names no file")
    start = parse_seconds("start", values.get("start", "")) or 0
    end = parse_seconds("end", values.get("end", ""))
    if start == end == 0:  # HumanML3D's notation for the whole take.
        end = None
    if end is not None and end <= start:
        raise MogicError(f"the end ({end:g} s) is not after the start ({start:g} s)")
    if (split := values.get("split", "").lower()) and split not in SPLIT_ALIASES:
        raise MogicError(f"the split is {values['split']!r}; use {', '.join(SPLITS)}, or rename the column")
    return Row(
        where=location,
        file=values["file"].replace("\\", "/"),
        caption=" ".join(values.get("caption", "").split()),
        start=start,
        end=end,
        split=SPLIT_ALIASES.get(split),
        others={name: value for name, value in values.items() if name not in _ROW_COLUMNS},
        cells=tuple(zip(header, cells, strict=False)),
    )


def parse_seconds(column: str, cell: str) -> float | None:
    """Parse a `cell` of `column` such as "1.5", "1,5 s" or "0:01.5". An empty cell gives None."""
    if not cell:
        return None
    if match := _SECONDS.fullmatch(" ".join(cell.lower().replace(",", ".").split())):
        hours, minutes, seconds = (float(part or 0) for part in match.groups())
        if math.isfinite(total := 3600 * hours + 60 * minutes + seconds):
            return total
    raise MogicError(f"the {column} is {cell!r}; give a time in seconds, such as 1.5")


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.startswith(tuple("=+-@")) and not re.fullmatch(r"-[\d.,]+", cell)
    return f" {cell}" if is_formula else cell


def _resolve_aliases(header: Sequence[str]) -> list[str]:
    names = []
    for cell in header:
        words = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", cell)
        name = re.sub(r"[\s_-]+", " ", words.lower()).strip()
        names.append(match[1] if (match := _TIME_COLUMN.fullmatch(name)) else name)
    return [name if _CANONICAL_COLUMNS.get(name) in names else _CANONICAL_COLUMNS.get(name, name) for name in names]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, its delimiter and its cells."""
    for line_number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip() for cell in cells]
            if {"file", "caption"} <= set(_resolve_aliases(header)):
                return line_number, delimiter, header
    raise MogicError(f"{path} has no header row with the columns 'file' and 'caption'")
