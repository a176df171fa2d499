"""Owns all that one event loop knows of one cluster under one identity."""

import asyncio
import logging
from typing import Generic, TypeVar, cast
from weakref import WeakValueDictionary

from rayjob_widgets.backends.base import Backend, Backend_co, Endpoint
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.http.network import close_session
from rayjob_widgets.client.health.post_mortem import PostMortem
from rayjob_widgets.client.logs.followers import Followers
from rayjob_widgets.client.status.poller import Poller
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.sweeps.board import Board
from rayjob_widgets.client.sweeps.trials import SweepTrials, takes_trials
from rayjob_widgets.client.tracking.job_metrics import JobMetrics
from rayjob_widgets.client.tracking.job_tracker import JobTracker
from rayjob_widgets.formatting import format_count
from rayjob_widgets.logs.storage.store import LogStore
from rayjob_widgets.model.errors import (
    JobNotFoundError,
    RayJobError,
)
from rayjob_widgets.model.state import JobState, Run
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.tracing import ignoring

_EXIT_FLUSH_SECONDS = 2
_STRAGGLER_SECONDS = 10
_NAMED_JOBS = 3

_logger = logging.getLogger(__name__)

_B = TypeVar("_B", bound=Backend)


class Connection(Generic[Backend_co]):
    def __init__(self, backend: Backend_co) -> None:
        self.backend = backend
        self.loop = asyncio.get_running_loop()
        self.followers = Followers()
        self.tracker = JobTracker(self.followers, self.keep_trials)
        # Whether the cluster ends with this process.
        self.owns_cluster = False
        # The warnings that are given only once.
        self.warned_of: set[str] = set()
        self._poller = Poller(backend)
        self._post_mortem = PostMortem()
        self._watchers: WeakValueDictionary[tuple[str, Run], Watcher] = WeakValueDictionary()
        self._looked_up: set[tuple[str, Run]] = set()
        self._catching_up: asyncio.Task[None] | None = None

    def find(self, status: JobState) -> Watcher | None:
        return self._watchers.get((status.job_id, status.run))

    def watchers(self) -> list[Watcher]:
        return list(self._watchers.values())

    def watcher_for(self, status: JobState, asked_at: float | None = None) -> Watcher:
        """``asked_at`` is given for a status that has just come from the cluster."""
        if (watcher := self.find(status)) is None:
            sweep = self._sweep_of(status)
            backend = self.trials(sweep).backend if sweep else self.backend
            watcher = Watcher(backend, status, self._post_mortem, self._poller.note_interest)
            self._watchers[status.job_id, status.run] = watcher
        elif asked_at is not None:
            watcher.observe_listed(status, asked_at)
        return watcher

    def trials(self, sweep: Watcher) -> SweepTrials:
        return sweep.part(
            SweepTrials,
            lambda: SweepTrials(Board(sweep, self.tracker.results(sweep)), self.watcher_for),
        )

    def metrics(self, watcher: Watcher) -> JobMetrics:
        return watcher.part(
            JobMetrics, lambda: JobMetrics(watcher, self.followers, self.tracker.results(watcher))
        )

    def sweep_or_self(self, watcher: Watcher) -> Watcher:
        """Returns the watcher whose back end makes this job's requests."""
        return self._sweep_of(watcher.status) or watcher

    async def statuses(self, max_age: float = 0) -> tuple[list[JobState], float]:
        statuses, asked_at = await self._poller.statuses(max_age)
        self._keep_warm_jobs(statuses, asked_at)
        return statuses, asked_at

    async def sign_in(self, token: str) -> None:
        await self.backend.sign_in(token)
        self._poller.hurry()

    async def open(self, job_id: str) -> Watcher:
        """The job from the cluster, or else from its record."""
        if trial := await self._open_trial(job_id):
            return trial
        asked_at = loop_time()
        try:
            status = await self.backend.status(job_id)
        except RayJobError as error:
            record = await asyncio.to_thread(
                RunStore().latest, job_id, self.backend.endpoint.address
            )
            if record is None:
                raise
            self.tracker.keep(watcher := self.watcher_for(record.status))
            watcher.observe_failure(error, asked_at)
            if watcher.misses == 1:
                await watcher.refresh()
        else:
            self.tracker.keep(watcher := self.watcher_for(status, asked_at))
        return watcher

    def catch_up(self) -> None:
        """Once, take up the runs that an earlier kernel did not see to their end."""

        async def resume() -> None:
            if await asyncio.to_thread(RunStore().is_slow_to_search):
                await asyncio.sleep(3)  # Reading them all would slow down what was just asked for.
            for record in await asyncio.to_thread(RunStore().unsettled):
                status = record.status
                if status.address == self.backend.endpoint.address and not any(
                    twin in other.tracker
                    for other, twin in twins(self.backend.endpoint.address, status)
                ):
                    self.tracker.keep(self.watcher_for(status))

        self._catching_up = self._catching_up or asyncio.create_task(resume())

    async def forget(self, watcher: Watcher, unfinished: Phase) -> None:
        """Remove all that this machine has of a job. If it had not ended, it is ``unfinished``."""
        for trial in self.trials(watcher).watchers() if watcher.status.sweep else ():
            await self.forget(trial, unfinished)
        others = twins(self.backend.endpoint.address, watcher.status)
        for same_run in {watcher, *(twin for _, twin in others)}:
            same_run.observe_deletion(unfinished)
        await asyncio.to_thread(LogStore().forget, watcher.status)
        RunStore().remove(watcher.status)

    async def refuse_if_retried(self, sweep: JobState, *, asks_cluster: bool) -> None:
        """Raises ``RayJobError`` if another sweep takes some of its trials from this one."""
        known = [record.status for record in await asyncio.to_thread(RunStore().all)]
        with ignoring(RayJobError):
            known += (await self.statuses())[0] if asks_cluster else []
        if retry := next((status for status in known if takes_trials(status, sweep)), None):
            raise RayJobError(
                f"The sweep {retry.job_id} retried {sweep.job_id}, and its other trials are those "
                f"of {sweep.job_id}. Delete {retry.job_id} first, or keep both."
            )

    async def save_sweep(self, sweep: Watcher, deadline: float | None) -> None:
        """Save an ended sweep with its trials, and warn of those that remain."""
        with ignoring(TimeoutError):  # A stopped sweep's trials take a moment longer.
            async with asyncio.timeout(_STRAGGLER_SECONDS):
                while not await self.keep_trials(sweep, max_age=0):  # noqa: ASYNC110 - It polls.
                    await asyncio.sleep(self.trials(sweep).board.usual_age)
        with ignoring(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self.tracker.save([*self._unsaved_trials(sweep), sweep])
        if unsaved := self._unsaved_trials(sweep):
            _logger.warning(
                "The logs and results of %s of %s are not saved yet. Call wait() again while the "
                "cluster has them.",
                format_count(len(unsaved), "trial"),
                sweep.status.job_id,
            )

    async def wind_up(self, seconds: float, death: str | None = None) -> None:
        """Save what can be saved in so long.

        If we own the cluster, it is about to end, or ``death`` says why it has.
        """
        with ignoring(TimeoutError):
            async with asyncio.timeout(seconds):
                if self.owns_cluster:
                    with ignoring(RayJobError):
                        await self.statuses()
                sweeps = [watcher for watcher in self.tracker.unsaved() if watcher.status.sweep]
                await asyncio.gather(*map(self.keep_trials, sweeps))
                await self.tracker.save(self._unsaved(), is_last=self.owns_cluster)
        if unsaved := self._unsaved():
            _logger.warning("%s", _unsaved_note(unsaved, is_lost=self.owns_cluster))
        if self.owns_cluster:
            self.owns_cluster = False
            for watcher in self.watchers():
                watcher.observe_shutdown(death)

    def _keep_warm_jobs(self, statuses: list[JobState], asked_at: float) -> None:
        """Takes up this user's jobs from a terminal, whose outputs would go with their cluster."""
        for status in statuses:
            if (
                status.rayjob.is_warm
                and (key := (status.job_id, status.run)) not in self._looked_up
            ):
                self._looked_up.add(key)
                if (record := RunStore().get(status)) and not record.is_settled:
                    self.tracker.keep(self.watcher_for(status, asked_at))

    def _sweep_of(self, status: JobState) -> Watcher | None:
        if status.trial is None:
            return None
        if sweep := self._watchers.get((status.trial.sweep_id, status.run)):
            return sweep
        return self.watcher_for(record.status) if (record := RunStore().sweep_of(status)) else None

    async def _open_trial(self, job_id: str) -> Watcher | None:
        sweep_id, _, number = job_id.rpartition("-trial-")
        with ignoring(JobNotFoundError):
            if (
                sweep_id
                and number.isdecimal()
                and (sweep := await self.open(sweep_id)).status.sweep
            ):
                await (trials := self.trials(sweep)).board.refresh()
                return next((w for w in trials.watchers() if w.status.job_id == job_id), None)
        return None

    async def keep_trials(self, sweep: Watcher, max_age: float | None = None) -> bool:
        """Tracks a sweep's trials, and returns whether all of them have ended."""
        trials = self.trials(sweep)
        await trials.board.refresh(trials.board.usual_age if max_age is None else max_age)
        self._kept_trials(sweep)
        trials.note_outcome()
        return trials.board.has_ended

    def _kept_trials(self, sweep: Watcher) -> list[Watcher]:
        """Returns all trials, and has those that were submitted followed to their end."""
        for trial in (trials := self.trials(sweep).watchers()):
            if trial.status.submission_id:
                self.tracker.keep(trial)
        return trials

    def _unsaved_trials(self, sweep: Watcher) -> list[Watcher]:
        """Of an ended sweep. Those whose end is not known yet are among them."""
        trials = self._kept_trials(sweep)
        return [t for t in trials if self.tracker.is_unsaved(t) or not t.status.phase.is_final]

    def _unsaved(self) -> list[Watcher]:
        """A job that goes on without this process is not among them."""
        found = [job for job in self.tracker.unsaved() if self.owns_cluster or job.status.has_ended]
        for watcher in self.watchers():
            status = watcher.status
            is_seen_ended = status.has_ended and not (status.is_saved_copy or watcher.is_deleted)
            if status.sweep and is_seen_ended and watcher in self.tracker:
                found += self._unsaved_trials(watcher)
        return list(dict.fromkeys(found))


# By loop, since a forked child must not use its parent's. It must not collect them either,
# because that would release the parent's locks.
_connections: dict[asyncio.AbstractEventLoop, dict[Endpoint[Backend], Connection[Backend]]] = {}


def connection_to(endpoint: Endpoint[_B]) -> Connection[_B]:
    ours = _connections.setdefault(asyncio.get_running_loop(), {})
    if endpoint not in ours:
        sibling = next((other.backend for other in connections_to(endpoint.address)), None)
        ours[endpoint] = Connection(endpoint.open(sibling))
    return cast(Connection[_B], ours[endpoint])


def connections_to(address: str) -> list[Connection[Backend]]:
    ours = _connections.get(asyncio.get_running_loop(), {})
    return [connection for endpoint, connection in ours.items() if endpoint.address == address]


def twins(address: str, status: JobState) -> list[tuple[Connection[Backend], Watcher]]:
    """Returns a run's watcher under each identity that has one."""
    return [(other, twin) for other in connections_to(address) if (twin := other.find(status))]


async def close_connections() -> None:
    """End all work on this loop."""
    ours = _connections.pop(asyncio.get_running_loop(), {})
    await asyncio.gather(*(connection.wind_up(_EXIT_FLUSH_SECONDS) for connection in ours.values()))
    while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    await close_session()


def _unsaved_note(unsaved: list[Watcher], *, is_lost: bool) -> str:
    statuses = [watcher.status for watcher in unsaved]
    ids = list(dict.fromkeys(s.trial.sweep_id if s.trial else s.job_id for s in statuses))
    named = ", ".join(ids[:_NAMED_JOBS]) + (" and more" if ids[_NAMED_JOBS:] else "")
    fix = (
        "They end with the local cluster. Next time, call wait() first."
        if is_lost
        else "While the cluster has them, open each by its id and call wait()."
    )
    count = format_count(len(unsaved), "run")
    return f"The logs or results of {count} were not saved whole ({named}). {fix}"
