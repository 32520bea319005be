"""`mogic data annotate`: captions from a vision-language model, for clips that have none (appendix A.1)."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path

from mogic.data.captioners import (
    KEY_VARIABLE,
    Captioner,
    ClipRejectedError,
    EndpointCaptioner,
    LocalCaptioner,
    clean_reply,
)
from mogic.data.dataset import Dataset
from mogic.data.index import Clip
from mogic.data.labels import Label, edit_labels, read_labels
from mogic.data.progress import ProgressTracker, ignore_progress
from mogic.errors import MogicError, wrap_errors
from mogic.files import StrPath, write_atomically

INSTRUCTION = (
    "These frames, one a second, show a person. Describe the motion briefly and objectively, with attention to how the "
    "body moves and how it handles any objects. Leave out any writing in the pictures, and do not mention times. "
    "Answer in one paragraph of at most 100 words."
)
REPLIES_DIRECTORY = "replies"
_EMPTY_REPLY_ATTEMPTS = 2
_MAX_INITIAL_FAILURES = 10
_SAVE_INTERVAL = 500
_MAX_WORKERS = 64
_MIN_OVERLAP_RATIO = 0.8


@dataclass
class AnnotationResult:
    """The count of new labels, and a message for each clip that got none. The next run retries those last."""

    labelled: int = 0
    failed: list[str] = field(default_factory=list)


def annotate(
    dataset: StrPath,
    model: str,
    *,
    endpoint: str | None = None,
    instruction: str = INSTRUCTION,
    key_variable: str = KEY_VARIABLE,
    limit: int | None = None,
    workers: int = 4,
    device: str | None = None,
    track: ProgressTracker = ignore_progress,
) -> AnnotationResult:
    """Caption clips from their frames, and add the captions to the data set's `labels.csv` as pending.

    Args:
        dataset: the data set directory.
        model: a Hugging Face id or directory, or with `endpoint`, the endpoint's name for the model.
        endpoint: an OpenAI-compatible base URL, to which the frames are sent.
        instruction: the text that accompanies the frames.
        key_variable: the environment variable that holds the endpoint's key.
        limit: the maximum number of clips.
        workers: the number of concurrent requests to the endpoint.
        device: the device of a local model.
        track: wraps the clips, to show progress.

    Raises:
        MogicError: the model is unusable, or the first 10 new clips all fail. Labels obtained so far are saved.
    """
    if not instruction.strip():
        raise MogicError("the instruction is blank")
    if not 1 <= workers <= _MAX_WORKERS:
        raise MogicError(f"workers must be from 1 to {_MAX_WORKERS}, not {workers}")
    if limit is not None and limit < 1:
        raise MogicError(f"limit must be 1 or more, not {limit}")
    data = Dataset(dataset)
    clips = _find_unlabelled_clips(data)
    failed_before = {clip for clip in clips if _get_failure_marker(data, clip).exists()}
    clips = sorted(clips, key=failed_before.__contains__)[:limit]
    captioner: Captioner = (
        EndpointCaptioner(endpoint, model, key_variable) if endpoint else LocalCaptioner(model, device)
    )

    def request_caption(clip: Clip) -> str | ClipRejectedError:
        frames = data.frames(clip)
        key = hashlib.sha256(b"\0".join([model.encode(), instruction.encode(), *frames])).hexdigest()[:32]
        if (cache_path := data.directory / REPLIES_DIRECTORY / f"{key}.txt").exists():
            return cache_path.read_text(encoding="utf-8")
        failure = ClipRejectedError("the reply was empty")
        try:
            for _ in range(_EMPTY_REPLY_ATTEMPTS if endpoint else 1):
                if caption := clean_reply(captioner.generate_caption(frames, instruction)):
                    _write_text(cache_path, caption)
                    return caption
        except ClipRejectedError as error:
            failure = error
        return failure

    result = AnnotationResult()
    new_labels: list[Label] = []
    new_failure_count = 0
    # Unlike an executor's, this pool's threads are daemons, so Ctrl-C does not wait for pending requests.
    with ThreadPool(workers) as pool:
        replies = pool.imap(request_caption, clips) if endpoint else map(request_caption, clips)
        try:
            for reply, clip in zip(track(replies, len(clips)), clips, strict=True):
                if isinstance(reply, ClipRejectedError):
                    result.failed.append(f"{data.get_clip_name(clip)}: {reply}")
                    _write_text(_get_failure_marker(data, clip), str(reply))
                    new_failure_count += clip not in failed_before
                    if new_failure_count >= _MAX_INITIAL_FAILURES and not result.labelled:
                        raise MogicError(
                            f"the first {new_failure_count} clips all failed, and the next run starts with the others; "
                            f"the last was {result.failed[-1]}"
                        )
                    continue
                take = data.index.takes[clip.take]
                start, end = (round(time, 3) for time in data.times(clip))
                new_labels.append(Label(take.name, start, end, reply, "pending", model, take.content_id))
                result.labelled += 1
                if len(new_labels) >= _SAVE_INTERVAL:
                    _append_labels(data.directory, new_labels)
                    new_labels.clear()
        finally:
            pool.terminate()
            _append_labels(data.directory, new_labels)
    return result


def _find_unlabelled_clips(dataset: Dataset) -> list[Clip]:
    """Return the clips with frames that have no caption and no label of any status."""
    spans_by_take: dict[int, list[Clip]] = defaultdict(list)
    for label in read_labels(dataset.directory):
        if span := dataset.find_clip(label):
            spans_by_take[span.take].append(span)

    def has_label(clip: Clip) -> bool:
        overlaps = (min(clip.end, span.end) - max(clip.start, span.start) for span in spans_by_take[clip.take])
        return max(overlaps, default=0) > _MIN_OVERLAP_RATIO * (clip.end - clip.start)

    unlabelled = [clip for clip in dataset.clips(None, "All") if not clip.captions and not has_label(clip)]
    clips = [clip for clip in unlabelled if dataset.get_frame_indices(clip)]
    if unlabelled and not clips:
        raise MogicError(f"{dataset.directory} has no frames to caption; build it again without --no-frames")
    return clips


def _get_failure_marker(dataset: Dataset, clip: Clip) -> Path:
    key = repr((dataset.index.takes[clip.take].name, dataset.times(clip)))
    return dataset.directory / REPLIES_DIRECTORY / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.failed"


def _write_text(path: Path, text: str) -> None:
    with wrap_errors(f"cannot write {path}", OSError), write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")


def _append_labels(directory: Path, new_labels: list[Label]) -> None:
    """Append the `new_labels` that a concurrent run has not added."""

    def get_key(label: Label) -> tuple[object, ...]:
        return label.file, label.content_id, label.start, label.end

    with edit_labels(directory) as labels:
        existing_keys = set(map(get_key, labels))
        labels += [label for label in new_labels if get_key(label) not in existing_keys]
