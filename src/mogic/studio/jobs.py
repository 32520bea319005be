"""Background jobs with progress and cancellation. Each has its own thread, so none waits for another."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any, Literal

from mogic.studio.errors import ApiError, capture_warnings, serialize_error
from mogic.studio.schema import StrictModel, create_id

MAX_RUNNING_JOBS = 16
_MAX_RETAINED_JOBS = 500
_DOUBLE_CLICK_SECONDS = 0.5
_SHUTDOWN_TIMEOUT_SECONDS = 5
type JobResult = dict[str, Any]
type JobStatus = Literal["running", "done", "failed", "cancelled"]


class JobCancelledError(Exception):
    """Stops the thread of a cancelled job."""


class JobRequest(StrictModel):
    """The keys that every job has. Equal requests with a `request_id` share one job."""

    action: str
    request_id: str | None = None


class Job:
    """One request on a project.

    Attributes:
        revisions: the revision of the project that the job read, and the one that it wrote, if any.
        completion: resolves when `status` leaves "running".
    """

    def __init__(self, project_id: str, revision: int, request: JobRequest) -> None:
        self.id = create_id()
        self.project_id = project_id
        self.revisions = [revision]
        self.request = request
        self.status: JobStatus = "running"
        self.completion: Future[None] = Future()
        self._progress: float | None = None
        self._warnings: list[str] = []
        self._result: JobResult | None = None
        self._error: dict[str, Any] | None = None
        self._end_time = 0.0
        self._is_committed = False
        self._lock = threading.RLock()

    def run(self, function: Callable[[Job], JobResult]) -> None:
        """Call `function`, and record its result or error."""
        with capture_warnings() as self._warnings:
            try:
                result = function(self)
            except JobCancelledError:
                return
            except Exception as error:
                self._finish("failed", error=serialize_error(error))
            else:
                self._finish("done", result)

    def report_progress(self, ratio: float) -> None:
        """Record progress from 0 to 1, or raise `JobCancelledError` if the job was cancelled."""
        if self.status == "cancelled":
            raise JobCancelledError
        self._progress = ratio

    def begin_commit(self) -> None:
        """Raise `JobCancelledError` if the job was cancelled. Afterwards `cancel` has no effect."""
        with self._lock:
            self.report_progress(1)
            self._is_committed = True

    def cancel(self) -> None:
        with self._lock:
            if not self._is_committed:
                self._finish("cancelled")

    def is_duplicate(self, project_id: str, revision: int, request: JobRequest) -> bool:
        """Return whether `request` is a retry or the second half of a double click."""
        if project_id != self.project_id or request != self.request:
            return False
        is_recent = self.status == "done" and time.monotonic() - self._end_time < _DOUBLE_CLICK_SECONDS
        return request.request_id is not None or (
            revision in self.revisions and (self.status == "running" or is_recent)
        )

    def serialize(self) -> dict[str, Any]:
        with self._lock:
            return {
                "id": self.id,
                "action": self.request.action,
                "status": self.status,
                "progress": 1 if self.status == "done" else self._progress,
                "warnings": list(self._warnings),
                "error": self._error,
                "result": self._result,
            }

    def _finish(self, status: JobStatus, result: JobResult | None = None, error: dict[str, Any] | None = None) -> None:
        with self._lock:
            if self.status == "running":
                self._result = result
                self._error = error
                self._end_time = time.monotonic()
                self.status = status
                self.completion.set_result(None)


class JobManager:
    """Starts jobs, and retains the most recent ones."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._threads: list[threading.Thread] = []
        self._lock = threading.RLock()

    def submit_job(
        self, project_id: str, revision: int, request: JobRequest, function: Callable[[Job], JobResult]
    ) -> Job:
        """Start `function` in a thread, unless `request` duplicates an earlier job, which is then returned."""
        with self._lock:
            for job in self._jobs.values():
                if job.is_duplicate(project_id, revision, request):
                    return job
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            if len(self._threads) >= MAX_RUNNING_JOBS:
                raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, f"{MAX_RUNNING_JOBS} jobs are running, which is the limit")
            for job in list(self._jobs.values())[:-_MAX_RETAINED_JOBS]:
                if job.status != "running":
                    del self._jobs[job.id]
            job = Job(project_id, revision, request)
            self._jobs[job.id] = job
            self._threads.append(threading.Thread(target=job.run, args=(function,), name=f"job-{job.id}", daemon=True))
            self._threads[-1].start()
            return job

    def get_job(self, job_id: str) -> Job:
        if (job := self._jobs.get(job_id)) is None:
            raise ApiError(HTTPStatus.NOT_FOUND, f"no job has the id {job_id!r:.40}; a restart ends all jobs")
        return job

    def list_running_jobs(self, project_id: str) -> list[Job]:
        with self._lock:
            return [job for job in self._jobs.values() if job.project_id == project_id and job.status == "running"]

    def close(self) -> None:
        """Cancel every job, and wait for the threads to end."""
        with self._lock:
            for job in self._jobs.values():
                job.cancel()
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
