"""The client for any Ray dashboard, with the methods that Ray's own client has."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from rayjob_widgets.backends.base import ignore_progress
from rayjob_widgets.backends.http.credentials import Credentials, Token
from rayjob_widgets.backends.http.network import Verify
from rayjob_widgets.backends.ray.address import (
    DEFAULT_ADDRESS,
    Address,
    address_in_environment,
    parse_address,
)
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.job_info import JobInfo, masked
from rayjob_widgets.client import loop
from rayjob_widgets.client.job_client import (
    FixedTarget,
    JobClient,
    Target,
    backend_with,
)
from rayjob_widgets.client.local import ray_process
from rayjob_widgets.client.logs import text
from rayjob_widgets.errors import JobActiveError
from rayjob_widgets.spec.job_spec import JobSpec, clean_field

if TYPE_CHECKING:
    from ray.job_submission import JobDetails
    from ray.job_submission import JobStatus as RayJobStatus


class RayJobClient(JobClient):
    """Runs jobs on a Ray cluster through its dashboard. Creating one makes no request.

    Args:
        address: The dashboard, in any form that a person would paste. Without one:
            ``RAY_API_SERVER_ADDRESS``, then ``RAY_ADDRESS``, then ``127.0.0.1:8265``.
        create_cluster_if_needed: With no address anywhere, use ``LocalCluster.shared()``.
        cookies: Sent with every request.
        metadata: Added to every job.
        headers: Sent with every request.
        verify: The path of a CA bundle, or False to accept any certificate.
        token: A bearer token, or a function that is asked again when one is refused.
    """

    _target: Target[RayBackend]

    def __init__(
        self,
        address: str | None = None,
        create_cluster_if_needed: bool = False,
        cookies: Mapping[str, Any] | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, Any] | None = None,
        verify: Verify = True,
        *,
        token: Token | None = None,
    ) -> None:
        self._metadata: dict[str, str] = clean_field("metadata", metadata)
        found = address_in_environment() if address is None else parse_address(address)
        if found is None and create_cluster_if_needed:
            self._target = ray_process.shared
            return
        found = found or Address(DEFAULT_ADDRESS)
        if not (token or headers or cookies) and (ours := ray_process.running.get(found.url)):
            self._target = FixedTarget(ours)
            return
        credentials = Credentials(token=token, headers=headers, cookies=cookies, login=found.login)
        self._target = FixedTarget(RayBackend(Dashboard(found.url, credentials, verify=verify)))

    def address(self) -> str:
        """The dashboard's URL, without credentials."""
        return (self._target.backend or loop.run(self._target.connect(ignore_progress))).address

    def get_address(self) -> str:
        """The same as ``address``, under Ray's name for it."""
        return self.address()

    def submit_job(
        self,
        entrypoint: str,
        job_id: str | None = None,
        runtime_env: Mapping[str, Any] | None = None,
        metadata: Mapping[str, str] | None = None,
        submission_id: str | None = None,
        entrypoint_num_cpus: float | None = None,
        entrypoint_num_gpus: float | None = None,
        entrypoint_memory: int | None = None,
        entrypoint_resources: Mapping[str, float] | None = None,
        *,
        entrypoint_label_selector: Mapping[str, str] | None = None,
    ) -> str:
        """Submit a job as Ray's client would, and return its id."""
        spec = JobSpec(
            entrypoint,
            submission_id=submission_id or job_id,
            runtime_env=runtime_env or {},
            metadata=metadata or {},
            num_cpus=entrypoint_num_cpus,
            num_gpus=entrypoint_num_gpus,
            memory=entrypoint_memory,
            resources=entrypoint_resources or {},
            label_selector=entrypoint_label_selector or {},
        )
        return self.submit(spec).id

    def get_job_info(self, job_id: str) -> "JobDetails":
        """Ray's record of the job, with secrets masked."""
        return _details(loop.run(backend_with(job_id, self._target).api.info(job_id)))

    def get_job_status(self, job_id: str) -> "RayJobStatus":
        return self.get_job_info(job_id).status

    def list_jobs(self) -> "list[JobDetails]":
        """Ray's records of all jobs, those of ``ray.init()`` included."""
        backend = self._target.backend
        return [_details(info) for info in loop.run(backend.api.infos())] if backend else []

    def get_job_logs(self, job_id: str) -> str:
        return self.job(job_id).logs()

    async def tail_job_logs(self, job_id: str) -> AsyncIterator[str]:
        job = await loop.run_async(self._job(job_id))
        async with aclosing(loop.iterate(text.tail(job._watcher))) as pieces:
            async for piece in pieces:
                yield piece

    def stop_job(self, job_id: str) -> tuple[bool, str]:
        """Ask for a stop. The flag is False if the job had already ended."""
        if loop.run(self.job(job_id)._stop()):
            return True, f"Asked Ray to stop job {job_id}."
        return False, f"Job {job_id} had already ended."

    def delete_job(self, job_id: str) -> tuple[bool, str]:
        """Delete a job. The flag is False if it has not ended."""
        try:
            self.job(job_id).delete()
        except JobActiveError as error:
            return False, str(error)
        return True, f"Deleted job {job_id}."

    @classmethod
    def _on(cls, target: Target[RayBackend]) -> Self:
        client = cls.__new__(cls)
        client._target, client._metadata = target, {}
        return client

    def _as_sent(self, spec: JobSpec) -> JobSpec:
        return replace(spec, metadata={**spec.metadata, **self._metadata})


def _details(info: JobInfo) -> "JobDetails":
    from ray.job_submission import JobDetails  # Slow, and only these methods need it.

    return JobDetails(**masked(info))
