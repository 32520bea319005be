"""Building a move set: generating the clips that changed, and writing the outputs."""

import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from mogic import io
from mogic.animation import STANDARD_SKELETON, Motion, Skeleton
from mogic.animation.geometry import smoothstep
from mogic.animation.hand_poses import apply_hand_poses, infer_hand_poses
from mogic.animation.quaternions import slerp_quaternions
from mogic.animation.retargeting import compute_retarget_scale
from mogic.constraints import JointTarget, serialize_constraints
from mogic.errors import MogicError, MogicWarning, wrap_errors
from mogic.files import StrPath, hash_files, lock_directory, remove_partial_files
from mogic.io.characters import get_output_suffixes, open_character
from mogic.io.export import Export, WriteOptions
from mogic.io.scene.writer import write_animations
from mogic.movesets.cache import BuildCache, compute_fingerprint
from mogic.movesets.definition import Clip, MoveSet, load_move_set
from mogic.movesets.gait import smooth_seam
from mogic.movesets.generation import center_pose, generate_loop, generate_one_shot, scale_clip
from mogic.registry import WriteArguments
from mogic.rendering.contact_sheet import render_contact_sheet

if TYPE_CHECKING:
    from mogic.inference import MoGIC

_CACHE_VERSION = 1
"""Increment this when the same settings and model give other clips or files."""
_CONTAINER_SUFFIXES = (".glb", ".gltf", ".fbx")
_HAND_BLEND_SECONDS = 0.25


@dataclass(frozen=True)
class MoveSetResult:
    """What `build_move_set` did.

    Attributes:
        clips: every clip by name, on the character if there is one.
        generated: the names of the clips that were not in the cache.
        files: every output, with the contact sheet last.
        written: the outputs that were not up to date.
    """

    clips: Mapping[str, Motion]
    generated: list[str]
    files: list[Path]
    written: list[Path]


@dataclass(frozen=True)
class _Layout:
    """The paths of a build. `animations` maps each output file to the names of its clips."""

    animations: Mapping[Path, list[str]]
    contact_sheet: Path
    cache_directory: Path

    @property
    def files(self) -> list[Path]:
        return [*self.animations, self.contact_sheet]


def build_move_set(
    path: StrPath,
    output: StrPath,
    *,
    model: MoGIC | StrPath | None = None,
    device: str | None = None,
    file_format: str | None = None,
    overwrite: bool = False,
    **options: Unpack[WriteArguments],
) -> MoveSetResult:
    """Build the move set that a TOML file defines. Clips and files that are up to date are reused.

    Args:
        path: the TOML file.
        output: a `.glb`, `.gltf` or `.fbx` file for all clips, or a directory for one file per clip.
        model: a loaded model, or the `source` of `MoGIC.from_pretrained`.
        device: the device of a model that is loaded here.
        file_format: the suffix of the files in a directory, such as "fbx". None is the character's, or "glb".
        overwrite: whether to replace files that no earlier build wrote, or that were modified since.
        options: the keywords of `Motion.save`, which override the file's. `hands` applies to clips without their own.

    Raises:
        MogicError: an entry or an output is invalid. No output has then been changed.
    """
    move_set = load_move_set(Path(path))
    with wrap_errors(str(path)):
        write_options = WriteOptions(**(move_set.write_options | options))
    layout = _plan_layout(Path(output), list(move_set.clips), file_format, write_options)
    for destination in layout.animations:
        io.check_destination(destination, True, write_options)
    with wrap_errors(f"cannot write {output}", OSError):
        cache = BuildCache(layout.cache_directory)
        for destination in () if overwrite else layout.files:
            cache.check_replaceable(destination)
    character = open_character(write_options) if write_options.character else None
    with lock_directory(layout.cache_directory):
        remove_partial_files(layout.cache_directory)
        cache = BuildCache(layout.cache_directory)
        builder = _ClipBuilder(_load_model(model, device), move_set, cache, write_options, character)
        with wrap_errors(str(path)):
            clips = {name: builder.build_clip(name) for name in move_set.clips}
        outputs = {
            destination: output
            for destination, output in _create_outputs(layout, builder, clips).items()
            if not cache.is_current(destination, output[0])
        }
        cache.write_files(outputs, overwrite)
        cache.remove_unused_clips(builder.fingerprints.values())
    if stale_names := cache.list_stale_names(layout.files):
        message = f"files of an earlier build are no longer in the move set, and were kept: {', '.join(stale_names)}"
        warnings.warn(message, MogicWarning, stacklevel=2)
    return MoveSetResult(clips, builder.generated_names, layout.files, list(outputs))


class _ClipBuilder:
    """Generates clips through the cache, and retargets them to the character."""

    def __init__(
        self, model: MoGIC, move_set: MoveSet, cache: BuildCache, options: WriteOptions, character: Skeleton | None
    ) -> None:
        self.move_set = move_set
        self.options = options
        self.standard_clips: dict[str, Motion] = {}
        self.fingerprints: dict[str, str] = {}
        self.generated_names: list[str] = []
        self._model = model
        self._model_hash = _hash_model(model)
        self._cache = cache
        self._character = character
        self._scale = 1 if character is None else compute_retarget_scale(STANDARD_SKELETON, character)
        self._fps = options.fps or model.config.fps

    def get_hand_poses(self, name: str | Motion | None) -> dict[str, str]:
        """Return the pose of both hands in the clip `name`, or the default for an idle pose that is not a clip."""
        settings = self.move_set.clips[name].settings if isinstance(name, str) else None
        defaults = infer_hand_poses(settings.prompt if settings else None) | self.options.hand_poses
        return defaults | ((settings and settings.hands) or {})

    def build_clip(self, name: str) -> Motion:
        """Return the clip `name`, on the character and with its hand poses."""
        clip = self.move_set.clips[name]
        motion = self._get_standard_clip(name)
        if self._character is None:
            return motion
        options = WriteOptions(
            character=self.options.character,
            hands=self.get_hand_poses(name) if clip.settings.hands or self.options.hands else None,
            targets=clip.constraint_set.select(JointTarget),
        )
        motion = Export(motion, options).retarget(self._character)
        if clip.settings.loop:  # Foot IK changes the accelerations.
            return smooth_seam(motion)
        return self._blend_hands(motion, clip) if clip.settings.uses_idle_pose else motion

    def _get_standard_clip(self, name: str) -> Motion:
        if name in self.standard_clips:
            return self.standard_clips[name]
        settings = self.move_set.clips[name].settings
        idle_pose = self._get_idle_pose() if settings.uses_idle_pose else None
        with wrap_errors(f"clips.{name}"):
            clip = scale_clip(self.move_set.clips[name], 1 / self._scale)
            fingerprint = compute_fingerprint(
                _CACHE_VERSION,
                self._model_hash,
                self._fps,
                settings.model_dump(exclude={"hands", "seed", "speed", "constraints"}),
                clip.seed,
                clip.constraint_set.speed,
                serialize_constraints(clip.constraint_set.constraints),
                idle_pose and (idle_pose.joints.tolist(), idle_pose.local_rotations.tolist()),
            )
            generate = partial(generate_one_shot, idle_pose=idle_pose)
            motion, is_new = self._cache.get_clip(
                fingerprint, partial(generate_loop if settings.loop else generate, self._model, clip, self._fps)
            )
        self.standard_clips[name] = Motion.from_rig(
            replace(motion.rig, skeleton=STANDARD_SKELETON), motion.fps, settings.prompt, motion.cycle
        )
        self.fingerprints[name] = fingerprint
        self.generated_names += [name] * is_new
        return self.standard_clips[name]

    def _get_idle_pose(self) -> Motion:
        idle = self.move_set.idle
        assert idle is not None
        return self._get_standard_clip(idle).select_frames(0, 1) if isinstance(idle, str) else center_pose(idle)

    def _blend_hands(self, motion: Motion, clip: Clip) -> Motion:
        """Ease the fingers from and to their pose in the idle clip."""
        progress = np.arange(len(motion)) / (_HAND_BLEND_SECONDS * motion.fps)
        weights = np.maximum(
            clip.settings.start_in_idle * smoothstep(1 - progress),
            clip.settings.end_in_idle * smoothstep(1 - progress[::-1]),
        )
        idle_rig = apply_hand_poses(motion.rig, self.get_hand_poses(self.move_set.idle))
        rotations = slerp_quaternions(motion.local_rotations, idle_rig.local_rotations, weights[:, None, None])
        return Motion.from_rig(replace(motion.rig, local_rotations=rotations), motion.fps, motion.text)


def _plan_layout(output: Path, names: list[str], file_format: str | None, options: WriteOptions) -> _Layout:
    if output.is_dir() or not output.suffix:
        suffix = get_output_suffixes(Path(options.character))[0] if options.character else ".glb"
        suffix = f".{file_format.lower().removeprefix('.')}" if file_format else suffix
        animations = {output / f"{name}{suffix}": [name] for name in names}
        return _Layout(animations, output / "contact-sheet.png", output / ".mogic")
    if output.suffix.lower() not in _CONTAINER_SUFFIXES:
        raise MogicError(
            f"{output} cannot hold several animations; use {', '.join(_CONTAINER_SUFFIXES)}, "
            f"or a directory with --format {output.suffix[1:]}"
        )
    if file_format:
        raise MogicError(f"--format (file_format) applies only to a directory, not to {output}")
    return _Layout({output: names}, output.with_name(f"{output.name}.png"), output.with_name(f".{output.name}.mogic"))


def _load_model(model: MoGIC | StrPath | None, device: str | None) -> MoGIC:
    from mogic.inference import MoGIC

    return model if isinstance(model, MoGIC) else MoGIC.from_pretrained(model, device=device)


def _hash_model(model: MoGIC) -> str:
    """Return a hash of the configuration and the weights."""
    with tempfile.TemporaryDirectory() as directory:
        model.save_pretrained(model_directory := Path(directory, "model"))
        return hash_files(*sorted(path for path in model_directory.rglob("*") if path.is_file()))


def _create_outputs(
    layout: _Layout, builder: _ClipBuilder, clips: Mapping[str, Motion]
) -> dict[Path, tuple[str, Callable[[Path], None]]]:
    """Return each output's fingerprint, and the function that writes it."""
    options = replace(builder.options, hands=None, targets=())
    inputs = {key: hash_files(Path(value)) for key in ("character", "smpl_model") if (value := getattr(options, key))}
    shared = (asdict(options) | inputs, builder.get_hand_poses(builder.move_set.idle))
    outputs: dict[Path, tuple[str, Callable[[Path], None]]] = {}
    for path, names in layout.animations.items():
        contents = [(name, builder.fingerprints[name], builder.get_hand_poses(name)) for name in names]
        exports = {name: Export(clips[name], options) for name in names}
        outputs[path] = (compute_fingerprint(shared, contents), partial(_write_exports, exports, io.get_suffix(path)))
    previews = [replace(builder.standard_clips[name], text=f"{name}: {clip.text}") for name, clip in clips.items()]
    outputs[layout.contact_sheet] = (
        compute_fingerprint([(name, builder.fingerprints[name]) for name in clips]),
        lambda path: render_contact_sheet(previews, frames=6, size=140).save(path),
    )
    return outputs


def _write_exports(exports: Mapping[str, Export], suffix: str, path: Path) -> None:
    if suffix.lower() in (*_CONTAINER_SUFFIXES, ".vrma"):
        write_animations(exports, path)
    else:
        (export,) = exports.values()
        io.WRITERS[suffix].resolve()(export, path)
