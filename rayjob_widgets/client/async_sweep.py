"""Everything that can be done with a sweep. ``Sweep`` and the widgets are thin users of this."""

import asyncio
from dataclasses import replace

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.submit.resubmitting import Files
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.client.sweeps.board import Board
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
_STRAGGLER_SECONDS = 10


class AsyncSweep:
    """``job`` coordinates it. A retry takes the trials that it does not run from the earlier."""

    def __init__(self, job: AsyncJob) -> None:
        if job.status.sweep is None:
            raise InvalidInputError(
                f"{job.status.job_id} is a single job, and no sweep. Open it with client.job(id)."
            )
        self.job, self._facts = job, job.status.sweep
        self._trials: list[AsyncJob] | None = None

    @property
    def board(self) -> Board:
        """The last known status of each trial that this sweep's own job runs."""
        return self.job.binding.connection.trials(self.job.binding.watcher).board

    async def trials(self, max_age: float = 0) -> list[AsyncJob]:
        self.job.open()
        await self.board.refresh(max_age)
        if self._trials is None:
            earlier: list[AsyncJob] = []
            if retry := self._facts.retry:
                with ignoring(JobNotFoundError, InvalidInputError):
                    earlier = await AsyncSweep(await self.job.neighbour(retry.earlier)).trials()
            by_number = {number_of(each): each for each in [*earlier, *self._own_trials()]}
            self._trials = [by_number[number] for number in sorted(by_number)]
        return self._trials

    async def wait(self, timeout: float | None = None) -> JobState:
        await self.job.wait(timeout)
        with ignoring(TimeoutError):  # A stopped sweep's trials take a moment longer.
            async with asyncio.timeout(_STRAGGLER_SECONDS):
                await self.trials()
                while not self.board.has_ended:
                    await asyncio.sleep(self.board.usual_age)
                    await self.trials()
        return self.job.status

    async def stop(self) -> None:
        if not await self.job.stop():  # If its job was killed, trials may have gone on.
            active = [each for each in await self.trials() if not each.status.phase.is_final]
            await asyncio.gather(*(each.stop() for each in active))

    async def retry_failed(self, files: Files | None, feedback: Feedback) -> AsyncJob:
        if not self.job.status.phase.is_final:
            raise JobActiveError("Failed trials can be retried once the sweep has ended.")
        numbers = [number_of(each) for each in await self.trials() if each.status.phase in FAILURES]
        if not numbers:
            raise RayJobError("No trial of this sweep has failed.")
        retry = Retry(self.job.status.job_id, (*numbers,))
        return await AsyncRerun(self.job).retry(retry, files, feedback)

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
