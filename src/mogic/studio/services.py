"""The objects that the routes share."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request

from mogic.inference import MoGIC
from mogic.studio.exports import Exporter, compute_stage_key
from mogic.studio.jobs import JobManager
from mogic.studio.projects import Project, ProjectStore
from mogic.studio.schema import Asset


@dataclass(frozen=True)
class Services:
    """One server's model, projects, export cache and jobs."""

    model: MoGIC
    store: ProjectStore
    exporter: Exporter
    jobs: JobManager

    def serialize_project(self, project: Project) -> dict[str, Any]:
        """Return the JSON form of `project` that clients get."""
        document = project.document
        clips = []
        for clip_id, name in project.state.library.items():
            clip = document.clips[clip_id]
            stage_key = compute_stage_key(clip, project.state.settings)
            glb_url = f"/api/projects/{project.id}/clips/{clip_id}/stage.glb?key={stage_key}"
            clips.append(clip.model_dump(exclude={"source", "path_ratios"}) | {"name": name, "glb_url": glb_url})
        return project.state.model_dump(exclude={"library"}) | {
            "id": project.id,
            "revision": document.revision,
            "can_undo": bool(document.undo_stack),
            "can_redo": bool(document.redo_stack),
            "clips": clips,
            "assets": [serialize_asset(project, asset) for asset in document.assets.values()],
            "jobs": [job.serialize() for job in self.jobs.list_running_jobs(project.id)],
        }


def serialize_asset(project: Project, asset: Asset) -> dict[str, Any]:
    """Return the JSON form of `asset` that clients get."""
    return asset.model_dump(exclude={"filename"}) | {"url": f"/api/projects/{project.id}/assets/{asset.id}"}


async def _get_services(request: Request) -> Services:
    return request.app.state.services


ServicesDependency = Annotated[Services, Depends(_get_services)]
