"""Lets a trial be watched like any job. Its status comes from its sweep's board."""

from rayjob_widgets.backends.base import (
    Backend,
    ClusterView,
    Endpoint,
    JobBackend,
    PendingStop,
    stop_effect,
)
from rayjob_widgets.backends.http.clock import ClusterClock
from rayjob_widgets.client.sweeps.board import Board
from rayjob_widgets.client.sweeps.log_routes import TrialLogRoutes
from rayjob_widgets.model.errors import JobActiveError, JobNotFoundError, RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.spec.job_spec import JobSpec


class TrialBackend:
    kuberay = None

    def __init__(self, board: Board) -> None:
        self.board = board
        self.logs = TrialLogRoutes(board)

    @property
    def endpoint(self) -> Endpoint[Backend]:
        return self._cluster.endpoint

    @property
    def clock(self) -> ClusterClock:
        return self._cluster.clock

    async def status(self, job_id: str, known: JobState | None = None) -> JobState:
        await self.board.refresh(self.board.usual_age)
        if not (known and known.trial and known.trial.number in self.board.statuses):
            raise JobNotFoundError(f"The sweep has no trial {job_id!r}.")
        return self.board.statuses[known.trial.number]

    async def explain(self, status: JobState) -> JobState:
        return await self.status(status.job_id, status)

    async def spec_of(self, status: JobState) -> JobSpec:
        return await self._cluster.spec_of(status.on_ray())

    def stop_warning(self, status: JobState) -> str:
        return f"{stop_effect(status)} The other trials go on."

    async def stop(self, status: JobState) -> PendingStop | None:
        if status.submission_id is None:
            raise JobActiveError(
                f"{status.job_id} has not started. Stop it once it has, or stop its whole sweep."
            )
        return await self._cluster.stop(status.on_ray())

    async def delete(self, status: JobState) -> None:
        raise RayJobError(
            f"A trial is deleted with its sweep. Delete {self.board.sweep.status.job_id} instead."
        )

    async def cluster_view(self, cluster: str | None) -> ClusterView:
        return await self._cluster.cluster_view(cluster)

    def job_url(self, status: JobState) -> str | None:
        is_there = status.submission_id and self._cluster.job_url(self.board.sweep.status)
        return self._cluster.job_url(status.on_ray()) if is_there else None

    @property
    def _cluster(self) -> JobBackend:
        return self.board.sweep.backend
