"""Keeps the metrics of the runs on show current. A sweep or Tune's job stands for its trials."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.async_sweep import AsyncSweep
from rayjob_widgets.client.comparison.params import Params, params_of
from rayjob_widgets.client.comparison.ranking import READS_AT_ONCE
from rayjob_widgets.client.job_list import key_of
from rayjob_widgets.client.tasks.recovery import recovering
from rayjob_widgets.client.tasks.signals import Signal
from rayjob_widgets.metrics.figures import Summary
from rayjob_widgets.metrics.series import Series
from rayjob_widgets.metrics.tune import series_of
from rayjob_widgets.model.status import Phase
from rayjob_widgets.secrets.masking import mask_data

_SWEEP_SECONDS = 1.0
_ROUNDED = "Some trials have only the rounded values that Tune has printed."


@dataclass(frozen=True)
class Run:
    key: str
    name: str
    phase: Phase
    seconds: float | None
    params: Params
    summary: Summary
    # The series are empty unless the run is drawn.
    series: Sequence[Series] = ()
    # The job is None for a trial of Tune.
    job: AsyncJob | None = None
    reason: str = ""


@dataclass
class _Feed:
    job: AsyncJob
    params: Params
    task: "asyncio.Task[None] | None" = None
    is_live: bool = False
    warning: str = ""
    # The summary of the ended job, which has its returned numbers too.
    final: Summary | None = None
    version: object = None
    summary: Summary = field(default_factory=lambda: Summary({}))
    series: list[Series] = field(default_factory=list)
    tune_trials: list[Run] = field(default_factory=list)


class LiveRuns:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._feeds: dict[str, _Feed] = {}
        self._sweeps: dict[str, AsyncSweep] = {}
        # As of the last reading: a trial that has ended since then has not been shown so.
        self._had_open_trials = False
        self._turns = asyncio.Semaphore(READS_AT_ONCE)
        self._is_standing_by, self._standby_changed = False, Signal()

    @property
    def pause(self) -> float | None:
        """The seconds until the runs should be read again, even with no news."""
        return _SWEEP_SECONDS if self._had_open_trials and not self._is_standing_by else None

    @property
    def notes(self) -> list[str]:
        """Which runs are left out, and whether one has ignored its checkpoint."""
        notes = [sweep.note for sweep in self._sweeps.values()]
        notes += dict.fromkeys(feed.warning for feed in self._feeds.values())
        return list(filter(None, notes))

    def stand_by(self, is_standing_by: bool) -> None:
        self._is_standing_by = is_standing_by
        self._standby_changed.notify()
        self._on_change()

    def close(self) -> None:
        for feed in self._feeds.values():
            _cancel(feed)

    async def runs(self, subjects: Sequence[AsyncJob]) -> list[Run]:
        jobs = await self._expanded([subject for subject in subjects if not subject.is_deleted])
        for key in self._feeds.keys() - jobs.keys():
            _cancel(self._feeds.pop(key))
        runs = []
        for key, job in jobs.items():
            feed = self._feeds.get(key) or self._feeds.setdefault(
                key, _Feed(job, params_of(job.status))
            )
            if feed.is_live and feed.version != (version := job.measured.current.version):
                feed.version = version
                _update(feed, key)
                await asyncio.sleep(0)
            runs += [_within(job, trial) for trial in feed.tune_trials] or [_run_of(feed, key)]
        return runs

    def draw(self, keys: set[str]) -> None:
        """Follows the logs of the runs with these keys, and of those that are running."""
        for key, feed in self._feeds.items():
            status = feed.job.status
            has_begun = not status.trial or status.driver_node_id
            is_wanted = key in keys or feed.tune_trials or not status.phase.is_final
            if (is_live := bool(has_begun and is_wanted)) != feed.is_live or not feed.task:
                _cancel(feed)
                feed.is_live, feed.version, feed.series = is_live, None, []
                if is_live or status.phase.is_final:
                    feed.task = asyncio.create_task(recovering(self._work_for(feed)))

    async def _expanded(self, subjects: list[AsyncJob]) -> dict[str, AsyncJob]:
        sweeps = {key_of(job.status): job for job in subjects if job.status.sweep}
        self._sweeps = {
            key: self._sweeps.get(key) or AsyncSweep(job) for key, job in sweeps.items()
        }
        jobs = []
        for job in subjects:
            sweep = self._sweeps.get(key_of(job.status))
            jobs += await sweep.trials(sweep.board.usual_age) if sweep else [job]
        self._had_open_trials = any(not sweep.board.has_ended for sweep in self._sweeps.values())
        return {key_of(job.status): job for job in jobs}

    def _work_for(self, feed: _Feed) -> Callable[[], Coroutine[Any, Any, None]]:
        return lambda: self._follow(feed) if feed.is_live else self._conclude(feed)

    async def _follow(self, feed: _Feed) -> None:
        job, ended = feed.job, asyncio.Event()
        shown: object = None

        def on_status() -> None:
            nonlocal shown
            if job.status.has_ended:
                ended.set()
            if shown != (state := (job.status.phase, job.status.reason)):
                shown = state
                self._on_change()

        def stand_by() -> None:
            reader.stand_by(self._is_standing_by)

        with (
            job.follow_log() as reader,
            job.listening(on_status),
            self._standby_changed.listening(stand_by),
        ):
            stand_by()
            on_status()
            async with asyncio.TaskGroup() as group:
                group.create_task(job.measured.keep_current(reader, self._on_change))
                await ended.wait()
                await self._conclude(feed)

    async def _conclude(self, feed: _Feed) -> None:
        if feed.final is None:
            async with self._turns:
                feed.final = await feed.job.measured.summary()
            self._on_change()


def _cancel(feed: _Feed) -> None:
    if feed.task:
        feed.task.cancel()
        feed.task = None


def _update(feed: _Feed, key: str) -> None:
    metrics = feed.job.measured.current
    feed.series, feed.warning = metrics.series(), metrics.log.ignored_checkpoint or ""
    feed.summary = Summary.of(feed.series, {}, " ".join(metrics.notes))
    trials = metrics.tune_trials()
    if len(trials) == 1:  # As under Ray Train's first version.
        feed.series += series_of("", *trials.values())
        feed.summary, trials = Summary.of(feed.series, {}, feed.summary.note), {}
    feed.tune_trials = []
    for name, trial in trials.items():
        series = list(series_of("", trial))
        is_rounded = trial.reports and not trial.is_exact
        note = feed.summary.note or (_ROUNDED if is_rounded else "")
        summary, params = Summary.of(series, {}, note), mask_data(trial.params)
        run = Run(f"{key}/{name}", name, trial.phase, trial.seconds, params, summary, series)
        feed.tune_trials.append(run)


def _within(job: AsyncJob, trial: Run) -> Run:
    """Marks a trial as stopped if its job ended without printing the trial's end."""
    is_cut_off = job.status.phase.is_final and not trial.phase.is_final
    return replace(trial, phase=Phase.STOPPED) if is_cut_off else trial


def _run_of(feed: _Feed, key: str) -> Run:
    status = feed.job.live_status()
    seconds = None if status.duration is None else status.duration.total_seconds()
    params = status.trial.params if status.trial else feed.params
    summary, reason = feed.final or feed.summary, status.connection_error or status.reason
    if status.phase is Phase.LOST and not summary.note:
        summary = replace(summary, note=status.reason)
    return Run(
        key, status.name, status.phase, seconds, params, summary, feed.series, feed.job, reason
    )
