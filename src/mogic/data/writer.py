"""Writing the arrays and the index of a data set."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import fsync
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mogic.animation import STANDARD_SKELETON, Motion
from mogic.animation.motion import validate_fps
from mogic.animation.retargeting import retarget
from mogic.data.dataset import Dataset
from mogic.data.encoding import FEATURE_DTYPE, EncodedRows, encode_motion
from mogic.data.index import FORMAT_VERSION, INDEX_FILE, Clip, Index, Split, Take, validate_split
from mogic.data.output import OutputDirectory, escape_surrogates, open_output_directory
from mogic.data.rebinding import bind_labels
from mogic.errors import MogicError, wrap_errors
from mogic.files import StrPath, write_atomically
from mogic.representations.positions import FEATURE_COUNT, Convention


@dataclass(frozen=True)
class TakeInput:
    """One take for `write_dataset`, which becomes one clip.

    Attributes:
        name: unique in the data set.
        source: the name that statistics and training weights group it under.
        motion: at least 2 frames, with the floor at 0. Rotations are retargeted to `STANDARD_SKELETON`; bare positions
            are stored unchanged.
        captions: descriptions of the whole take.
        computed: whether a program derived the captions from the motion.
    """

    name: str
    source: str
    motion: Motion
    captions: Sequence[str] = ()
    split: Split = "train"
    computed: bool = False


class DatasetWriter:
    """Streams rows to temporary files. The previous data set stays valid until `commit` replaces its index."""

    def __init__(self, output: OutputDirectory, features_stream: BinaryIO, rotations_stream: BinaryIO) -> None:
        self.row_count = 0
        self._output = output
        self._streams = (features_stream, rotations_stream)
        self._digest = hashlib.sha256()

    def append_rows(self, rows: EncodedRows) -> None:
        """Append `rows` to the arrays."""
        for stream, array in zip(self._streams, rows, strict=True):
            stream.write(content := array.tobytes())
            self._digest.update(content)
        self.row_count += len(rows.features)

    def map_features(self) -> np.ndarray:
        """Memory-map the features (N, 67) written so far. Release the result before `commit`."""
        self._streams[0].flush()
        return np.memmap(self._streams[0].name, FEATURE_DTYPE, "r", shape=(self.row_count, FEATURE_COUNT))

    def commit(
        self,
        takes: list[Take],
        clips: list[Clip],
        fps: float,
        *,
        convention: Convention = "native",
        has_mirrors: bool = False,
        skipped_items: Iterable[str] = (),
        other_files: Iterable[str] = (),
    ) -> None:
        """Publish the arrays and an index with the given fields, and delete owned files other than `other_files`."""
        directory = self._output.path
        array_id = self._digest.hexdigest()[:16]
        array_files = (f"features-{array_id}.f32", f"rotations-{array_id}.i16")
        self._output.record_files(array_files)
        for stream, name in zip(self._streams, array_files, strict=True):
            stream.flush()
            fsync(stream.fileno())
            stream.close()
            Path(stream.name).replace(directory / name)
        self._digest.update(repr((fps, [(take.split, take.end, take.held_out_as) for take in takes], clips)).encode())
        index = Index(
            format_version=FORMAT_VERSION,
            fps=fps,
            convention=convention,
            has_mirrors=has_mirrors,
            digest=self._digest.hexdigest(),
            features_file=array_files[0],
            rotations_file=array_files[1],
            takes=takes,
            clips=clips,
            left_out=list(dict.fromkeys(map(escape_surrogates, skipped_items))),
        )
        bind_labels(directory, index, self._output.has_same_origin)
        with write_atomically(directory / INDEX_FILE) as temporary_path:
            temporary_path.write_text(index.model_dump_json(), encoding="utf-8")
        self._output.complete_build([INDEX_FILE, *array_files, *other_files])


@contextmanager
def open_writer(output: OutputDirectory) -> Iterator[DatasetWriter]:
    """Yield a writer into `output`, and delete its temporary files afterwards."""
    with (
        tempfile.TemporaryDirectory(prefix=".partial-", dir=output.path) as temporary_directory,
        Path(temporary_directory, "features").open("wb") as features_stream,
        Path(temporary_directory, "rotations").open("wb") as rotations_stream,
    ):
        yield DatasetWriter(output, features_stream, rotations_stream)


def write_dataset(
    output: StrPath, takes: Iterable[TakeInput], *, fps: float, origin: str, overwrite: bool = False
) -> Dataset:
    """Write motions from memory as a data set without frames. No glitch is cut and no floor is estimated.

    Args:
        output: a new or empty directory, or a data set.
        takes: consumed one at a time.
        fps: the data set's frame rate, to which motions are resampled.
        origin: identifies the producer and its input. A data set with the same `origin` is replaced.
        overwrite: if True, also replace a data set with another `origin`.

    Raises:
        MogicError: `takes` is empty, a take is invalid, or `output` cannot be replaced.
    """
    fps = validate_fps(fps)
    takes_by_name: dict[str, Take] = {}
    clips: list[Clip] = []
    with open_output_directory(Path(output), origin, overwrite) as directory, open_writer(directory) as writer:
        for take in takes:
            with wrap_errors(f"take {take.name!r}"):
                if take.name in takes_by_name:
                    raise MogicError("another take has the same name")
                if isinstance(take.captions, str) or not all(caption.strip() for caption in take.captions):
                    raise MogicError(f"captions must be a sequence of non-blank strings, not {take.captions!r:.60}")
                split = validate_split(take.split)
                motion = retarget(take.motion, STANDARD_SKELETON) if take.motion.has_rotations else take.motion
                rows = encode_motion(motion.resample(fps))
            start = writer.row_count
            writer.append_rows(rows)
            clips.append(Clip(len(clips), start, writer.row_count, tuple(take.captions), computed=take.computed))
            takes_by_name[take.name] = Take(
                name=take.name,
                source=take.source,
                split=split,
                start=start,
                end=writer.row_count,
                content_id=f"m{hashlib.sha256(rows.features.data).hexdigest()[:16]}",
                has_rotations=motion.has_rotations,
            )
        if not clips:
            raise MogicError("takes is empty; a data set needs at least one take")
        writer.commit(list(takes_by_name.values()), clips, fps)
    return Dataset(output)
