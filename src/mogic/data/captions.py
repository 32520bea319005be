"""Caption rows from tables, JSON Lines, BABEL's labels and text files."""

import itertools
import json
import math
import re
from dataclasses import replace
from pathlib import Path

from mogic.data.index import SPLITS
from mogic.data.table import SPLIT_ALIASES, Row, normalize_columns, parse_row, parse_seconds, read_table, read_text
from mogic.errors import MogicError, wrap_errors

SOURCE_TAKE_COLUMN = "source take"
ANIMATION_COLUMN = "animation"
_OPTIONAL_COLUMNS = ("duration", SOURCE_TAKE_COLUMN, ANIMATION_COLUMN)
_EXTRA_CAPTION_COLUMN = re.compile(r"(?:caption|text|description|prompt) \d+")
_TIME_WORD = re.compile(
    r"\b(?:start|begin|from|onset|end|stop|finish|to|offset|time|duration|length|frame|second|sec|ms|span|range|interval"
    r"|segment|timestamp|timecode|t)s?\b|^(?:in|out|start\w*|end(?:frame|ms))$"
)
_SPLIT_WORD = re.compile(r"\b(?:split|fold|holdout|held out|train|training|val|validation|test)\b")
_DURATION_TOLERANCE_SECONDS = 0.11
_BABEL_NON_ACTIONS = {"transition", "unknown", ""}


def read_captions(path: Path, skipped_items: list[str]) -> list[Row]:
    """Read a caption file: JSON Lines (`.jsonl`), BABEL's labels (`.json`), or else a table.

    Args:
        path: the file.
        skipped_items: receives the names of unused columns.

    Raises:
        MogicError: a cell is invalid, or an unused column may hold times or splits.
    """
    if path.suffix.lower() == ".json":
        return _read_babel_labels(path)
    rows = _read_json_lines(path) if path.suffix.lower() in (".jsonl", ".ndjson") else read_table(path)
    if unused_columns := _collect_unused_columns(rows):
        with wrap_errors(str(path)):
            _validate_unused_columns(unused_columns, rows)
        skipped_items.append(f"{path}: unused columns: {', '.join(map(repr, unused_columns))}")
    return [expanded for row in rows for expanded in _expand_captions(_apply_duration(row))]


def read_text_file(path: Path, skipped_items: list[str]) -> list[Row]:
    """Read one caption per line: plain, or HumanML3D's `sentence#tokens#start#end`, where 0 to 0 is the whole take.

    Args:
        path: the file.
        skipped_items: receives the lines whose times are invalid.
    """
    rows = []
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        location = f"{path}, line {line_number}"
        fields = line.strip().rsplit("#", 3)
        if len(fields) < 4 or not any(re.match(r"\s*(?:[-+.]?\d|nan)", field) for field in fields[2:]):
            if line.strip():
                rows.append(Row(location, "", " ".join(line.split()), 0, None, None))
            continue
        try:
            times = [float(field.replace(",", ".")) for field in fields[2:]]
        except ValueError:
            skipped_items.append(f"{location}: {fields[2]!r} and {fields[3]!r} are not times in seconds")
            continue
        start, end = (0 if math.isnan(time) else time for time in times)
        if start == end == 0 or 0 <= start < end < math.inf:
            rows.append(Row(location, "", " ".join(fields[0].split()), start, end or None, None, {"tagged": fields[1]}))
        else:
            skipped_items.append(f"{location}: {start:g} s to {end:g} s is not a span")
    return rows


def _collect_unused_columns(rows: list[Row]) -> dict[str, list[str]]:
    """Return the values of each non-empty column that the build does not read. A "#" prefix marks a comment column."""
    names = dict.fromkeys(name for row in rows for name, value in row.others.items() if value)
    return {
        name: [row.others.get(name, "") for row in rows]
        for name in names
        if not (name in _OPTIONAL_COLUMNS or name[:1] == "#" or _EXTRA_CAPTION_COLUMN.fullmatch(name))
    }


def _validate_unused_columns(columns: dict[str, list[str]], rows: list[Row]) -> None:
    """Raise if a column may hold times or splits, by its name or its values, and the table has none otherwise."""
    remedy = "or prefix the name with '#' to ignore the column"
    has_start = any(row.start for row in rows)
    has_end = any(row.end or row.others.get("duration") for row in rows)
    has_splits = any(row.split for row in rows)
    for name, cells in columns.items():
        values = {cell.lower() for cell in cells if cell}
        if not has_splits and (_SPLIT_WORD.search(name) or values <= SPLIT_ALIASES.keys()):
            raise MogicError(
                f"the column {name!r} may hold splits; name it 'split', with {', '.join(SPLITS)}, {remedy}"
            )
        is_time_name = _TIME_WORD.search(name) and any(re.search(r"\d", value) for value in values)
        is_clock_time = all(re.fullmatch(r"\d+(?::\d\d)+(?:[.,]\d+)?", value) for value in values)
        if (is_time_name and not (has_start and has_end)) or (is_clock_time and not has_end):
            raise MogicError(f"the column {name!r} may hold times; give 'start' and 'end' in seconds, {remedy}")
    for first, second in itertools.pairwise(columns):
        if not has_end and _are_intervals(columns[first], columns[second]):
            raise MogicError(
                f"the columns {first!r} and {second!r} may hold times; give 'start' and 'end' in seconds, {remedy}"
            )


def _are_intervals(starts: list[str], ends: list[str]) -> bool:
    """Return whether every pair of non-empty cells is an increasing pair of non-negative numbers."""
    try:
        pairs = [
            (parse_seconds("start", start) or 0, parse_seconds("end", end) or 0)
            for start, end in zip(starts, ends, strict=True)
            if start or end
        ]
    except MogicError:
        return False
    return all(start < end for start, end in pairs)


def _apply_duration(row: Row) -> Row:
    with wrap_errors(row.where):
        if not (duration := parse_seconds("duration", row.others.get("duration", ""))):
            return row
        if row.end is None:
            return replace(row, end=row.start + duration)
        if abs(row.end - row.start - duration) > _DURATION_TOLERANCE_SECONDS:
            raise MogicError(
                f"the duration ({duration:g} s) differs from end - start ({row.end - row.start:g} s); "
                "correct it, or prefix the column's name with '#' to ignore it"
            )
    return row


def _expand_captions(row: Row) -> list[Row]:
    """Return one row for each of the columns "caption", "caption 2" and so on."""
    extra_rows = [
        replace(row, caption=" ".join(value.split()))
        for name, value in row.others.items()
        if value and _EXTRA_CAPTION_COLUMN.fullmatch(name)
    ]
    return extra_rows if extra_rows and not row.caption else [row, *extra_rows]


def _read_json_lines(path: Path) -> list[Row]:
    """Read one object per line, with a table's columns as keys. The caption may be a list."""
    rows = []
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        location = f"{path}, line {line_number}"
        with wrap_errors(location, ValueError, RecursionError):
            if not isinstance(record := json.loads(line), dict):
                raise MogicError("the line is not a JSON object")
            columns = normalize_columns(list(record))
            values = dict(zip(columns, record.values(), strict=True))
            captions = values.pop("caption", None) or ""
            columns = [*values, "caption"]
            for caption in captions if isinstance(captions, list) else [captions]:
                if not isinstance(caption, str):
                    raise MogicError(f"the caption must be a string or a list of strings, not {caption!r:.40}")
                cells = ["" if value is None else str(value).strip() for value in (*values.values(), caption)]
                rows.append(parse_row(location, columns, columns, cells))
    if not rows:
        raise MogicError(f"{path} has no rows")
    return rows


def _read_babel_labels(path: Path) -> list[Row]:
    """Read frame labels as timed captions, and a sequence's labels as one caption of the whole take."""
    split = next((name for name in SPLITS if path.stem.lower().endswith(name)), None)
    text = read_text(path)
    rows = []
    with wrap_errors(f"{path} is not BABEL's labels", ValueError, KeyError, TypeError, AttributeError, RecursionError):
        for sequence_id, entry in json.loads(text).items():
            location = f"{path}, sequence {sequence_id}"
            file = entry["feat_p"].partition("/")[2]  # BABEL prefixes AMASS's path with one directory.
            frame_annotations, sequence_annotations = (
                [*filter(None, [entry.get(name)]), *(entry.get(f"{name}s") or [])] for name in ("frame_ann", "seq_ann")
            )
            sequence_rows = [
                Row(location, file, label["proc_label"], float(label["start_t"]), float(label["end_t"]), split)
                for annotation in frame_annotations
                for label in annotation["labels"]
                if (label["proc_label"] or "") not in _BABEL_NON_ACTIONS
            ]
            for annotation in sequence_annotations:
                names = [label["proc_label"] or "" for label in annotation["labels"]]
                actions = [name for name in names if name not in _BABEL_NON_ACTIONS]
                if actions and not (sequence_rows and annotation.get("mul_act")):
                    sequence_rows.append(Row(location, file, ", ".join(actions), 0, None, split))
            # The test split's labels are withheld, but its takes must still be excluded from training.
            rows += sequence_rows or [Row(location, file, None, 0, None, split)]
    return rows
