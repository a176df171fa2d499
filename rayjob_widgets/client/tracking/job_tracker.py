"""Follows each job that was submitted or opened to its end, so that its outcome, log and results
are kept.

It works slowly, and holds no file open between two visits to a log.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from weakref import WeakSet

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.logs.follower import Follower
from rayjob_widgets.client.logs.followers import Followers
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.status.watcher import Interest, Watcher
from rayjob_widgets.client.tasks.recovery import recovering
from rayjob_widgets.client.tasks.signals import Pacer, Wakeup
from rayjob_widgets.client.tracking.recorder import Recorder
from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.diagnosis.notices import failed_command
from rayjob_widgets.metrics.tune import failed_trials
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.request import Request, stored
from rayjob_widgets.tracing import ignoring

_VISIT_SECONDS = 10.0
_REREAD_BYTES_PER_SECOND = 20_000
_VISITS_AT_ONCE = 2
# How long a lost job is asked for, and the longest pause before a failed visit is repeated.
_GIVE_UP_SECONDS = 600
# How long after a job's end its log is read again, if the disk has refused it.
_DISK_PATIENCE_SECONDS = 60
_GRACE_SECONDS = 1.0
_TALLY_BYTES = 1024**2
_MOST_ENDINGS_WITH_GRACE = 5
_SAVES_AT_ONCE, _FAILED_SAVES_TO_GIVE_UP = 8, 3


class _Lane:
    """A limit on the rate of visits. Ended jobs have a faster one, as their clusters go soon."""

    def __init__(self, per_second: float) -> None:
        self.turns = asyncio.Semaphore(_VISITS_AT_ONCE)
        self.pacer = Pacer(per_second)


class JobTracker:
    def __init__(
        self, followers: Followers, keep_trials: Callable[[Watcher], Awaitable[bool]]
    ) -> None:
        self._followers, self._keep_trials = followers, keep_trials
        self._recorded: WeakSet[Watcher] = WeakSet()
        # Saved out of turn, though their tasks may still be waiting for a lane.
        self._saved: WeakSet[Watcher] = WeakSet()
        self._tasks: dict[Watcher, asyncio.Task[None]] = {}
        self._running_lane, self._ended_lane = _Lane(per_second=1), _Lane(per_second=5)

    def __contains__(self, watcher: Watcher) -> bool:
        return watcher in self._recorded

    def keep(self, watcher: Watcher, add_as_sent: Callable[[], None] | None = None) -> None:
        if watcher not in self._recorded and not watcher.is_deleted:
            self._recorded.add(watcher)
            recorder = Recorder(watcher, add_as_sent)
            watcher.changed.connect(recorder.note_change)
            watcher.changed.connect(start := partial(self._start, watcher, recorder))
            start()

    def results(self, watcher: Watcher) -> Results:
        """Returns the run's one ``Results``, so that no file is fetched twice."""
        return watcher.part(Results, partial(Results, watcher))

    async def grace(self, watcher: Watcher) -> None:
        """Allow a moment for saving the log of a job that has just ended."""
        task = self._tasks.get(watcher)
        if task and watcher.status.has_ended and len(self._endings()) <= _MOST_ENDINGS_WITH_GRACE:
            await asyncio.wait([task], timeout=watcher.steady_since + _GRACE_SECONDS - loop_time())

    def is_unsaved(self, watcher: Watcher) -> bool:
        """Whether there may be more of its log or results to save."""
        is_pending = watcher in self._tasks and watcher not in self._saved
        return is_pending and not (watcher.is_deleted or watcher.status.phase is Phase.LOST)

    def unsaved(self) -> list[Watcher]:
        """Leaves out the jobs that are known only from their records."""
        return [job for job in self._tasks if self.is_unsaved(job) and not job.status.is_saved_copy]

    async def save(self, watchers: Iterable[Watcher], *, is_last: bool = False) -> None:
        """Save logs and results now, out of turn. After ``is_last``, a running job has no more."""
        queue = filter(self.is_unsaved, watchers)

        async def work() -> None:
            failures = 0
            for watcher in queue:
                has_ended = watcher.status.has_ended
                pause, has_results = await asyncio.gather(
                    self._save_log(watcher), self._save_results(watcher)
                )
                await watcher.examine()
                if (pause is None and has_results) if has_ended else is_last:
                    self._saved.add(watcher)
                    failures = 0
                elif has_ended and (failures := failures + 1) == _FAILED_SAVES_TO_GIVE_UP:
                    return  # The cluster does not answer, and each further try takes seconds.

        await asyncio.gather(*(work() for _ in range(_SAVES_AT_ONCE)))

    def _endings(self) -> list[Watcher]:
        return [
            watcher
            for watcher in self._tasks
            if watcher.status.has_ended and not watcher.status.is_saved_copy
        ]

    def _start(self, watcher: Watcher, recorder: Recorder) -> None:
        if not (recorder.is_settled or watcher.is_deleted or watcher in self._tasks):
            task = asyncio.create_task(recovering(partial(self._keep, watcher, recorder)))
            self._tasks[watcher] = task
            task.add_done_callback(lambda _: self._tasks.pop(watcher))

    async def _keep(self, watcher: Watcher, recorder: Recorder) -> None:
        wakeup, step = Wakeup(), _step_of(watcher)

        def on_change() -> None:
            nonlocal step
            if _step_of(watcher) != step or watcher.status.phase is Phase.LOST:
                step = _step_of(watcher)
                wakeup.set()

        had_log = False
        with watcher.watched(Interest.BACKGROUND), watcher.changed.listening(on_change):
            while not (watcher.is_deleted or recorder.is_removed):
                await _record_request(watcher, recorder)
                has_log = watcher.backend.logs.exists(watcher.status)
                if had_log and not has_log:  # An attempt was cut, and its last lines go soon.
                    await self._save_log(watcher)
                had_log = has_log
                pause = await self._visit(watcher, recorder)
                if watcher.status.sweep and not await self._keep_trials(watcher):
                    pause = _VISIT_SECONDS
                if pause is None:
                    break
                await wakeup.wait(pause)
        recorder.settle()

    async def _visit(self, watcher: Watcher, recorder: Recorder) -> float | None:
        """Saves what is due, and returns the seconds until the next visit, or None when done."""
        status, unchanged_for = watcher.status, loop_time() - watcher.steady_since
        if status.phase is Phase.LOST:
            is_confirmed = watcher.misses and (
                recorder.was_lost_before or unchanged_for > _GIVE_UP_SECONDS
            )
            return None if watcher.is_gone_for_good or is_confirmed else _GIVE_UP_SECONDS
        if status.has_ended:
            async with asyncio.TaskGroup() as group, self._ended_lane.turns:
                if watcher not in self._saved:
                    await self._ended_lane.pacer.turn()
                # Outputs can take long, so they go on outside the lane.
                results = group.create_task(self._save_results(watcher))
                await watcher.examine()
                has_log = watcher.is_deleted or await self._save_log(watcher) is None
            await watcher.await_verdict()
            if has_log and results.result():
                await self.results(watcher).release_cluster()
                return None
            return min(_VISIT_SECONDS + unchanged_for, _GIVE_UP_SECONDS)
        is_reachable = not (status.connection_error or status.is_saved_copy)
        if is_reachable and watcher.backend.logs.exists(status) and watcher not in self._followers:
            async with self._running_lane.turns:
                await self._running_lane.pacer.turn()
                if not watcher.status.phase.is_final:
                    return await self._save_log(watcher) or _GIVE_UP_SECONDS
        return _VISIT_SECONDS

    async def _save_results(self, watcher: Watcher) -> bool:
        """Saves an ended job's results, and returns whether that is done or cannot succeed."""
        return not watcher.status.has_ended or await self.results(watcher).keep()

    async def _save_log(self, watcher: Watcher) -> float | None:
        """Saves the log, and returns the seconds until the next read, or None when done."""
        with ignoring(RayJobError):
            async with self._followers.caught_up(watcher, Interest.BACKGROUND) as (follower, _):
                _note_failed_parts(watcher, follower)
                may_recover = loop_time() < watcher.steady_since + _DISK_PATIENCE_SECONDS
                is_done = follower.is_over and not (follower.has_failed_to_save and may_recover)
                if is_done or not follower.is_worth_keeping:
                    return None
                return max(_VISIT_SECONDS, follower.reread_bytes / _REREAD_BYTES_PER_SECOND)
        return _VISIT_SECONDS


def _step_of(watcher: Watcher) -> tuple[Phase, bool]:
    return watcher.status.phase, watcher.backend.logs.exists(watcher.status)


def _note_failed_parts(watcher: Watcher, follower: Follower) -> None:
    """Tune succeeds with trials that did not, and a notebook with commands that did not.

    A sweep's trials are counted by its board.
    """
    status = watcher.status
    has_succeeded = status.phase is Phase.SUCCEEDED and not watcher.is_deleted
    if follower.is_over and has_succeeded and not status.sweep:
        end = follower.file.read(max(follower.file.size - _TALLY_BYTES, 0), _TALLY_BYTES)
        if failed := failed_trials(end) or failed_command(end):
            watcher.observe_diagnosis(Diagnosis(f"Succeeded; {failed}."))


async def _record_request(watcher: Watcher, recorder: Recorder) -> None:
    """Records the spec of a job that was submitted elsewhere, so that it outlives the cluster."""
    if not (recorder.has_request or watcher.status.is_saved_copy):
        recorder.has_request = True
        with ignoring(RayJobError):
            spec = await watcher.backend.spec_of(watcher.status)
            recorder.note_request(stored(Request(spec, None, None)))
