"""HTTP routes for browsing a data set's clips and reviewing its model-labelled captions."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from mogic.data import Clip, Dataset
from mogic.data.labels import STATUSES, Label, edit_labels, read_labels
from mogic.errors import MogicError
from mogic.studio.exports import encode_glb

MAX_CAPTION_LENGTH = 10_000


class LabelUpdate(BaseModel):
    """A conditional write of one label. Undo and redo are the same request, with an earlier status and caption."""

    model_config = ConfigDict(extra="forbid")

    expected_revision: str
    status: Literal["pending", "accepted", "corrected", "rejected"]
    caption: str = Field(max_length=MAX_CAPTION_LENGTH)


def compute_revision(label: Label) -> str:
    """Hash the span, status and caption of `label`. The span detects rows that a spreadsheet has reordered."""
    fields = (label.file, float(label.start), float(label.end), label.status, label.caption)
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:16]


def create_review_router(dataset: Dataset) -> APIRouter:
    """Return the review routes for `dataset`. Labels and clips are numbered from 1, as in `mogic data review`."""
    router = APIRouter()
    dataset_id = hashlib.sha256(bytes(dataset.directory.resolve())).hexdigest()[:16]

    @lru_cache(maxsize=1)
    def open_dataset(labels: tuple[Label, ...]) -> Dataset:
        """`Dataset` applies the labels to its clips only when opened, so `labels` is the cache key."""
        return Dataset(dataset.directory)

    def find_clip(number: int) -> tuple[Dataset, Clip]:
        current_dataset = open_dataset(tuple(read_labels(dataset.directory)))
        return current_dataset, _get_item(current_dataset.index.clips, number, "clip")

    @router.get("")
    def get_summary() -> dict[str, Any]:
        return {
            "id": dataset_id,
            "name": dataset.directory.resolve().name,
            "label_count": len(read_labels(dataset.directory)),
        }

    @router.get("/labels/{number}")
    def get_label(number: int) -> dict[str, Any]:
        return _serialize_label(dataset, read_labels(dataset.directory), number)

    @router.put("/labels/{number}", response_model=None)
    def update_label(number: int, update: LabelUpdate) -> dict[str, Any] | JSONResponse:
        caption = " ".join(update.caption.split())
        if not caption and update.status != "rejected":
            raise MogicError(f"the caption of label {number} is blank; type a caption, or reject the label")
        if not all(character.isprintable() or character >= "\xa0" for character in caption):
            raise MogicError(f"the caption of label {number} contains a control character; remove it")
        with edit_labels(dataset.directory) as labels:
            label = _get_item(labels, number, "label")
            if compute_revision(label) != update.expected_revision:
                message = f"Label {number} was changed elsewhere and is now {label.status}. Nothing was saved."
                return JSONResponse({"error": {"code": "conflict", "message": message}}, status_code=409)
            labels[number - 1] = replace(label, status=update.status, caption=caption)
        return _serialize_label(dataset, labels, number)

    @router.get("/labels/{number}/motion.glb")
    def get_label_motion(number: int) -> Response:
        label = _get_item(read_labels(dataset.directory), number, "label")
        if (clip := dataset.find_clip(label)) is None:
            raise MogicError(f"the motion of label {number} ({label.file}) is no longer in the data set")
        return _create_glb_response(dataset, clip)

    @router.get("/clips/{number}")
    def get_clip(number: int) -> dict[str, Any]:
        current_dataset, clip = find_clip(number)
        first_model_index = len(clip.captions) - clip.model_labelled
        return {
            "number": number,
            "count": len(current_dataset.index.clips),
            "name": current_dataset.get_clip_name(clip),
            "split": current_dataset.index.takes[clip.take].split,
            "captions": [
                {"text": text, "model_labelled": index >= first_model_index} for index, text in enumerate(clip.captions)
            ],
        }

    @router.get("/clips/{number}/motion.glb")
    def get_clip_motion(number: int) -> Response:
        return _create_glb_response(*find_clip(number))

    return router


def _get_item[T](items: Sequence[T], number: int, noun: str) -> T:
    if not 1 <= number <= len(items):
        raise MogicError(f"there is no {noun} {number}; the data set has {len(items)}")
    return items[number - 1]


def _serialize_label(dataset: Dataset, labels: Sequence[Label], number: int) -> dict[str, Any]:
    label = _get_item(labels, number, "label")
    clip = dataset.find_clip(label)
    status_counts = Counter(item.status for item in labels)
    following_indices = (index % len(labels) for index in range(number, number + len(labels)))
    return {
        "number": number,
        "count": len(labels),
        "revision": compute_revision(label),
        "status": label.status,
        "caption": label.caption,
        "model": label.model,
        "name": dataset.get_clip_name(clip) if clip else label.file,
        "split": dataset.index.takes[clip.take].split if clip else None,
        "status_counts": {status: status_counts[status] for status in STATUSES},
        "next_pending": next((index + 1 for index in following_indices if labels[index].status == "pending"), None),
    }


def _create_glb_response(dataset: Dataset, clip: Clip) -> Response:
    content = encode_glb(dataset.motion(clip))
    return Response(content, media_type="model/gltf-binary", headers={"Cache-Control": "no-store"})
