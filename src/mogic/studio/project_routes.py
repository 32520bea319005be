"""The routes that read and edit projects."""

import json
import shutil
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from pydantic import Field, ValidationError

from mogic.constraints import Keyframe, serialize_constraints
from mogic.errors import MogicError, wrap_errors
from mogic.io.characters import get_output_suffixes
from mogic.io.export import WriteOptions
from mogic.studio.errors import capture_warnings
from mogic.studio.exports import create_write_arguments
from mogic.studio.projects import Project
from mogic.studio.schema import (
    MAX_VARIATIONS,
    Asset,
    AssetKind,
    Block,
    Id,
    Name,
    Settings,
    StrictModel,
    ValidatedConstraints,
    create_id,
)
from mogic.studio.services import ServicesDependency, serialize_asset
from mogic.studio.uploads import create_filename, validate_upload
from mogic.validation import MAX_SECONDS, MIN_STEP_SECONDS

router = APIRouter(prefix="/api/projects")


class NewProject(StrictModel):
    name: Name = "Untitled"


class ProjectChanges(StrictModel):
    """Lists replace the project's, and `settings` is merged into its settings."""

    name: Name | None = None
    stage: list[Id] | None = Field(None, max_length=MAX_VARIATIONS)
    blocks: list[Block] | None = Field(None, max_length=round(MAX_SECONDS / MIN_STEP_SECONDS))
    constraints: ValidatedConstraints | None = None
    guide: list[Id] | None = Field(None, max_length=MAX_SECONDS)
    settings: dict[str, Any] | None = None


class ClipChanges(StrictModel):
    name: Name


class PinRequest(StrictModel):
    """The pose at `time` in a clip becomes a keyframe at `key_time`, which defaults to `time`. Both are seconds."""

    time: float = Field(ge=0)
    key_time: float | None = None


@router.get("")
def list_projects(services: ServicesDependency) -> list[dict[str, Any]]:
    return services.store.list_projects()


@router.post("")
def create_project(services: ServicesDependency, body: NewProject | None = None) -> dict[str, Any]:
    return services.serialize_project(services.store.create_project((body or NewProject()).name))


@router.get("/{project_id}")
def get_project(services: ServicesDependency, project_id: str) -> dict[str, Any]:
    return services.serialize_project(services.store.read_project(project_id))


@router.delete("/{project_id}", status_code=HTTPStatus.NO_CONTENT)
def delete_project(services: ServicesDependency, project_id: str) -> None:
    for job in services.jobs.list_running_jobs(project_id):
        job.cancel()
    services.store.delete_project(project_id)


@router.patch("/{project_id}")
def update_project(services: ServicesDependency, project_id: str, changes: ProjectChanges) -> dict[str, Any]:
    with services.store.edit_project(project_id) as project:
        state = project.state
        state.name = changes.name or state.name
        if changes.stage is not None:
            state.stage = [project.get_clip(clip_id).id for clip_id in dict.fromkeys(changes.stage)]
        if changes.blocks is not None:
            state.blocks = changes.blocks
        if changes.constraints is not None:
            if any(item not in state.constraints for item in changes.constraints):
                services.model.require_controls()
            state.constraints = changes.constraints
        if changes.guide is not None:
            kinds = [project.get_asset(asset_id, "video", "image").kind for asset_id in changes.guide]
            if "video" in kinds and len(kinds) > 1:
                raise MogicError("the guide is either one video or a list of images")
            state.guide = changes.guide
        if changes.settings is not None:
            state.settings = _merge_settings(project, changes.settings)
    return services.serialize_project(project)


@router.post("/{project_id}/undo")
def undo_edit(services: ServicesDependency, project_id: str) -> dict[str, Any]:
    with services.store.lock_project(project_id) as project:
        project.step_history(project.document.undo_stack, project.document.redo_stack)
    return services.serialize_project(project)


@router.post("/{project_id}/redo")
def redo_edit(services: ServicesDependency, project_id: str) -> dict[str, Any]:
    with services.store.lock_project(project_id) as project:
        project.step_history(project.document.redo_stack, project.document.undo_stack)
    return services.serialize_project(project)


@router.patch("/{project_id}/clips/{clip_id}")
def rename_clip(services: ServicesDependency, project_id: str, clip_id: str, changes: ClipChanges) -> dict[str, Any]:
    with services.store.edit_project(project_id) as project:
        project.state.library[project.get_clip(clip_id).id] = changes.name
    return services.serialize_project(project)


@router.delete("/{project_id}/clips/{clip_id}")
def delete_clip(services: ServicesDependency, project_id: str, clip_id: str) -> dict[str, Any]:
    with services.store.edit_project(project_id) as project:
        project.remove_clip(clip_id)
    return services.serialize_project(project)


@router.post("/{project_id}/clips/{clip_id}/keep")
def keep_variation(services: ServicesDependency, project_id: str, clip_id: str) -> dict[str, Any]:
    """Show only this clip, and remove the other variations of its batch that are on the stage."""
    with services.store.edit_project(project_id) as project:
        clip = project.get_clip(clip_id)
        for other in list(map(project.get_clip, project.state.stage)):
            is_same_batch = (other.action, other.prompt, other.seed) == (clip.action, clip.prompt, clip.seed)
            if is_same_batch and other.variation != clip.variation:
                project.remove_clip(other.id)
        project.state.stage = [clip.id]
    return services.serialize_project(project)


@router.post("/{project_id}/clips/{clip_id}/pin")
def pin_pose(services: ServicesDependency, project_id: str, clip_id: str, body: PinRequest) -> dict[str, Any]:
    services.model.require_controls()
    with services.store.edit_project(project_id) as project:
        motion = project.load_motion(project.get_clip(clip_id))
        if body.time > motion.seconds + 1 / motion.fps:
            raise MogicError(f"time is {body.time:g} s, but the clip lasts {motion.seconds:g} s")
        frame = min(round(body.time * motion.fps), len(motion) - 1)
        key_time = body.time if body.key_time is None else body.key_time
        project.state.constraints = [
            item
            for item in project.state.constraints
            if item["type"] != "keyframe" or abs(item["time"] - key_time) * services.model.config.fps >= 1 - 1e-6
        ] + serialize_constraints([Keyframe(key_time, motion.select_frames(frame, frame + 1))])
    return services.serialize_project(project)


@router.get("/{project_id}/clips/{clip_id}/stage.glb")
def get_stage_glb(services: ServicesDependency, project_id: str, clip_id: str) -> FileResponse:
    project = services.store.read_project(project_id)
    file = services.exporter.export_stage(project, project.get_clip(clip_id))
    headers = {"X-Mogic-Warnings": json.dumps(file.warnings)}
    return FileResponse(file.path, media_type="model/gltf-binary", headers=headers)


@router.get("/{project_id}/clips/{clip_id}/attention")
def get_attention(services: ServicesDependency, project_id: str, clip_id: str) -> dict[str, Any] | None:
    model = services.model
    project = services.store.read_project(project_id)
    motion = project.load_motion(project.get_clip(clip_id))
    if not (motion.text and len(motion) > 1 and model.config.transformer.experts):
        return None
    if not model.text_encoder.is_within_limit(motion.text):
        return None
    attention = model.attention(motion)
    return {"words": attention.words, "ends": attention.ends.tolist(), "weights": attention.weights.tolist()}


@router.post("/{project_id}/assets")
async def upload_asset(
    services: ServicesDependency,
    project_id: str,
    request: Request,
    name: Annotated[str, Query(min_length=1, max_length=255)],
    kind: AssetKind | None = None,
) -> dict[str, Any]:
    """Store the request body as the file `name`. A file that is refused is not kept."""
    project = await run_in_threadpool(services.store.read_project, project_id)
    asset = Asset(id=create_id(), name=name, filename=create_filename(name, kind), kind=kind or "motion")
    path = project.get_asset_path(asset)

    def register_asset() -> list[str]:
        with capture_warnings() as messages:
            asset.kind = validate_upload(services.model, path, kind)
        with services.store.lock_project(project_id) as locked_project:
            locked_project.document.assets[asset.id] = asset
        return messages

    path.parent.mkdir(parents=True)
    try:
        with path.open("wb") as file:
            async for chunk in request.stream():
                await run_in_threadpool(file.write, chunk)
        messages = await run_in_threadpool(register_asset)
    except Exception:
        shutil.rmtree(path.parent, ignore_errors=True)
        raise
    return serialize_asset(project, asset) | {"warnings": messages}


@router.get("/{project_id}/assets/{asset_id}")
def get_asset(services: ServicesDependency, project_id: str, asset_id: str) -> FileResponse:
    project = services.store.read_project(project_id)
    asset = project.get_asset(asset_id)
    return FileResponse(project.get_asset_path(asset), filename=asset.filename)


def _merge_settings(project: Project, changes: dict[str, Any]) -> Settings:
    """Return the validated settings. A new character also selects a format that can hold it."""
    with wrap_errors("invalid settings", ValidationError):
        settings = Settings.model_validate(project.state.settings.model_dump() | changes)
    options = WriteOptions(**create_write_arguments(project, settings))
    if options.character and settings.character != project.state.settings.character and "format" not in changes:
        settings.format = get_output_suffixes(Path(options.character))[0]
    return settings
