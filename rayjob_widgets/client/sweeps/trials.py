"""A sweep's trials, each with a watcher that its board feeds."""

import asyncio
from collections import Counter
from collections.abc import Callable

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.sweeps.backend import TrialBackend
from rayjob_widgets.client.sweeps.board import Board
from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.model.errors import JobActiveError, JobNotFoundError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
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

    def note_outcome(self) -> None:
        """A sweep succeeds with trials that did not, so its reason counts those."""
        sweep = self.board.sweep
        is_new = sweep.status.phase is Phase.SUCCEEDED and not (sweep.diagnosis or sweep.is_deleted)
        if is_new and self.board.has_ended:
            phases = Counter(status.phase for status in self.board.statuses.values())
            counts = [
                f"{phases[phase]:,} of {phases.total():,} trials {words}"
                for phase, words in [(Phase.FAILED, "failed"), (Phase.LOST, "were lost")]
                if phases[phase]
            ]
            if counts:
                sweep.observe_diagnosis(Diagnosis(f"Succeeded; {', and '.join(counts)}."))

    async def delete(self) -> None:
        """Deletes the trials from the cluster, unless it is the sweep's own and goes with it."""
        sweep, turns = self.board.sweep, asyncio.Semaphore(_DELETIONS_AT_ONCE)

        async def delete(status: JobState) -> None:
            with ignoring(JobNotFoundError):
                async with turns:
                    await sweep.backend.delete(status.on_ray())

        if not sweep.status.phase.is_final or sweep.status.rayjob.has_own_cluster:
            return
        await self.board.refresh()
        submitted = [status for status in self.board.statuses.values() if status.submission_id]
        if active := next((status for status in submitted if not status.phase.is_final), None):
            raise JobActiveError(f"Job {active.job_id!r} has not ended. Stop it first.")
        await asyncio.gather(*map(delete, submitted))

    def _share(self) -> None:
        for number, status in self.board.statuses.items():
            if number not in self._watchers:
                self._watchers[number] = self._watch(status)
            if self._shared.get(number) is not status and not status.is_saved_copy:
                self._shared[number] = status
                self._watchers[number].observe_listed(status, loop_time())


def takes_trials(retry: JobState, earlier: JobState) -> bool:
    """Whether ``retry`` stands on trials of ``earlier``, and not of a sweep that had its id."""
    facts, theirs = retry.sweep, earlier.sweep
    if not (facts and facts.retry and theirs and len(facts.retry.numbers) < facts.count):
        return False
    is_named = (retry.address, facts.retry.earlier) == (earlier.address, earlier.job_id)
    is_later = bool(
        earlier.started_at and retry.started_at and earlier.started_at > retry.started_at
    )
    return (
        is_named and facts.count == theirs.count and retry.job_id != earlier.job_id and not is_later
    )
