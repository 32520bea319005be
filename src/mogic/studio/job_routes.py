"""The routes that start, poll and cancel jobs, and serve their files."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from mogic.studio.actions import ActionRequest, JobContext
from mogic.studio.jobs import Job, JobResult
from mogic.studio.services import Services, ServicesDependency

WaitSeconds = Annotated[float, Query(ge=0, le=30)]
router = APIRouter(prefix="/api")


@router.post("/projects/{project_id}/jobs")
async def submit_job(
    services: ServicesDependency, project_id: str, request: Annotated[ActionRequest, Body()], wait: WaitSeconds = 0
) -> dict[str, Any]:
    project = await run_in_threadpool(services.store.read_project, project_id)

    def run_action(job: Job) -> JobResult:
        return request.run(JobContext(services.model, services.store, services.exporter, project, job))

    job = services.jobs.submit_job(project_id, project.document.revision, request, run_action)
    return await _wait_for_job(services, job, wait)


@router.get("/jobs/{job_id}")
async def get_job(services: ServicesDependency, job_id: str, wait: WaitSeconds = 0) -> dict[str, Any]:
    return await _wait_for_job(services, services.jobs.get_job(job_id), wait)


@router.delete("/jobs/{job_id}")
async def cancel_job(services: ServicesDependency, job_id: str) -> dict[str, Any]:
    (job := services.jobs.get_job(job_id)).cancel()
    return await _wait_for_job(services, job, 0)


@router.get("/downloads/{key}/{filename}")
def download_file(services: ServicesDependency, key: str, filename: str) -> FileResponse:
    return FileResponse(services.exporter.get_file(key).path, media_type="application/octet-stream", filename=filename)


async def _wait_for_job(services: Services, job: Job, timeout_seconds: float) -> dict[str, Any]:
    """Return the JSON form of `job` when it ends or the timeout expires. Waiting occupies no thread."""
    if timeout_seconds:
        await asyncio.wait([asyncio.wrap_future(job.completion)], timeout=timeout_seconds)
    response = job.serialize()
    if response["status"] != "done":
        return response | {"project": None}
    project = await run_in_threadpool(services.store.read_project, job.project_id)
    return response | {"project": services.serialize_project(project)}
