"""The jobs that a project accepts. Each class is a request body, with the code that runs it."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, cast
from urllib.parse import quote

from pydantic import Field

from mogic.animation import Motion
from mogic.constraints import parse_constraints, serialize_constraints
from mogic.errors import MogicWarning
from mogic.files import slugify
from mogic.inference import MoGIC
from mogic.inference.options import VisualOptions
from mogic.registry import ReadArguments
from mogic.studio.exports import ExportedFile, Exporter
from mogic.studio.jobs import Job, JobRequest, JobResult
from mogic.studio.projects import Project, ProjectStore
from mogic.studio.schema import MAX_VARIATIONS, Clip, ClipSource, Format, Id, Prompt, Seed, create_seed
from mogic.studio.timeline import generate_timeline, select_constraints
from mogic.studio.uploads import read_motion

_SCENE_SUFFIXES = (".glb", ".gltf", ".vrma", ".fbx")
_RIG_SUFFIXES = (".glb", ".fbx", ".bvh")
_MAX_DEFAULT_NAME_LENGTH = 120


@dataclass(frozen=True)
class JobContext:
    """What an action works with. `project` is the snapshot from when the job was submitted."""

    model: MoGIC
    store: ProjectStore
    exporter: Exporter
    project: Project
    job: Job

    def add_clips(
        self, items: Sequence[tuple[Clip, Motion, str]], edit: Callable[[Project], None] | None = None
    ) -> JobResult:
        """Add (record, motion, name) items to the library and the stage. With `edit`, that is one undo step."""
        self.job.begin_commit()
        with self.store.edit_project(self.project.id) as project:
            if edit:
                edit(project)
            for clip, motion, name in items:
                project.add_clip(clip, motion, name[:_MAX_DEFAULT_NAME_LENGTH])
            project.state.stage = [clip.id for clip, _, _ in items]
            self.job.revisions.append(project.document.revision + 1)
        return {"clip_ids": project.state.stage, "seed": items[0][0].seed}

    def get_visual_options(self) -> VisualOptions:
        """Return the project's guide as keywords of `MoGIC`."""
        assets = [self.project.get_asset(asset_id) for asset_id in self.project.state.guide]
        paths = [self.project.get_asset_path(asset) for asset in assets]
        if not assets:
            return {}
        options: VisualOptions = {"video": paths[0]} if assets[0].kind == "video" else {"images": paths}
        options["progress"] = self.job.report_progress
        return options


class SeededRequest(JobRequest):
    seed: Seed | None = None

    def resolve_seed(self) -> int:
        return create_seed() if self.seed is None else self.seed


class ClipRequest(JobRequest):
    """A request on a clip. None is the clip on the stage."""

    clip_id: Id | None = None

    def load_motion(self, context: JobContext) -> Motion:
        return context.project.load_motion(context.project.get_clip(self.clip_id))

    def add_result(self, context: JobContext, motion: Motion, clip: Clip, name_suffix: str) -> JobResult:
        """Add `motion`, which has the rig of the request's clip, under that clip's name and `name_suffix`."""
        parent = context.project.get_clip(self.clip_id)
        name = context.project.state.library[parent.id].removesuffix(f" ({name_suffix})")
        clip = clip.model_copy(update={"source": parent.source, "prompt": motion.text})
        return context.add_clips([(clip, motion, f"{name} ({name_suffix})")])


class GenerateRequest(SeededRequest):
    action: Literal["generate"]
    prompt: Prompt | None = None
    seconds: float | None = None
    count: int = Field(1, ge=1, le=MAX_VARIATIONS)

    def run(self, context: JobContext) -> JobResult:
        state = context.project.state
        seed = self.resolve_seed()
        prompt = self.prompt or None
        motions = context.model.generate(
            [prompt] * self.count,
            seconds=self.seconds or None,
            seed=seed,
            constraints=parse_constraints(state.constraints),
            **context.get_visual_options(),
        )
        name = prompt or (context.project.get_asset(state.guide[0]).name if state.guide else "Motion")
        items = []
        for index, motion in enumerate(motions):
            clip = Clip(
                action=self.action,
                prompt=prompt,
                seed=seed,
                variation=index,
                constraints=state.constraints,
                guide=state.guide,
            )
            items.append((clip, motion, name))
        return context.add_clips(items)


class TimelineRequest(JobRequest):
    action: Literal["timeline"]

    def run(self, context: JobContext) -> JobResult:
        motion, clip, kept_block_count = generate_timeline(context.model, context.project, context.job.report_progress)
        block_ids = {block.id for block in clip.blocks}

        def remove_previous_version(project: Project) -> None:
            """A version that the user renamed stays in the library."""
            for other in list(map(project.get_clip, project.state.library)):
                has_default_name = project.state.library[other.id] == (other.prompt or "")[:_MAX_DEFAULT_NAME_LENGTH]
                if has_default_name and any(block.id in block_ids for block in other.blocks):
                    project.remove_clip(other.id)

        result = context.add_clips([(clip, motion, clip.prompt or "")], remove_previous_version)
        return result | {"kept_block_count": kept_block_count}


class InbetweenRequest(ClipRequest, SeededRequest):
    action: Literal["inbetween"]
    start: float
    end: float
    prompt: Prompt | None = None

    def run(self, context: JobContext) -> JobResult:
        state = context.project.state
        motion = self.load_motion(context)
        seed = self.resolve_seed()
        constraints = []
        start, stop = (
            math.ceil(min(max(time, 0), motion.seconds) * motion.fps - 1e-6) for time in (self.start, self.end)
        )
        if start < stop:
            ratios = (start / len(motion), stop / len(motion))
            all_constraints = parse_constraints(state.constraints)
            constraints = select_constraints(all_constraints, range(start, stop), len(motion), motion.fps, ratios)
        result = context.model.inbetween(
            motion,
            [(self.start, self.end)],
            self.prompt or None,
            seed=seed,
            constraints=constraints,
            **context.get_visual_options(),
        )
        clip = Clip(action=self.action, seed=seed, constraints=serialize_constraints(constraints), guide=state.guide)
        return self.add_result(context, result, clip, "edited")


class TransitionRequest(ClipRequest, SeededRequest):
    action: Literal["transition"]
    second_clip_id: Id
    seconds: float = 1
    prompt: Prompt | None = None

    def run(self, context: JobContext) -> JobResult:
        second = context.project.load_motion(context.project.get_clip(self.second_clip_id))
        seed = self.resolve_seed()
        motion = context.model.transition(
            self.load_motion(context), second, self.seconds, self.prompt or None, seed=seed
        )
        return self.add_result(context, motion, Clip(action=self.action, seed=seed), "joined")


class ContinueRequest(ClipRequest, SeededRequest):
    action: Literal["continue"]

    def run(self, context: JobContext) -> JobResult:
        seed = self.resolve_seed()
        text, motion = context.model.predict_intention(self.load_motion(context), seed=seed)
        return self.add_result(context, motion, Clip(action=self.action, seed=seed), "continued") | {"text": text}


class LoopRequest(ClipRequest, SeededRequest):
    action: Literal["loop"]

    def run(self, context: JobContext) -> JobResult:
        seed = self.resolve_seed()
        motion = context.model.loop(self.load_motion(context), seed=seed)
        return self.add_result(context, motion, Clip(action=self.action, seed=seed), "loop")


class MirrorRequest(ClipRequest):
    action: Literal["mirror"]

    def run(self, context: JobContext) -> JobResult:
        return self.add_result(context, self.load_motion(context).mirror(), Clip(action=self.action), "mirrored")


class TextRequest(ClipRequest):
    action: Literal["caption", "intention"]

    def run(self, context: JobContext) -> JobResult:
        motion = self.load_motion(context)
        return {"text": context.model.caption(motion) if self.action == "caption" else context.model.intent(motion)}


class ImportRequest(JobRequest):
    action: Literal["import"]
    asset_id: Id
    person: int | None = None
    fps: float | None = None
    animation: str | None = None
    layout: str | None = None
    up: str | None = None

    def run(self, context: JobContext) -> JobResult:
        asset = context.project.get_asset(self.asset_id, "motion", "character")
        path = context.project.get_asset_path(asset)
        options = cast("ReadArguments", self.model_dump(include={"fps", "animation", "layout", "up"}))
        motion = read_motion(path, self.person, options)
        source = ClipSource(asset_id=asset.id, person=self.person, options=options)
        clip = Clip(action=self.action, prompt=motion.text, source=source if path.suffix in _SCENE_SUFFIXES else None)

        def select_source_format(project: Project) -> None:
            if path.suffix in _RIG_SUFFIXES and project.state.settings.character is None:
                project.state.settings.format = path.suffix
                project.state.settings.fps = None

        return context.add_clips([(clip, motion, self.animation or Path(asset.name).stem)], select_source_format)


class ExportRequest(ClipRequest):
    action: Literal["export"]

    def run(self, context: JobContext) -> JobResult:
        project = context.project
        clip = project.get_clip(self.clip_id)
        suffix = project.state.settings.format
        file = context.exporter.export_clip(project, clip, suffix, context.job.report_progress)
        return _describe_download(file, slugify(project.state.library[clip.id]) + suffix)


class ExportLibraryRequest(JobRequest):
    action: Literal["export_library"]
    clip_ids: list[Id] | None = None
    format: Format = ".glb"

    def run(self, context: JobContext) -> JobResult:
        project = context.project
        clips = list(map(project.get_clip, project.state.library if self.clip_ids is None else self.clip_ids))
        file = context.exporter.export_library(project, clips, self.format, context.job.report_progress)
        return _describe_download(file, slugify(project.state.name) + self.format)


ActionRequest = Annotated[
    GenerateRequest
    | TimelineRequest
    | InbetweenRequest
    | TransitionRequest
    | ContinueRequest
    | LoopRequest
    | MirrorRequest
    | TextRequest
    | ImportRequest
    | ExportRequest
    | ExportLibraryRequest,
    Field(discriminator="action"),
]


def _describe_download(file: ExportedFile, filename: str) -> JobResult:
    for message in file.warnings:
        warnings.warn(message, MogicWarning, stacklevel=1)
    return {"url": f"/api/downloads/{file.key}/{quote(filename)}", "filename": filename}
