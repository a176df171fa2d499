"""A sweep's trials, each with a watcher that its board feeds."""

import asyncio
from collections.abc import Callable

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.sweeps.backend import TrialBackend
from rayjob_widgets.client.sweeps.board import Board
from rayjob_widgets.model.errors import JobActiveError, JobNotFoundError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.tracing import ignoring

_DELETIONS_AT_ONCE = 8


class SweepTrials:
    def __init__(self, board: Board, watch: Callable[[JobState], Watcher]) -> None:
        self.board, self.backend = board, TrialBackend(board)
        self._watch = watch
        self._watchers: dict[int, Watcher] = {}
        self._shared: dict[int, JobState] = {}
        board.changed.connect(self._share)

    def watchers(self) -> list[Watcher]:
        self._share()
        return list(self._watchers.values())

    async def delete(self) -> None:
        """From the cluster, unless that is the sweep's own and goes with it."""
        sweep, turns = self.board.sweep, asyncio.Semaphore(_DELETIONS_AT_ONCE)

        async def delete(status: JobState) -> None:
            with ignoring(JobNotFoundError):
                async with turns:
                    await sweep.backend.delete(status.on_ray())

        if not sweep.status.phase.is_final or sweep.status.rayjob.has_own_cluster:
            return
        await self.board.refresh()
        submitted = [each for each in self.board.statuses.values() if each.submission_id]
        if active := next((each for each in submitted if not each.phase.is_final), None):
            raise JobActiveError(f"Job {active.job_id!r} has not ended. Stop it first.")
        await asyncio.gather(*map(delete, submitted))

    def _share(self) -> None:
        for number, status in self.board.statuses.items():
            if number not in self._watchers:
                self._watchers[number] = self._watch(status)
            if self._shared.get(number) is not status and not status.is_saved_copy:
                self._shared[number] = status
                self._watchers[number].observe_listed(status, loop_time())
