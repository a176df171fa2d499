"""What is known of one run, however many handles and views ask for it."""

import asyncio
import enum
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar, cast

from rayjob_widgets.backends.base import JobBackend, PendingStop
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.health.checkup import Checkup
from rayjob_widgets.client.health.post_mortem import PostMortem
from rayjob_widgets.client.status.timeline import Timeline
from rayjob_widgets.client.tasks.signals import Signal
from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.model.errors import (
    JobLostError,
    JobNotFoundError,
    NoListenerError,
    RayJobError,
    UnauthorizedError,
)
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.record import RunRecord
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.tracing import ignoring

LOCAL_CLUSTER_GONE = "The local cluster was shut down."
_FORGOTTEN = "The cluster no longer knows this job: it restarted, or the job was deleted."
_NEVER_ARRIVED = "The submit was cut short, and the cluster has no such job."
_SECOND_ASK_SECONDS = 0.3
# An ``asked_at`` that makes the next request due at once.
OVERDUE = -float("inf")

_T = TypeVar("_T")


class Interest(enum.IntEnum):
    """How closely a job is watched."""

    BACKGROUND = 1
    WAITING = 2
    SHOWN = 3


class Watcher:
    """Lives on one loop. ``status`` may be read from any thread."""

    def __init__(
        self,
        backend: JobBackend,
        status: JobState,
        post_mortem: PostMortem,
        on_interest: Callable[["Watcher"], None],
    ) -> None:
        self.backend = backend
        self.status = status
        self.changed = Signal()
        self.timeline = Timeline(status)
        self.checkup = Checkup()
        self.diagnosis: Diagnosis | None = None
        self.is_deleted = False
        self.was_submitted_here = False
        self.is_ephemeral = backend.endpoint.is_ephemeral
        # Whether the cluster turned down the credentials when it was last asked.
        self.is_refused = False
        # When the last request began, and since when the answers have been alike.
        self.asked_at = OVERDUE if status.is_saved_copy else loop_time()
        self.steady_since = loop_time()
        self.misses = 0
        # As the back end gave it, before any remark of the checkup.
        self._bare_reason = status.reason
        self._post_mortem = post_mortem
        self._on_interest = on_interest
        self._interests: Counter[Interest] = Counter()
        self._examining, self._revising = asyncio.Lock(), asyncio.Lock()
        self._is_examined = status.is_saved_copy and status.has_ended
        self._answered_as_of = self.asked_at
        self._pending_stop: PendingStop | None = None
        self._stop_requested_at = 0.0
        self.stops_at_start = False
        self._stopping: asyncio.Task[None] | None = None
        self._parts: dict[type, Any] = {}

    def part(self, kind: type[_T], make: Callable[[], _T]) -> _T:
        """This run's one object of a kind, which lives as long as the watcher does."""
        if kind not in self._parts:
            self._parts[kind] = make()
        return cast(_T, self._parts[kind])

    @property
    def interest(self) -> Interest | None:
        """None if the cluster need not be asked."""
        if self.status.has_ended or self.is_deleted or self.is_gone_for_good:
            return None
        return max(+self._interests, default=None)

    @property
    def is_gone_for_good(self) -> bool:
        return self.status.phase is Phase.LOST and self.status.reason == LOCAL_CLUSTER_GONE

    @contextmanager
    def watched(self, interest: Interest) -> Iterator[None]:
        """Have the status kept fresh for as long as anyone is inside this block."""
        self._interests[interest] += 1
        self._on_interest(self)
        try:
            yield
        finally:
            self._interests[interest] -= 1
            self._on_interest(self)

    async def refresh(self) -> JobState:
        """Ask the cluster. Failing to reach it is noted in the status, not raised."""
        if not (self.status.has_ended or self.is_deleted):
            await self.ask(is_read=True)
            if self.misses == 1:
                await asyncio.sleep(_SECOND_ASK_SECONDS)
                await self.ask()
        return await self.examine()

    async def ask(self, *, is_read: bool = False) -> None:
        asked_at = self.asked_at = loop_time()
        try:
            status = await self.backend.status(self.status.job_id, self.status)
        except RayJobError as error:
            self.observe_failure(error, asked_at)
        else:
            await self.observe_explained(status, asked_at, is_read=is_read)

    async def examine(self) -> JobState:
        """Give a failure that was learnt from a list its full reason."""
        if self.status.phase is Phase.FAILED and not (self._is_examined or self.is_deleted):
            status = self.status
            with ignoring(RayJobError):
                status = await self.backend.explain(status)
            self._publish(await self._diagnosed(status))
        return self.status

    async def await_verdict(self) -> None:
        """If the failure is put down to a silent node, wait until Ray says what became of it."""
        async with self._revising:
            if (provisional := self.diagnosis) and provisional.is_provisional:
                revise = self._post_mortem.revise
                diagnosis = await revise(self.backend, self.status, self.checkup, provisional)
                if not self.is_deleted:
                    self.observe_diagnosis(diagnosis)

    def recall(self, record: RunRecord) -> None:
        """Take from the run's record what the cluster cannot tell, or not cheaply."""
        self.is_ephemeral |= record.is_ephemeral
        self.stops_at_start |= record.stops_at_start
        self.checkup.peaks = self.checkup.peaks or record.peaks
        if record.diagnosis and self.status.has_ended:
            self.observe_diagnosis(record.diagnosis)

    def observe_diagnosis(self, diagnosis: Diagnosis) -> None:
        self.diagnosis, self._is_examined = diagnosis, True
        self._publish(replace(self.status, reason=diagnosis.reason))

    def means_gone(self, error: RayJobError) -> bool:
        is_shut_down = self.is_ephemeral and isinstance(error, NoListenerError)
        return is_shut_down or isinstance(error, JobNotFoundError)

    def is_about(self, status: JobState) -> bool:
        return status.run == self.status.run or not self.status.is_confirmed

    async def observe_explained(
        self, status: JobState, asked_at: float, *, is_read: bool = False
    ) -> None:
        if not self.is_about(status):
            self._lose("Another job has taken this job's id.")
            return
        self._observe(await self._diagnosed(status), asked_at)
        if self.status.phase is Phase.RUNNING and (is_read or self.interest is Interest.SHOWN):
            await self.checkup.update(self.backend, self.status)
            # A newer answer may have come meanwhile, so the remark goes on that.
            latest = self.checkup.with_remark(replace(self.status, reason=self._bare_reason))
            if latest.phase is Phase.RUNNING and latest.reason != self.status.reason:
                self._publish(latest)

    def observe_listed(self, status: JobState, asked_at: float) -> None:
        """A list lacks the reasons that take requests to find, so those that we have stay."""
        known = self.status
        is_same_step = (status.phase, status.rayjob) == (known.phase, known.rayjob)
        if is_same_step and not known.is_saved_copy:
            ray_job_id = status.ray_job_id or known.ray_job_id
            reason = self._bare_reason if known.phase is Phase.RUNNING else known.reason
            status = replace(status, reason=reason, taints=known.taints, ray_job_id=ray_job_id)
        self._observe(status, asked_at)

    def observe_failure(self, error: RayJobError, asked_at: float) -> None:
        self.is_refused = isinstance(error, UnauthorizedError)
        if asked_at < self._answered_as_of:
            return
        if self.status.has_ended:
            self._publish(self.status.as_saved())
        elif isinstance(error, JobNotFoundError):
            self.observe_missing(asked_at, str(error) if isinstance(error, JobLostError) else None)
        elif self.means_gone(error):
            self.observe_shutdown()
        else:
            self._publish(replace(self.status, connection_error=str(error)))

    def observe_missing(self, asked_at: float, cause: str | None = None) -> None:
        if asked_at < self._answered_as_of:
            return
        self.misses += 1
        if ending := self.backend.ending_of(self.status) or self._recorded_ending():
            self._observe(ending, asked_at)
        elif self.misses > 1:  # A head that is restarting may deny a job once.
            self._lose(cause or (_FORGOTTEN if self.status.is_confirmed else _NEVER_ARRIVED))

    def observe_shutdown(self) -> None:
        self._lose(LOCAL_CLUSTER_GONE)

    def observe_stop(self, pending: PendingStop) -> None:
        self.stops_at_start |= pending.is_early
        if pending != self._pending_stop:
            self._pending_stop, self._stop_requested_at = pending, loop_time()
            self._observe(self.status, self._answered_as_of)

    def observe_deletion(self, unfinished: Phase) -> None:
        self.is_deleted = True
        phase = self.status.phase if self.status.phase.is_final else unfinished
        self._publish(replace(self.status, phase=phase, reason="Deleted, with its saved log."))

    def _observe(self, status: JobState, asked_at: float) -> None:
        known = self.status
        is_late = asked_at < self._answered_as_of and not status.has_ended
        if is_late or self.is_deleted or (known.has_ended and not known.is_saved_copy):
            return  # A slower request's answer must not undo a newer one.
        self._answered_as_of, self.misses, self.is_refused = asked_at, 0, False
        if self.stops_at_start and status.phase is Phase.RUNNING:
            self.stops_at_start = False
            self._stopping = asyncio.create_task(self._stop_again(status))
        if (stop := self._pending_stop) and not status.phase.is_final:
            is_overdue = loop_time() > self._stop_requested_at + stop.timeout
            reason = stop.overdue if is_overdue else stop.waiting
            if is_overdue and stop.is_early and status.phase is Phase.STARTING:
                reason = f"{status.reason} {reason}"
            status = replace(status, phase=Phase.STOPPING, reason=reason)
        elif self.diagnosis and status.has_ended:
            status = replace(status, reason=self.diagnosis.reason)
        self._bare_reason = status.reason
        self._publish(self.checkup.with_remark(status))

    def _recorded_ending(self) -> JobState | None:
        """Another kernel may have seen the job end, or have stopped it, before it went."""
        record = RunStore().get(self.status)
        return record.status if record and record.status.has_ended else None

    async def _stop_again(self, status: JobState) -> None:
        try:
            if pending := await self.backend.stop(status):
                self.observe_stop(pending)
        except RayJobError:
            self.stops_at_start = True

    async def _diagnosed(self, status: JobState) -> JobState:
        if status.phase is not Phase.FAILED:
            return status
        async with self._examining:
            if not self._is_examined:
                self.diagnosis = await self._post_mortem.examine(self.backend, status, self.checkup)
                self._is_examined = True
                # A list may have told of the failure meanwhile, and an end is observed only once.
                if self.diagnosis and self.status.has_ended and not self.is_deleted:
                    self.observe_diagnosis(self.diagnosis)
        return replace(status, reason=self.diagnosis.reason) if self.diagnosis else status

    def _lose(self, reason: str) -> None:
        if not (self.status.has_ended or self.is_deleted):
            lost = replace(self.status, phase=Phase.LOST, reason=reason, connection_error=None)
            self._publish(lost)

    def _publish(self, status: JobState) -> None:
        before, self.status = self.status, status
        if (before.phase, before.connection_error) != (status.phase, status.connection_error):
            self.steady_since = loop_time()
            self._on_interest(self)
        if not before.is_confirmed and status.is_confirmed:
            self.timeline = Timeline(status)
        self.timeline.observe(status)
        self.changed.notify()
