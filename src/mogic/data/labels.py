"""Model-labelled captions and their review status: `labels.csv` in a data set."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from mogic.data.table import normalize_columns, read_table, write_table
from mogic.errors import MogicError, wrap_errors
from mogic.files import StrPath

LABELS_FILE = "labels.csv"
LABELS_LOCK = ".labels.lock"
STATUSES = ("pending", "accepted", "corrected", "rejected")
_COLUMNS = ("file", "start", "end", "caption", "status", "model", "content_id")


@dataclass(frozen=True)
class Label:
    """A caption that `model` wrote for the span from `start` to `end`, in seconds, of a take.

    Attributes:
        file: the take's name when the label was written.
        status: one of `STATUSES`. A pending label counts only in the train split, and a rejected one never counts.
        content_id: the take's `content_id`. If empty, the label applies to the take named `file`.
        extra_cells: the header and value of each column that the user added.
    """

    file: str
    start: float
    end: float
    caption: str
    status: str
    model: str
    content_id: str = ""
    extra_cells: tuple[tuple[str, str], ...] = ()


def read_labels(dataset: StrPath) -> list[Label]:
    """Read the labels of the data set directory `dataset`, in file order."""
    if not (path := Path(dataset) / LABELS_FILE).exists():
        return []
    if not (rows := read_table(path, may_be_empty=True)):
        return []
    columns = normalize_columns([header for header, _ in rows[0].cells])
    if "status" not in columns:
        raise MogicError(f"{path} has no 'status' column; restore it, with one of {', '.join(STATUSES)} in each row")
    is_extra = [column.replace(" ", "_") not in _COLUMNS for column in columns]
    labels = []
    for row in rows:
        status = row.others["status"].lower() or "pending"
        if status not in STATUSES:
            raise MogicError(f"{row.where}: the status is {status!r}; use one of {', '.join(STATUSES)}")
        if row.end is None:
            raise MogicError(f"{row.where}: the label has no end time")
        label = Label(
            file=row.file,
            start=row.start,
            end=row.end,
            caption=row.caption or "",
            status=status if row.caption else "rejected",
            model=row.others.get("model", ""),
            content_id=row.others.get("content id", "").lower(),
            extra_cells=tuple(cell for cell, keep in zip(row.cells, is_extra, strict=True) if keep),
        )
        labels.append(label)
    return labels


@contextmanager
def edit_labels(dataset: StrPath) -> Iterator[list[Label]]:
    """Lock and yield the labels of the data set directory `dataset`, and save the list afterwards if it changed."""
    path = Path(dataset) / LABELS_FILE
    with wrap_errors(f"cannot write {path}", OSError):
        lock = FileLock(path.with_name(LABELS_LOCK)).acquire()
    with lock:
        original_labels = read_labels(dataset)
        labels = list(original_labels)
        yield labels
        if labels != original_labels:
            extra_header = [header for label in original_labels[:1] for header, _ in label.extra_cells]
            rows = (
                [*(getattr(label, column) for column in _COLUMNS), *(value for _, value in label.extra_cells)]
                for label in labels
            )
            write_table(path, [*_COLUMNS, *extra_header], rows)


def review(
    dataset: StrPath,
    *,
    accept: Sequence[int] = (),
    reject: Sequence[int] = (),
    correct: Mapping[int, str] | None = None,
    restore: Mapping[int, Label] | None = None,
) -> None:
    """Record decisions on labels, which are numbered from 1 in file order.

    Args:
        dataset: the data set directory.
        accept: numbers of labels to accept.
        reject: numbers of labels to reject.
        correct: the new caption for each label number.
        restore: an earlier state for each label number, whose caption and status are written back.

    Raises:
        MogicError: a number is out of range or is both rejected and kept, or a caption is blank. Nothing is saved.
    """
    corrections = {number: " ".join(caption.split()) for number, caption in (correct or {}).items()}
    if conflicts := set(reject) & {*accept, *corrections}:
        raise MogicError(f"label {min(conflicts)} is both rejected and accepted or corrected; choose one")
    with edit_labels(dataset) as labels:

        def update_label(number: int, status: str, caption: str | None = None) -> None:
            if not 1 <= number <= len(labels):
                raise MogicError(f"there is no label {number}; the data set has {len(labels)}")
            caption = labels[number - 1].caption if caption is None else caption
            if not caption and status != "rejected":
                raise MogicError(f"the caption of label {number} is blank; give a caption, or reject the label")
            labels[number - 1] = replace(labels[number - 1], status=status, caption=caption)

        for number in accept:
            update_label(number, "accepted")
        for number in reject:
            update_label(number, "rejected")
        for number, caption in corrections.items():
            update_label(number, "corrected", caption)
        for number, label in (restore or {}).items():
            update_label(number, label.status, label.caption)
