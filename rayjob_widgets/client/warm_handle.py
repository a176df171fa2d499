"""What can be done with one warm cluster. The widgets and the client are thin users of this."""

from rayjob_widgets.backends.base import Backend, WarmClusters
from rayjob_widgets.client.connection import Connection
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.warm_cluster import WarmCluster
from rayjob_widgets.tracing import ignoring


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
        """Saves the logs and outputs of its jobs first."""
        await self._connection.statuses()
        for sweep in (watcher for watcher in self._unsaved() if watcher.status.sweep):
            await self._connection.keep_trials(sweep, max_age=0)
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

    def _unsaved(self) -> list[Watcher]:
        return list(filter(self._has, self._connection.tracker.unsaved()))

    def _has(self, watcher: Watcher) -> bool:
        return self._name in {watcher.status.cluster, watcher.status.rayjob.existing_cluster}
