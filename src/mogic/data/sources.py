"""Resolving a recipe's sources to motion files, each with its captions, split and video."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath

from mogic.data import humanml3d
from mogic.data.captions import SOURCE_TAKE_COLUMN, read_captions, read_text_file
from mogic.data.discovery import TABLE_SUFFIXES, find_motion_files, normalize_name
from mogic.data.index import Split
from mogic.data.recipe import BuildRecipe, Source
from mogic.data.splits import compute_hash_split, get_amass_take_id, get_stated_split, uses_hash_splits
from mogic.data.table import Row
from mogic.errors import MogicError, wrap_errors
from mogic.io.images import list_images
from mogic.io.video import VIDEO_SUFFIXES, is_video_file
from mogic.representations.positions import HUMANML3D_FPS

_DEFAULT_TABLES = ("captions.csv", "captions.tsv", "captions.jsonl")


@dataclass(frozen=True)
class SourceFile:
    """One motion file of a source.

    Attributes:
        name: the name of the file's takes.
        source_takes: identifiers of the capture that the file derives from. Files that share one share a split.
    """

    source: Source
    path: Path
    name: str
    rows: list[Row]
    split: Split
    video: Path | None
    source_takes: frozenset[str]


@dataclass(frozen=True)
class Inventory:
    """All files of a build.

    Attributes:
        keeps_stored_features: whether the only source is HumanML3D at its own rate, whose features and splits are
            copied unchanged because published scores depend on them.
        has_mirrors: whether the files include mirrored copies.
    """

    files: list[SourceFile]
    keeps_stored_features: bool
    has_mirrors: bool


def collect_files(recipe: BuildRecipe, skipped_items: list[str]) -> Inventory:
    """List the files of `recipe`, appending what is skipped to `skipped_items`.

    Raises:
        MogicError: no source has a motion file, or a table is invalid or ambiguous.
    """
    first_path = recipe.source[0].path
    is_single_source = len(recipe.source) == 1
    keeps_stored_features = (
        is_single_source
        and recipe.fps == HUMANML3D_FPS
        and humanml3d.has_layout(first_path)
        and not humanml3d.is_kit(first_path)
    )
    tables = _CaptionTables(skipped_items)
    files: list[SourceFile] = []
    has_mirrors = False
    for source in recipe.source:
        if not source.path.is_dir():
            skipped_items.append(f"the source {source.name}: there is no directory {source.path}")
            continue
        listing = None
        if humanml3d.has_layout(source.path):
            listing = humanml3d.read_listing(source.path, keeps_stored_features, skipped_items)
            has_mirrors = listing.has_mirrors
        prefix = "" if is_single_source else f"{source.name}/"
        files += _collect_source_files(source, prefix, listing, tables, skipped_items)
    if not files:
        raise MogicError(f"no source has any takes; {skipped_items[0] if skipped_items else 'all files are captions'}")
    tables.report_unmatched_rows()
    return Inventory(files, keeps_stored_features, has_mirrors)


class _CaptionTables:
    """Reads each table once, and matches its rows to the files of every source that shares it."""

    def __init__(self, skipped_items: list[str]) -> None:
        self._skipped_items = skipped_items
        self._rows: dict[Path, list[Row]] = {}
        self._matches: dict[tuple[Path, int], Path] = {}
        self._source_tables: list[tuple[Path, list[Path]]] = []

    def get_rows(self, table: Path) -> list[Row]:
        if (key := table.resolve()) not in self._rows:
            self._rows[key] = read_captions(table, self._skipped_items)
        return self._rows[key]

    def match_rows(self, source: Source, tables: Sequence[Path], names: Sequence[str]) -> dict[str, list[Row]]:
        """Group rows by file. A row may omit directories or the suffix, or differ in case, if only one file matches."""
        root = Path(os.path.normpath(source.path.absolute()))
        names_by_suffix_path: dict[str, list[str]] = defaultdict(list)
        for name in names:
            parts = normalize_name((root / name).as_posix()).lower().split("/")
            for suffix_path in ("/".join(parts[first:]) for first in range(len(parts))):
                names_by_suffix_path[suffix_path].append(name)
                names_by_suffix_path[suffix_path.rpartition(".")[0]].append(name)
        exact_names = {normalize_name(name): name for name in names}
        self._source_tables.append((source.path, [table.resolve() for table in tables]))
        rows_by_name: dict[str, list[Row]] = defaultdict(list)
        for table in tables:
            table_key = table.resolve()
            is_model_labelled = table_key in map(Path.resolve, source.model_captions)
            for row_index, row in enumerate(self.get_rows(table)):
                file = normalize_name(PurePosixPath(row.file).as_posix())
                matches = [exact_names[file]] if file in exact_names else names_by_suffix_path.get(file.lower(), [])
                if not matches:
                    continue
                paths = [root / name for name in matches]
                if len(candidates := sorted({self._matches.setdefault((table_key, row_index), paths[0]), *paths})) > 1:
                    raise MogicError(
                        f"{row.where}: {row.file!r} could be {candidates[0]} or {candidates[1]}; give its whole path"
                    )
                rows_by_name[matches[0]].append(replace(row, model_labelled=is_model_labelled))
        return rows_by_name

    def report_unmatched_rows(self) -> None:
        """Report the rows that matched no file of any source. Raise if no row of a source's tables matched."""
        matched_tables = {table for table, _ in self._matches}
        for directory, tables in self._source_tables:
            rows = [row for table in tables for row in self._rows[table]]
            if rows and matched_tables.isdisjoint(tables):
                raise MogicError(f"no row names a motion file in {directory}; {rows[0].where} has {rows[0].file!r}")
        for table, rows in self._rows.items():
            unselected_rows = []
            for row in (row for index, row in enumerate(rows) if (table, index) not in self._matches):
                if os.path.isfile(table.parent / row.file):  # noqa: PTH113  (tolerates invalid names)
                    unselected_rows.append(row)
                else:
                    self._skipped_items.append(f"{row.where}: there is no motion file {row.file!r}")
            if unselected_rows:
                self._skipped_items.append(
                    f"{unselected_rows[0].where}: {unselected_rows[0].file!r} is not a motion file of any source that "
                    f"uses the table ({len(unselected_rows):,} such rows)"
                )


def _find_tables(source: Source, skipped_items: list[str]) -> list[Path]:
    """Return the source's caption files. If it names none, use the default ones and report the other tables."""
    tables = list(source.captions)
    if not tables:
        known_tables = {table.resolve() for table in (*source.model_captions, source.path / humanml3d.INDEX_TABLE)}
        for path in sorted(path for path in source.path.iterdir() if path.suffix.lower() in TABLE_SUFFIXES):
            if path.name.lower() in _DEFAULT_TABLES:
                tables.append(path)
            elif path.name[0] != "." and path.resolve() not in known_tables:
                skipped_items.append(f"{path} was not read; if it holds captions, pass it with --captions")
    return list(dict.fromkeys([*tables, *source.model_captions]))


def _collect_source_files(
    source: Source, prefix: str, listing: humanml3d.Listing | None, tables: _CaptionTables, skipped_items: list[str]
) -> list[SourceFile]:
    table_paths = _find_tables(source, skipped_items)
    table_rows = [row for table in table_paths for row in tables.get_rows(table)]
    if listing:
        names = list(listing.splits)
        amass_takes = humanml3d.read_source_takes(source.path)
        untraced_count = sum(name not in amass_takes for name in names)
        if prefix and untraced_count and not humanml3d.is_kit(source.path):
            skipped_items.append(
                f"the source {source.name}: no index.csv in or beside {source.path} names the AMASS take of "
                f"{untraced_count:,} clips, so their splits may overlap with those of other sources"
            )
    else:
        names = find_motion_files(
            source.path, source.files, source.exclude, skipped_items, [row.file for row in table_rows]
        )
        amass_takes = {name: get_amass_take_id(source.path.resolve() / name) or "" for name in names}
    table_names = {os.path.relpath(table, source.path).replace(os.sep, "/") for table in table_paths}
    names = [name for name in names if name not in table_names]
    rows_by_name = tables.match_rows(source, table_paths, names)

    # The group name omits the suffix, since one take in two formats is one take.
    group_by_name = {
        name: re.sub(source.same_take or "", "", normalize_name(name).rpartition(".")[0]) for name in names
    }
    rows_by_group: dict[str, list[Row]] = defaultdict(list)
    for name in names:
        if stated_takes := _get_stated_source_takes(rows_by_name[name]):
            group_by_name[name] = min(stated_takes)
        rows_by_group[group_by_name[name]] += rows_by_name[name]
    use_hash = not (listing or source.split) and uses_hash_splits(table_rows, len(rows_by_group))
    if use_hash and (stated_row := next((row for row in table_rows if row.split), None)):
        skipped_items.append(f"{stated_row.where} states a split, but most takes have none; those are split by hash")

    list_directory = lru_cache(maxsize=256)(_list_directory)

    def find_sidecars(template: str, name: str, suffixes: Sequence[str]) -> Iterator[Path]:
        relative = PurePosixPath(name)
        with wrap_errors(f"{template!r} may hold only {{folder}} and {{stem}}", KeyError, IndexError, ValueError):
            path = source.path / template.format(folder=relative.parent, stem=relative.stem)
        entries = list_directory(path.parent)
        return filter(None, (entries.get(normalize_name(path.name).lower() + suffix) for suffix in suffixes))

    files = []
    for name in names:
        group = group_by_name[name]
        split = listing.splits[name] if listing else get_stated_split(name, rows_by_group[group]) or source.split
        rows = [row for row in rows_by_name[name] if row.caption is not None]
        try:
            for path in find_sidecars(humanml3d.TEXTS_TEMPLATE if listing else source.texts, name, [""]):
                rows += read_text_file(path, skipped_items)
        except MogicError as error:
            skipped_items.append(str(error))
        videos = (
            [source.path / name] if is_video_file(name) else find_sidecars(source.video, name, [*VIDEO_SUFFIXES, ""])
        )
        source_takes = {
            os.path.realpath(source.path / name),
            amass_takes.get(name, ""),
            *_get_stated_source_takes(rows),
        }
        file = SourceFile(
            source=source,
            path=source.path / name,
            name=prefix + normalize_name(Path(name).stem if listing else name),
            rows=rows,
            split=split or (compute_hash_split(group) if use_hash else "train"),
            video=next((path for path in videos if path.is_file() or list_images(path)), None),
            source_takes=frozenset(source_takes - {""}),
        )
        files.append(file)
    return files


def _get_stated_source_takes(rows: Sequence[Row]) -> set[str]:
    names = {row.others.get(SOURCE_TAKE_COLUMN, "") for row in rows} - {""}
    return {get_amass_take_id(PurePosixPath(name)) or name for name in names}


def _list_directory(directory: Path) -> dict[str, Path]:
    return {normalize_name(path.name).lower(): path for path in directory.iterdir()} if directory.is_dir() else {}
