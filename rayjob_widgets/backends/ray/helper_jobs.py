"""Short jobs of our own, which are the only way to act on a node. They are deleted again."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.model.errors import JobActiveError, RayJobError
from rayjob_widgets.remote.rayjob_runner.protocol import HELPER_KEY
from rayjob_widgets.tracing import ignoring

# Ray watches a job for a moment after its end, and would bring it back if deleted sooner.
_SETTLING_SECONDS, _REMOVAL_SECONDS, _REMOVAL_TRIES = 3, 10, 40

_logger = logging.getLogger(__name__)


class HelperJobs:
    def __init__(self, api: JobsApi) -> None:
        self._api = api
        self._removals: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def running(self, purpose: str, request: Mapping[str, Any]) -> AsyncIterator[str]:
        """Yields the job's id. The job is stopped when the block ends."""
        job_id = f"rayjob-widgets-{purpose}-{secrets.token_hex(4)}"
        try:
            await self._api.create(
                {**request, "submission_id": job_id, "metadata": {HELPER_KEY: purpose}}
            )
            yield job_id
        finally:
            self._removals.add(removal := asyncio.create_task(self._remove(job_id)))
            removal.add_done_callback(self._removals.discard)

    async def await_removals(self) -> None:
        if self._removals:
            await asyncio.wait(self._removals, timeout=_REMOVAL_SECONDS)

    async def _remove(self, job_id: str) -> None:
        try:
            for _ in range(_REMOVAL_TRIES):
                await self._api.stop(job_id)  # Ray may forget the stop of a job that is starting.
                await asyncio.sleep(_SETTLING_SECONDS)
                with ignoring(JobActiveError):
                    await self._api.delete(job_id)
                    return
        except RayJobError as error:
            _logger.debug("The helper job %s stays on its cluster: %s", job_id, error)
