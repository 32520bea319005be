"""The output files of a command."""

import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path

from mogic import io
from mogic.animation import Motion
from mogic.cli.options import track_progress
from mogic.errors import MogicError, MogicWarning
from mogic.files import slugify
from mogic.io.characters import CARRIERS, get_output_suffixes
from mogic.registry import WriteArguments

_PROGRESS_THRESHOLD = 32
_MAX_LISTED_FILES = 3


class OutputWriter:
    """Writes each motion to its files. The constructor validates every path, before any motion is generated.

    Args:
        outputs: the values of `--output`. A file name is numbered if there are several motions. A directory, by
            default the working directory, gets new files that are named after `titles`.
        titles: the prompt or title of each motion.
        overwrite: whether a file in `outputs` may be replaced.
        write_options: the keywords of `Motion.save` that the user set.
        source: the file that an edit was read from. A directory also gets the result in that format.

    Raises:
        MogicError: if a path cannot be written, already exists or occurs twice.
    """

    def __init__(
        self,
        outputs: Sequence[Path] | None,
        titles: Sequence[str],
        overwrite: bool,
        write_options: WriteArguments,
        source: Path | None = None,
    ) -> None:
        self._overwrite = overwrite
        self._write_options = write_options
        self._paths_by_motion: list[list[Path]] = [[] for _ in titles]
        self._numbered_outputs: list[Path] = []
        options = io.WriteOptions(**write_options)
        digit_count = len(str(len(titles)))
        tags = [f"-{index + 1:0{digit_count}}" if len(titles) > 1 else "" for index in range(len(titles))]
        for output in dict.fromkeys(outputs or [Path()]):
            if output.is_dir():
                suffixes = _select_default_suffixes(options, source)
                for paths, title, tag in zip(self._paths_by_motion, titles, tags, strict=True):
                    paths += _find_unused_paths(output, slugify(title) + tag, suffixes)
                continue
            stem, suffix = _split_name(output)
            for paths, tag in zip(self._paths_by_motion, tags, strict=True):
                paths.append(output.with_name(stem + tag + suffix))
            if len(titles) > 1:
                self._numbered_outputs.append(output)
        self._resolved_paths = set[Path]()
        for path in chain.from_iterable(self._paths_by_motion):
            io.check_destination(path, overwrite, options)
            if (resolved_path := path.resolve()) in self._resolved_paths:
                raise MogicError(f"{path} is named twice")
            self._resolved_paths.add(resolved_path)

    def write_motions(self, motions: Iterable[Motion]) -> None:
        """Save `motions`, one per title, and print each path."""
        if len(self._paths_by_motion) > _PROGRESS_THRESHOLD and not sys.stdout.isatty():
            motions = track_progress(motions, len(self._paths_by_motion))
        for motion, paths in zip(motions, self._paths_by_motion, strict=True):
            for path in paths:
                motion.save(path, overwrite=self._overwrite, **self._write_options)
                print(path)
        for output in self._numbered_outputs:
            self._warn_about_stale_files(output)

    def _warn_about_stale_files(self, output: Path) -> None:
        """Report files that are numbered like those of `output`, but that this command did not write."""
        stem, suffix = _split_name(output)
        pattern = re.compile(rf"{re.escape(stem)}-\d+{re.escape(suffix)}")
        stale_paths = sorted(
            path
            for path in output.parent.iterdir()
            if pattern.fullmatch(path.name) and path.resolve() not in self._resolved_paths
        )
        if stale_paths:
            listing = ", ".join(map(str, stale_paths[:_MAX_LISTED_FILES]))
            if len(stale_paths) > _MAX_LISTED_FILES:
                listing += f" and {len(stale_paths) - _MAX_LISTED_FILES} more"
            warnings.warn(f"older files with the same numbering were left unchanged: {listing}", MogicWarning, 2)


def _split_name(path: Path) -> tuple[str, str]:
    """Return the stem and the suffix, which may have two parts (".smpl.npz")."""
    suffix = io.get_suffix(path)
    return path.name.removesuffix(suffix), suffix


def _select_default_suffixes(options: io.WriteOptions, source: Path | None) -> list[str]:
    """Return the formats that are written to a directory."""
    rig_suffix = get_output_suffixes(Path(options.character))[0] if options.character else ".bvh"
    suffixes = [".npz", rig_suffix, ".gif"]
    source_suffix = io.get_suffix(source).lower() if source else ""
    is_replaced_by_character = options.character and source_suffix in (*CARRIERS, ".vrma")
    if source_suffix in io.WRITERS and source_suffix not in suffixes and not is_replaced_by_character:
        suffixes.insert(0, source_suffix)
    return suffixes


def _find_unused_paths(directory: Path, stem: str, suffixes: Sequence[str]) -> list[Path]:
    """Return a path per suffix, under the first of `stem`, `stem`_2, ... for which none exists."""
    stems = chain([stem], (f"{stem}_{number}" for number in count(2)))
    candidates = ([directory / (candidate + suffix) for suffix in suffixes] for candidate in stems)
    return next(paths for paths in candidates if not any(path.exists() for path in paths))
