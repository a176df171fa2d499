"""Reads a RayJob's log from the dashboard of whichever cluster has its present attempt."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import replace

from rayjob_widgets.backends.kuberay.dashboards import Dashboards, NoSuchClusterError
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.errors import JobNotFoundError, LogBlockedError, LogGoneError, RayJobError
from rayjob_widgets.status import JobStatus, attempt_of


class DashboardLog:
    def __init__(self, dashboards: Dashboards) -> None:
        self._dashboards = dashboards
        self._ray_statuses: dict[str | None, JobStatus] = {}

    @asynccontextmanager
    async def read(
        self, status: JobStatus, lines: int | None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        with self._noting_failures(status):
            ray, ray_status = await self._ray_job(status)
            if not ray.has_log(ray_status):
                yield _nothing()
                return
            async with ray.read_log(ray_status, lines) as chunks:
                yield chunks

    async def replay(self, status: JobStatus, *, follow: bool) -> AsyncGenerator[bytes, None]:
        with self._noting_failures(status):
            ray, ray_status = await self._ray_job(status)
            ray_status = replace(ray_status, phase=status.phase)
            async with aclosing(ray.replay_log(ray_status, follow=follow)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def _ray_job(self, status: JobStatus) -> tuple[RayBackend, JobStatus]:
        """Ray's own view of this attempt, which names the node that has the log."""
        ray, attempt = await self._dashboards.find(status.cluster), attempt_of(status)
        ray_status = self._ray_statuses.get(attempt) or await ray.status(status.submission_id or "")
        if ray.has_log(ray_status):
            self._ray_statuses[attempt] = ray_status
        return ray, ray_status

    @contextmanager
    def _noting_failures(self, status: JobStatus) -> Iterator[None]:
        try:
            yield
        except (NoSuchClusterError, JobNotFoundError):
            raise LogGoneError("The job's cluster is gone, or has forgotten it.") from None
        except RayJobError as error:
            if not isinstance(error, LogBlockedError):
                self._dashboards.forget(status.cluster or "")
            raise


async def _nothing() -> AsyncIterator[bytes]:
    yield b""
