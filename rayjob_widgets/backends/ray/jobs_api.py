"""Ray's job and package routes, one method for each."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from rayjob_widgets.backends.http.failures import RefusedRequestError, not_a_dashboard
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.job_info import JobInfo
from rayjob_widgets.backends.ray.upload import Upload
from rayjob_widgets.formatting import format_size
from rayjob_widgets.model.errors import (
    DuplicateJobError,
    InvalidInputError,
    JobActiveError,
    JobNotFoundError,
    RayJobError,
)
from rayjob_widgets.spec.job_id import check_job_id
from rayjob_widgets.spec.upload.survey import HOW_TO_SHRINK


class JobsApi:
    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self.address = dashboard.address

    async def create(self, request: Mapping[str, Any]) -> None:
        try:
            await self._dashboard.call("POST", "/api/jobs/", request)
        except RefusedRequestError as error:
            if "already exists" in error.text:
                raise self.duplicate(request["submission_id"]) from None
            raise

    async def info(self, job_id: str) -> JobInfo:
        return self._checked(await self._call_job("GET", job_id))

    async def infos(self) -> list[JobInfo]:
        infos = await self._dashboard.call("GET", "/api/jobs/")
        return [self._checked(info) for info in (infos if isinstance(infos, list) else [None])]

    async def log_text(self, job_id: str) -> str:
        """For a job of our own, whose log is short."""
        return str((await self._call_job("GET", job_id, "/logs"))["logs"])

    async def stop(self, job_id: str) -> bool:
        return bool((await self._call_job("POST", job_id, "/stop"))["stopped"])

    async def delete(self, job_id: str) -> None:
        await self._call_job("DELETE", job_id)

    async def version(self) -> str:
        answer = await self._dashboard.call("GET", "/api/version")
        if not isinstance(answer, dict) or "version" not in answer:
            raise RayJobError(not_a_dashboard(self.address))
        return str(answer["version"])

    async def ray_version(self) -> str:
        return str((await self._dashboard.call("GET", "/api/version")).get("ray_version", ""))

    async def has_live_node(self) -> bool:
        answer = await self._dashboard.call("GET", "/api/v0/nodes")
        return any(node["state"] == "ALIVE" for node in answer["data"]["result"]["result"])

    async def has_package(self, name: str) -> bool:
        """Whether the cluster has the package. Asking also keeps it there for ten minutes."""
        try:
            async with self._dashboard.open("GET", _package_route(name)):
                return True
        except RefusedRequestError as error:
            if error.status == 404:
                return False
            raise

    async def upload(self, package: Upload) -> None:
        route = _package_route(package.name)
        try:
            async with self._dashboard.open("PUT", route, body=package, is_transfer=True):
                pass
        except RefusedRequestError as error:
            if error.status == 413 or "Too Large" in error.text:
                raise InvalidInputError(
                    f"{self.address} refuses an upload of {format_size(package.size)}. "
                    f"{HOW_TO_SHRINK}",
                    "working_dir",
                ) from None
            raise

    def duplicate(self, job_id: str) -> DuplicateJobError:
        return DuplicateJobError(
            f"{self.address} already has a job {job_id!r}. "
            "Choose another submission_id, or leave it out."
        )

    async def _call_job(self, method: str, job_id: str, action: str = "") -> Any:
        try:
            return await self._dashboard.call(method, job_route(job_id) + action)
        except RefusedRequestError as error:
            if error.status == 404 and "does not exist" in error.text:
                raise JobNotFoundError(
                    f"{self.address} has no job {job_id!r}. client.jobs() lists those it has."
                ) from None
            if "non-terminal state" in error.text:
                raise JobActiveError(f"Job {job_id!r} has not ended. Stop it first.") from None
            if "submission type jobs" in error.text:
                raise RayJobError(
                    f"Job {job_id!r} was started by ray.init(), not submitted. "
                    "Manage it where it runs."
                ) from None
            raise

    def _checked(self, info: object) -> JobInfo:
        if not isinstance(info, dict) or "status" not in info:
            raise RayJobError(not_a_dashboard(self.address))
        return info


def job_route(job_id: str) -> str:
    return f"/api/jobs/{quote(check_job_id(job_id), safe='')}"


def _package_route(name: str) -> str:
    return f"/api/packages/gcs/{quote(name, safe='')}"
