"""Projects on disk. Each is a directory with `project.json`, `clips/` and `assets/`."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from mogic.animation import Motion, Skeleton
from mogic.errors import MogicError, wrap_errors
from mogic.files import write_atomically
from mogic.studio.errors import ApiError
from mogic.studio.schema import FORMAT_VERSION, ID_PATTERN, Asset, Clip, ClipSource, Document, State, create_id

UNDO_LIMIT = 100
_DOCUMENT_NAME = "project.json"


class _Header(BaseModel):
    format_version: int


class Project:
    """A snapshot of a project. Only `ProjectStore.edit_project` and `lock_project` save changes to it."""

    def __init__(self, directory: Path, document: Document) -> None:
        self.id = directory.name
        self.directory = directory
        self.document = document

    @property
    def state(self) -> State:
        return self.document.state

    def get_clip(self, clip_id: str | None) -> Clip:
        """Return a clip of the library. None selects the only clip on the stage."""
        if clip_id is None:
            if len(stage := self.state.stage) != 1:
                raise MogicError("keep one of the variations first" if stage else "generate or import a motion first")
            clip_id = stage[0]
        if clip_id not in self.state.library:
            raise ApiError(HTTPStatus.NOT_FOUND, f"the library has no clip with the id {clip_id!r:.40}")
        return self.document.clips[clip_id]

    def get_asset(self, asset_id: str, *kinds: str) -> Asset:
        """Return an upload, which must be of one of `kinds` if any is given."""
        if (asset := self.document.assets.get(asset_id)) is None:
            raise ApiError(HTTPStatus.NOT_FOUND, f"the project has no asset with the id {asset_id!r:.40}")
        if kinds and asset.kind not in kinds:
            raise MogicError(f"the kind of {asset.name} is {asset.kind}, not {' or '.join(kinds)}")
        return asset

    def get_asset_path(self, asset: Asset) -> Path:
        return self.directory / "assets" / asset.id / asset.filename

    def get_clip_path(self, clip: Clip) -> Path:
        return self.directory / "clips" / f"{clip.id}.npz"

    def load_motion(self, clip: Clip) -> Motion:
        """Read a clip. One from glTF or FBX gets that file's skeleton again, so that exports keep its meshes."""
        motion = Motion.load(self.get_clip_path(clip))
        if clip.source is None or not motion.has_rotations:
            return motion
        source_path = self.get_asset_path(self.get_asset(clip.source.asset_id))
        skeleton = _load_source_skeleton(source_path, clip.source.model_dump_json())
        return Motion.from_rig(replace(motion.rig, skeleton=skeleton), motion.fps, motion.text, motion.cycle)

    def add_clip(self, clip: Clip, motion: Motion, name: str) -> None:
        """Write `motion`, and add `clip` to the library under `name`."""
        motion.save(self.get_clip_path(clip))
        properties = {"seconds": motion.seconds, "fps": motion.fps, "is_loop": motion.cycle is not None}
        self.document.clips[clip.id] = clip.model_copy(update=properties)
        self.state.library[clip.id] = name

    def remove_clip(self, clip_id: str) -> None:
        """Remove a clip from the library and the stage. Its file stays, for undo."""
        self.state.library.pop(clip_id, None)
        self.state.stage = [other_id for other_id in self.state.stage if other_id != clip_id]

    def step_history(self, source_stack: list[State], destination_stack: list[State]) -> None:
        """Restore the last state of `source_stack`, if any, and push the current one on `destination_stack`."""
        if source_stack:
            destination_stack.append(self.state)
            self.document.state = source_stack.pop()


class ProjectStore:
    """The projects in `directory`. Every call reads the disk, so threads and processes may share them."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.expanduser().absolute()

    def list_projects(self) -> list[dict[str, Any]]:
        """Return a summary of each readable project, the most recently modified first."""
        summaries: list[dict[str, Any]] = []
        for path in self.directory.glob(f"[!.]*/{_DOCUMENT_NAME}"):
            try:
                state = self.read_project(path.parent.name).state
            except MogicError as error:
                logging.getLogger(__name__).warning("Skipping %s: %s", path, error)
                continue
            summary = {"id": path.parent.name, "name": state.name, "clip_count": len(state.library)}
            summaries.append(summary | {"modified": path.stat().st_mtime})
        return sorted(summaries, key=lambda summary: summary["modified"], reverse=True)

    def create_project(self, name: str) -> Project:
        """Create an empty project. `name` is a label, and never part of a path."""
        project = Project(self.directory / create_id(), Document(state=State(name=name)))
        _save_project(project)
        return project

    def read_project(self, project_id: str) -> Project:
        """Return the saved state of a project."""
        directory = self._find_directory(project_id)
        with wrap_errors(f"cannot read the project {project_id}", OSError, ValidationError):
            content = (directory / _DOCUMENT_NAME).read_bytes()
            if (version := _Header.model_validate_json(content).format_version) > FORMAT_VERSION:
                raise MogicError(
                    f"format_version is {version}, and this release reads up to {FORMAT_VERSION}; upgrade mogic"
                )
            return Project(directory, Document.model_validate_json(content))

    def delete_project(self, project_id: str) -> None:
        """Move a project to the `.trash` directory."""
        directory = self._find_directory(project_id)
        (trash_directory := self.directory / ".trash").mkdir(exist_ok=True)
        with self._create_lock(project_id):
            directory.rename(trash_directory / project_id)

    @contextmanager
    def lock_project(self, project_id: str) -> Iterator[Project]:
        """Yield a project under its lock. Changes are saved atomically, unless the block raises an error."""
        self._find_directory(project_id)
        with self._create_lock(project_id):
            project = self.read_project(project_id)
            original_json = project.document.model_dump_json()
            yield project
            if project.document.model_dump_json() != original_json:
                project.document.revision += 1
                _save_project(project)

    @contextmanager
    def edit_project(self, project_id: str) -> Iterator[Project]:
        """As `lock_project`, and a change of the state is one undo step."""
        with self.lock_project(project_id) as project:
            previous_state = project.state.model_copy(deep=True)
            yield project
            if project.state != previous_state:
                project.document.undo_stack = [*project.document.undo_stack, previous_state][-UNDO_LIMIT:]
                project.document.redo_stack = []

    def _create_lock(self, project_id: str) -> FileLock:
        """The lock file is outside the project's directory, which Windows could otherwise not rename."""
        return FileLock(self.directory / ".locks" / project_id)

    def _find_directory(self, project_id: str) -> Path:
        directory = self.directory / project_id
        if not (re.fullmatch(ID_PATTERN, project_id) and (directory / _DOCUMENT_NAME).is_file()):
            raise ApiError(HTTPStatus.NOT_FOUND, f"no project has the id {project_id!r:.40}")
        return directory


def _save_project(project: Project) -> None:
    with write_atomically(project.directory / _DOCUMENT_NAME) as temporary_path:
        temporary_path.write_text(project.document.model_dump_json(), "utf-8")


@lru_cache(maxsize=2)
def _load_source_skeleton(path: Path, source_json: str) -> Skeleton:
    source = ClipSource.model_validate_json(source_json)
    return Motion.load(path, person=source.person, **source.options).skeleton
