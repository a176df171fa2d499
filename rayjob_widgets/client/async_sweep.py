"""Everything that can be done with a sweep. ``Sweep`` and the widgets are thin users of this."""

import asyncio
import logging
from dataclasses import replace

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.submit.resubmitting import Files
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.client.sweeps.board import Board
from rayjob_widgets.client.sweeps.trials import takes_trials
from rayjob_widgets.model.errors import (
    InvalidInputError,
    JobActiveError,
    JobNotFoundError,
    RayJobError,
)
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.model.sweep_facts import Retry
from rayjob_widgets.tracing import ignoring

FAILURES = {Phase.FAILED, Phase.LOST}

_logger = logging.getLogger(__name__)


class AsyncSweep:
    """A sweep, coordinated by ``job``. A retry takes its other trials from the earlier sweep."""

    def __init__(self, job: AsyncJob) -> None:
        if job.status.sweep is None:
            raise InvalidInputError(
                f"{job.status.job_id} is a single job, and no sweep. Open it with client.job(id)."
            )
        self.job, self._facts = job, job.status.sweep
        self._trials: list[AsyncJob] | None = None
        # Says which trials are left out, once they have been asked for.
        self.note = ""

    @property
    def board(self) -> Board:
        """The last known status of each trial that this sweep's own job runs."""
        return self.job.binding.connection.trials(self.job.binding.watcher).board

    async def trials(self, max_age: float = 0) -> list[AsyncJob]:
        self.job.open()
        await self.board.refresh(max_age)
        if self._trials is None:
            taken = await earlier.trials() if (earlier := await self._earlier()) else []
            by_number = {number_of(trial): trial for trial in [*taken, *self._own_trials()]}
            self._trials, self.note = [by_number[number] for number in sorted(by_number)], ""
            if (missing := self._facts.count - len(by_number)) > 0:
                self.note = (
                    f"{missing:,} of the {self._facts.count:,} trials of {self.job.status.job_id} "
                    "are left out. They ran in a sweep that it retried, which cannot be found."
                )
        return self._trials

    async def checked_trials(self) -> list[AsyncJob]:
        """Looks again for trials that were left out, and warns if they still are."""
        if self.note:
            self._trials = None
        trials = await self.trials()
        if self.note:
            _logger.warning("%s", self.note)
        return trials

    async def wait(self, timeout: float | None = None) -> JobState:
        began = loop_time()
        await self.job.wait(timeout)
        with ignoring(RayJobError):  # The trials that a retry takes over are saved too.
            if earlier := await self._earlier():
                await earlier.wait(timeout and max(began + timeout - loop_time(), 0))
        return self.job.status

    async def stop(self) -> None:
        if not await self.job.stop():  # If its job was killed, trials may have gone on.
            active = [trial for trial in await self.trials() if not trial.status.phase.is_final]
            await asyncio.gather(*(trial.stop() for trial in active))

    async def retry_failed(self, files: Files | None, feedback: Feedback) -> AsyncJob:
        if not self.job.status.phase.is_final:
            raise JobActiveError("Failed trials can be retried once the sweep has ended.")
        numbers = [
            number_of(trial) for trial in await self.trials() if trial.status.phase in FAILURES
        ]
        if not numbers:
            raise RayJobError("No trial of this sweep has failed.")
        retry = Retry(self.job.status.job_id, (*numbers,))
        return await AsyncRerun(self.job).retry(retry, files, feedback)

    async def _earlier(self) -> "AsyncSweep | None":
        if retry := self._facts.retry:
            with ignoring(JobNotFoundError):
                job = await self.job.neighbour(retry.earlier)
                if takes_trials(self.job.status, job.status):
                    return AsyncSweep(job)
        return None

    def _own_trials(self) -> list[AsyncJob]:
        binding = self.job.binding
        connection, origin = binding.connection, binding.origin

        def handle(watcher: Watcher) -> AsyncJob:
            trial = watcher.status.trial
            own = origin.request.of_trial(trial.number) if origin.request and trial else None
            return AsyncJob.on(connection, watcher, replace(origin, request=own, is_opened=False))

        return list(map(handle, connection.trials(binding.watcher).watchers()))


def number_of(trial: AsyncJob) -> int:
    return trial.status.trial.number if trial.status.trial else 0
