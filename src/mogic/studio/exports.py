"""The files that the stage plays and that downloads return. Both come from one cache, so their bytes are equal."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple, cast

from mogic import io
from mogic.animation import Motion
from mogic.errors import MogicError, MogicWarning
from mogic.files import slugify
from mogic.inference import MoGIC
from mogic.io.blender import get_blender_command
from mogic.io.characters import open_character
from mogic.io.export import Export, WriteOptions
from mogic.io.scene.writer import create_animation_name, write_animations
from mogic.registry import WriteArguments
from mogic.studio.errors import ApiError, capture_warnings
from mogic.studio.projects import Project
from mogic.studio.schema import Clip, Settings, create_id

LIBRARY_FORMATS = (".glb", ".fbx", ".gltf")
_VIDEO_FORMATS = (".mp4", ".gif")
_MAX_CACHE_BYTES = 10**9
_MAX_CACHE_FILES = 256
type ProgressCallback = Callable[[float], None]


class ExportedFile(NamedTuple):
    """A file in the cache, and the warnings that writing it gave."""

    key: str
    path: Path
    byte_count: int
    warnings: list[str]


def encode_glb(motion: Motion) -> bytes:
    """Return `motion` as a GLB file."""
    with tempfile.TemporaryDirectory() as directory:
        motion.save(path := Path(directory, "motion.glb"))
        return path.read_bytes()


def compute_stage_key(clip: Clip, settings: Settings) -> str:
    """Return a hash of everything that the GLB of `clip` depends on."""
    return _hash_values(clip.id, settings.model_dump(exclude={"format", "unit"}))


def create_write_arguments(project: Project, settings: Settings) -> WriteArguments:
    """Return `settings` as keywords of `Motion.save`."""
    arguments = cast("WriteArguments", settings.model_dump(exclude={"format", "loop", "character"}))
    arguments["root_rotation"] = settings.root_rotation and settings.root == "bone"
    if settings.character:
        arguments["character"] = project.get_asset_path(project.get_asset(settings.character, "character"))
    return arguments


class Exporter:
    """Writes clips with their project's settings into a temporary directory, and evicts the least recently used."""

    def __init__(self, model: MoGIC) -> None:
        self._model = model
        self._directory = tempfile.TemporaryDirectory(prefix="mogic-studio-", ignore_cleanup_errors=True)
        self._files: dict[str, ExportedFile] = {}
        self._lock = threading.RLock()

    def close(self) -> None:
        self._directory.cleanup()

    def get_file(self, key: str) -> ExportedFile:
        """Return a cached file, and mark it as recently used."""
        with self._lock:
            if key not in self._files:
                raise ApiError(HTTPStatus.NOT_FOUND, "the download has expired; export it again")
            self._files[key] = self._files.pop(key)
            return self._files[key]

    def export_stage(self, project: Project, clip: Clip) -> ExportedFile:
        """Return the GLB of `clip`. If no GLB can hold its character, it is a mannequin on that skeleton."""
        arguments = create_write_arguments(project, project.state.settings)
        rig_path = arguments.get("character")
        if rig_path is None and clip.source:
            rig_path = project.get_asset(clip.source.asset_id).filename
        rig_suffix = Path(rig_path or "").suffix
        if rig_suffix != ".bvh" and (rig_suffix != ".fbx" or _has_blender()):
            return self.export_clip(project, clip, ".glb", lambda _: None)

        def write_mannequin(path: Path) -> None:
            motion = self._load_motion(project, clip)
            if rig_suffix == ".fbx":
                message = "the stage shows a mannequin, because showing the meshes of an FBX file requires Blender"
                warnings.warn(message, MogicWarning, stacklevel=1)
            if arguments.get("character"):
                options = WriteOptions(character=arguments["character"], hands=arguments["hands"])
                motion = Export(motion, options).retarget(open_character(options))
                arguments.update({"character": None, "hands": None, "names": None})
            rig = replace(motion.rig, skeleton=replace(motion.skeleton, source=None))
            Motion.from_rig(rig, motion.fps, motion.text, motion.cycle).save(path, **arguments)

        key = _hash_values(compute_stage_key(clip, project.state.settings), "mannequin")
        return self._write_cached(key, ".glb", write_mannequin)

    def export_clip(self, project: Project, clip: Clip, suffix: str, report_progress: ProgressCallback) -> ExportedFile:
        """Write `clip` in the format `suffix`."""
        settings = project.state.settings
        arguments = create_write_arguments(project, settings)

        def write_clip(path: Path) -> None:
            motion = self._load_motion(project, clip)
            if suffix in _VIDEO_FORMATS:
                _render_video(Export(motion, WriteOptions(**arguments)).motion, path, report_progress)
            else:
                motion.save(path, **arguments)

        key = _hash_values(compute_stage_key(clip, settings), suffix, suffix == ".bvh" and settings.unit)
        return self._write_cached(key, suffix, write_clip)

    def export_library(
        self, project: Project, clips: Sequence[Clip], suffix: str, report_progress: ProgressCallback
    ) -> ExportedFile:
        """Write `clips` as the named animations of one file in the format `suffix`."""
        if suffix not in LIBRARY_FORMATS:
            raise MogicError(f"a library's format is one of {', '.join(LIBRARY_FORMATS)}, not {suffix}")
        if not clips:
            raise MogicError("there are no clips to export")
        options = WriteOptions(**create_write_arguments(project, project.state.settings))

        def write_library(path: Path) -> None:
            io.check_destination(path, False, options)
            exports: dict[str, Export] = {}
            for index, clip in enumerate(clips):
                report_progress(index / (len(clips) + 1))
                motion = self._load_motion(project, clip)
                stem = slugify(project.state.library[clip.id])
                name = create_animation_name(stem, motion.cycle is not None)
                number = 1
                while name in exports:
                    number += 1
                    name = create_animation_name(f"{stem[:40]}-{number}", motion.cycle is not None)
                exports[name] = Export(motion, options)
            report_progress(len(clips) / (len(clips) + 1))
            write_animations(exports, path)

        return self._write_cached(create_id(), suffix, write_library)

    def _load_motion(self, project: Project, clip: Clip) -> Motion:
        """Return the clip, as a loop if the settings say so. The seed is fixed, so the loop is reproducible."""
        motion = project.load_motion(clip)
        return self._model.loop(motion, seed=0) if project.state.settings.loop and not clip.is_loop else motion

    def _write_cached(self, key: str, suffix: str, write_file: Callable[[Path], None]) -> ExportedFile:
        with self._lock:
            if key in self._files:
                return self.get_file(key)
        (directory := Path(self._directory.name, create_id())).mkdir()
        path = directory / f"motion{suffix}"
        try:
            with capture_warnings() as messages:
                write_file(path)
        except BaseException:
            shutil.rmtree(directory, ignore_errors=True)
            raise
        with self._lock:
            file = self._files.setdefault(key, ExportedFile(key, path, path.stat().st_size, messages))
            if file.path != path:  # A concurrent request finished first.
                shutil.rmtree(directory, ignore_errors=True)
            self._evict_files()
            return file

    def _evict_files(self) -> None:
        files = self._files
        while len(files) > 1 and (
            len(files) > _MAX_CACHE_FILES or sum(file.byte_count for file in files.values()) > _MAX_CACHE_BYTES
        ):
            shutil.rmtree(files.pop(next(iter(files))).path.parent, ignore_errors=True)


def _hash_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _has_blender() -> bool:
    try:
        return bool(get_blender_command())
    except MogicError:
        return False


def _render_video(motion: Motion, path: Path, report_progress: ProgressCallback) -> None:
    """Render in a child process, which does not compete for this one's GIL, and is killed on cancellation."""
    report_progress(0)
    motion.save(input_path := path.with_name("input.npz"))
    command = [sys.executable, "-P", "-m", "mogic.studio.video_worker", str(input_path), str(path)]
    log_path = path.with_name("errors.log")
    with log_path.open("wb") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                report_progress(float(line))
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        cause = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        raise MogicError(cause or f"the video renderer exited with status {process.returncode}")
