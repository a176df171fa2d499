"""What can be done with one warm cluster. The widgets and the client are thin users of this."""

import asyncio

from rayjob_widgets.backends.base import Backend, WarmClusters
from rayjob_widgets.client.connection import Connection
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.status import Phase
from rayjob_widgets.model.warm_cluster import WarmCluster
from rayjob_widgets.remote.rayjob_runner.protocol import SAVE_SECONDS
from rayjob_widgets.tracing import ignoring

_AT_WORK = {Phase.RUNNING, Phase.STOPPING}
# A job with checkpoints may take its time to save one.
_STOP_SECONDS, _POLL_SECONDS = SAVE_SECONDS + 15, 0.5


class WarmHandle:
    """``name`` is the warm cluster's own, or that of the RayCluster on which a job ran."""

    def __init__(self, connection: Connection[Backend], name: str) -> None:
        self._connection, self._name = connection, name

    async def describe(self) -> WarmCluster | None:
        """Returns None once it has ended."""
        return await self._clusters.describe(self._name)

    async def extend(self, seconds: int) -> None:
        await self._clusters.extend(self._name, seconds)

    async def end(self) -> None:
        """Stops its jobs first, and saves their logs and outputs."""
        await self._connection.statuses()
        with ignoring(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                await asyncio.gather(*map(self._wind_up, self._unsaved()))
        await self._connection.tracker.save(unsaved := self._unsaved())
        await self._clusters.end(self._name)
        for watcher in unsaved:
            with ignoring(RayJobError):
                await watcher.refresh()

    def unfetched(self) -> list[str]:
        """Names the outputs of its ended jobs that are on the cluster alone, as far as is known."""
        return [
            f"{name} of {watcher.status.job_id}"
            for watcher in self._connection.watchers()
            if self._has(watcher)
            and watcher.status.has_ended
            and watcher in self._connection.tracker
            for name in self._connection.tracker.results(watcher).unfetched()
        ]

    @property
    def _clusters(self) -> WarmClusters:
        assert self._connection.backend.kuberay is not None
        return self._connection.backend.kuberay.warm_clusters

    async def _wind_up(self, watcher: Watcher) -> None:
        """Only a job that has ended hands over its outputs. A sweep stops its own trials."""
        with ignoring(RayJobError):
            if not watcher.status.trial and (await watcher.refresh()).phase in _AT_WORK:
                await self._stop(watcher)
            while watcher.status.sweep and watcher.status.has_ended:
                if await self._connection.keep_trials(watcher, max_age=0):
                    break
                await asyncio.sleep(_POLL_SECONDS)

    async def _stop(self, watcher: Watcher) -> None:
        if pending := await watcher.backend.stop(watcher.status):
            watcher.observe_stop(pending)
        while not (await watcher.refresh()).phase.is_final:  # noqa: ASYNC110 - It asks a server.
            await asyncio.sleep(_POLL_SECONDS)
        if watcher.status.phase is Phase.STOPPED:
            watcher.observe_diagnosis(Diagnosis("Its warm cluster was ended on request."))

    def _unsaved(self) -> list[Watcher]:
        return list(filter(self._has, self._connection.tracker.unsaved()))

    def _has(self, watcher: Watcher) -> bool:
        return self._name in {watcher.status.cluster, watcher.status.rayjob.existing_cluster}
