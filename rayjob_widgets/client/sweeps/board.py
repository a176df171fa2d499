"""Knows the status of each of a sweep's trials, from one request for all."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.sweeps.states import TrialState, as_trial, parse_state, status_of
from rayjob_widgets.client.tasks.signals import Signal
from rayjob_widgets.model.errors import JobNotFoundError, LogGoneError, RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.rayjob_runner.protocol import SWEEP_STATE
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.tracing import ignoring

_TRIALS_PER_SECOND = 250


class Board:
    def __init__(self, sweep: Watcher, results: Results) -> None:
        self.sweep, self.results = sweep, results
        self.changed = Signal()
        self._states: dict[int, TrialState] = {}
        self._asked_at = -float("inf")
        self._asking = asyncio.Lock()
        # Whether the state was asked for after the sweep's end, and so is its last.
        self._is_last = False
        # Each trial's status, by its number.
        self.statuses = dict(self._on_record())

    @property
    def usual_age(self) -> float:
        """How old an answer may be while someone waits."""
        return max(0.5, len(self.statuses) / _TRIALS_PER_SECOND)

    @property
    def has_ended(self) -> bool:
        return all(status.phase.is_final for status in self.statuses.values())

    async def refresh(self, max_age: float = 0) -> None:
        """Reads the trials' statuses.

        A failure to reach the cluster is noted in them, not raised.
        """
        not_before = loop_time() - max_age
        async with self._asking:
            if self._asked_at > not_before or all(s.has_ended for s in self.statuses.values()):
                return
            before, self._asked_at = dict(self.statuses), loop_time()
            if self.sweep.asked_at <= not_before:
                await self.sweep.refresh()
            sweep, problem = self.sweep.status, None
            try:
                await self._read_state(sweep)
            except RayJobError as error:
                problem = error
            for number, status in self.statuses.items():
                if not status.has_ended:
                    self.statuses[number] = await self._concluded(status, sweep, problem)
            if self.statuses != before:
                self.changed.notify()

    def _on_record(self) -> Iterator[tuple[int, JobState]]:
        store, sweep = RunStore(), self.sweep.status
        record = store.get(sweep)
        points = record.request.trial_params if record and record.request else None
        for number in sweep.sweep.numbers if sweep.sweep else ():
            params = points[number - 1] if points and number <= len(points) else {}
            waiting = status_of(TrialState(number, params), sweep)
            saved = store.get(waiting)
            yield number, saved.status if saved else waiting

    async def _read_state(self, sweep: JobState) -> None:
        if self._is_last or not (sweep.has_ended or self.sweep.backend.logs.exists(sweep)):
            return
        content = await self.results.own_file(SWEEP_STATE)
        for trial in parse_state(content) if content else ():
            known = self.statuses.get(trial.number)
            is_news = known and (trial != self._states.get(trial.number) or known.phase.is_final)
            if known and is_news and not known.has_ended:
                self._states[trial.number] = trial
                self.statuses[trial.number] = status_of(trial, sweep)
        self._is_last = sweep.has_ended

    async def _concluded(
        self, status: JobState, sweep: JobState, problem: RayJobError | None
    ) -> JobState:
        """What the state of the sweep itself means for a trial that has not ended."""
        if sweep.phase is Phase.LOST:
            return replace(
                status,
                phase=Phase.LOST,
                reason=sweep.reason,
                cause=sweep.cause,
                connection_error=None,
            )
        if sweep.has_ended and isinstance(problem, LogGoneError):
            reason = f"The sweep has ended, and left no word of this trial. {problem}"
            return replace(status, phase=Phase.LOST, reason=reason, connection_error=None)
        if error := (str(problem) if problem else sweep.connection_error):
            return replace(status, connection_error=error)
        if sweep.phase in {Phase.QUEUED, Phase.STARTING, Phase.SUSPENDED} and status.submission_id:
            reason = "Its sweep has lost its cluster. It runs again when that has another."
            self._states.pop(status.trial.number if status.trial else 0, None)
            return replace(status, phase=Phase.QUEUED, reason=reason, connection_error=None)
        if sweep.has_ended and status.submission_id:
            return await self._left_behind(status, sweep)
        if sweep.phase is Phase.SUCCEEDED:  # So every trial has run, whatever its state says.
            reason = "The sweep has ended, and left no word of this trial."
            return replace(status, phase=Phase.LOST, reason=reason, connection_error=None)
        if sweep.has_ended:
            cause = f" {sweep.reason}" if sweep.phase is Phase.FAILED else ""
            reason = f"The sweep ended before this trial started.{cause}"
            return replace(status, phase=Phase.STOPPED, reason=reason, connection_error=None)
        return replace(status, connection_error=None, is_saved_copy=False, seen_at=sweep.seen_at)

    async def _left_behind(self, status: JobState, sweep: JobState) -> JobState:
        """Returns the status of a trial that was still active when its sweep's job ended."""
        assert status.trial is not None
        try:
            found = await self.sweep.backend.status(status.submission_id or "", status.on_ray())
        except RayJobError as error:
            if not (isinstance(error, JobNotFoundError) or self.sweep.means_gone(error)):
                return replace(status, connection_error=str(error))
            phase = Phase.STOPPED if sweep.phase is Phase.STOPPED else Phase.LOST
            return replace(status, phase=phase, reason="It ended with its sweep.")
        if sweep.phase is Phase.STOPPED and not found.phase.is_final:
            with ignoring(RayJobError):  # Ray forgets a stop that comes before a job's start.
                await self.sweep.backend.stop(found)
            found = replace(found, phase=Phase.STOPPING, reason="Its sweep was stopped.")
        return replace(as_trial(found, sweep, status.trial), entrypoint=status.entrypoint)
