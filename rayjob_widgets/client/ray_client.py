"""The client for any Ray dashboard, with the methods that Ray's own client has."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, NamedTuple

from rayjob_widgets.backends.base import ignore_progress
from rayjob_widgets.backends.http.credentials import Credentials, Token
from rayjob_widgets.backends.http.network import Verify
from rayjob_widgets.backends.ray.address import (
    DEFAULT_ADDRESS,
    Address,
    address_in_environment,
    parse_address,
)
from rayjob_widgets.backends.ray.backend import RayBackend, RayEndpoint
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.job_info import JobInfo, masked, without_runner
from rayjob_widgets.client import loop
from rayjob_widgets.client.async_client import AsyncClient
from rayjob_widgets.client.clusters import ray_process
from rayjob_widgets.client.clusters.codeflare_cluster import refuse_cluster
from rayjob_widgets.client.clusters.sign_ins import sign_ins_at
from rayjob_widgets.client.clusters.target import FixedTarget, Target
from rayjob_widgets.client.connection import connection_to
from rayjob_widgets.client.job import async_job
from rayjob_widgets.client.job_client import JobClient
from rayjob_widgets.model.errors import JobActiveError
from rayjob_widgets.model.status import Phase
from rayjob_widgets.spec.job_fields import clean_field
from rayjob_widgets.spec.job_spec import JobSpec

if TYPE_CHECKING:
    from ray.job_submission import JobDetails
    from ray.job_submission import JobStatus as RayJobStatus


class Outcome(NamedTuple):
    """A flag and a sentence. It is as true as its flag, like the answer of Ray's own client."""

    ok: bool
    message: str

    def __bool__(self) -> bool:
        return self.ok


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

    Raises:
        InvalidInputError: An argument cannot be used.

    Example:
        >>> client = RayJobClient("http://ray-head.example.com:8265")
        >>> job = client.submit(JobSpec("python train.py", working_dir="."))
    """

    _async: AsyncClient[RayBackend]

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
        refuse_cluster(address, "A RayJobClient")
        metadata = clean_field("metadata", metadata)
        found = address_in_environment() if address is None else parse_address(address)
        target: Target[RayBackend] = ray_process.shared
        if found or not create_cluster_if_needed:
            found = found or Address(DEFAULT_ADDRESS)
            is_bare = not (token or headers or cookies or found.login)
            given = Credentials(token=token, headers=headers, cookies=cookies, login=found.login)
            known = _known_endpoint(found.url, may_share=verify is True) if is_bare else None
            target = FixedTarget(known or RayEndpoint(Dashboard(found.url, given, verify=verify)))
        self._async = AsyncClient(target, metadata)

    def address(self) -> str:
        """Return the dashboard's URL, without credentials. A local cluster is started for it."""
        return self._async.address or loop.run(self._async.target.connect(ignore_progress)).address

    def get_address(self) -> str:
        """The same as ``address``, under Ray's name for it."""
        return self.address()

    def get_version(self) -> str:
        """Return the version of the dashboard's Jobs API, as Ray's client does.

        Raises:
            RayJobError: The cluster cannot be reached, or refuses.
        """

        async def version() -> str:
            endpoint = await self._async.target.connect(ignore_progress)
            return await connection_to(endpoint).backend.api.version()

        return loop.run(version())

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
        """Submit a job as Ray's client would, and return its id. ``submit`` names the errors.

        Args:
            entrypoint: A shell command.
            job_id: Ray's older name for ``submission_id``.
            runtime_env: Ray's dict of files, packages and variables.
            metadata: Text to store with the job.
            submission_id: The job's id. By default one is made.
            entrypoint_num_cpus: CPUs for the entrypoint itself.
            entrypoint_num_gpus: GPUs for the entrypoint itself.
            entrypoint_memory: Bytes of memory for the entrypoint itself.
            entrypoint_resources: Custom resources for the entrypoint itself.
            entrypoint_label_selector: Labels that the entrypoint's node must have.
        """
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
            runner=False,
        )
        return self.submit(spec).id

    def get_job_info(self, job_id: str) -> "JobDetails":
        """Return Ray's record of a job, with secrets masked.

        Args:
            job_id: A submission id, or the id of a driver.

        Raises:
            JobNotFoundError: The cluster has no such job.
        """

        async def info() -> JobInfo:
            return await self._async.backend_with(job_id).api.info(job_id)

        return _details(loop.run(info()))

    def get_job_status(self, job_id: str) -> "RayJobStatus":
        """Return the ``status`` of what ``get_job_info(job_id)`` returns, or raise as it does."""
        return self.get_job_info(job_id).status

    def list_jobs(self) -> "list[JobDetails]":
        """Return Ray's records of all jobs, those of ``ray.init()`` included.

        Raises:
            RayJobError: The cluster cannot be reached, or refuses.
        """

        async def infos() -> list[JobInfo]:
            connection = self._async.connection()
            return await connection.backend.api.infos() if connection else []

        return [_details(info) for info in loop.run(infos())]

    def get_job_logs(self, job_id: str) -> str:
        """Return a job's output so far. It is short for ``client.job(job_id).logs()``."""
        return self.job(job_id).logs()

    async def tail_job_logs(self, job_id: str) -> AsyncIterator[str]:
        """Yield a job's output until it has ended, as ``client.job(job_id).tail()`` does."""
        job = await loop.run_async(self._async.job(job_id))
        async with aclosing(loop.iterate(job.tail())) as pieces:
            async for piece in pieces:
                yield piece

    def stop_job(self, job_id: str) -> tuple[bool, str]:
        """Ask for a stop. The pair that is returned is false if there was nothing to stop.

        Args:
            job_id: A submission id.

        Raises:
            JobNotFoundError: Neither the cluster nor the records know the job.
        """
        job = async_job(self.job(job_id))
        if loop.run(job.stop()):
            return Outcome(True, f"Asked Ray to stop job {job_id}.")
        if job.status.phase is Phase.LOST:
            return Outcome(False, f"Job {job_id} was not stopped. {job.status.reason}")
        return Outcome(False, f"Job {job_id} had already ended.")

    def delete_job(self, job_id: str) -> tuple[bool, str]:
        """Delete a job, as ``Job.delete`` does. The pair is false if the job has not ended.

        Args:
            job_id: A submission id.

        Raises:
            JobNotFoundError: Neither the cluster nor the records know the job.
        """
        try:
            self.job(job_id).delete()
        except JobActiveError as error:
            return Outcome(False, str(error))
        return Outcome(True, f"Deleted job {job_id}.")


def blocking_client(client: AsyncClient[RayBackend]) -> RayJobClient:
    blocking = RayJobClient.__new__(RayJobClient)
    blocking._async = client  # noqa: SLF001 - The async API stays unexported.
    return blocking


def _known_endpoint(address: str, *, may_share: bool) -> RayEndpoint | None:
    """That of a local cluster of this process, or of a console."""
    local = ray_process.running.get(address)
    endpoint = local.endpoint if local else may_share and sign_ins_at(address).shared
    return endpoint if isinstance(endpoint, RayEndpoint) else None


def _details(info: JobInfo) -> "JobDetails":
    from ray.job_submission import JobDetails  # Slow, and only these methods need it.

    return JobDetails(**masked(without_runner(info)))
