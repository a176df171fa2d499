"""What is known of one run, however many handles and views ask for it."""

import asyncio
import enum
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from rayjob_widgets.backends.base import JobBackend, PendingStop
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.health.checkup import Checkup
from rayjob_widgets.client.health.post_mortem import PostMortem
from rayjob_widgets.client.status import events
from rayjob_widgets.client.status.timeline import Timeline
from rayjob_widgets.client.status.transition import WatchState, are_alike, transition
from rayjob_widgets.client.tasks.signals import Signal
from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.model.errors import JobNotFoundError, RayJobError
from rayjob_widgets.model.state import Cause, JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.record import RunRecord
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.tracing import ignoring

_logger = logging.getLogger(__name__)

_SECOND_ASK_SECONDS = 0.3
_OVERDUE = -float("inf")

_T = TypeVar("_T")


class Interest(enum.IntEnum):
    """How closely a job is watched."""

    BACKGROUND = 1
    WAITING = 2
    SHOWN = 3


class Watcher:
    """Does the I/O around ``transition``. It lives on one loop, but for reads of ``status``."""

    def __init__(
        self,
        backend: JobBackend,
        status: JobState,
        post_mortem: PostMortem,
        on_interest: Callable[["Watcher"], None],
    ) -> None:
        self._backend = backend
        self.changed = Signal()
        self.checkup = Checkup()
        self._was_submitted_here = False
        is_ephemeral = backend.endpoint.is_ephemeral
        self._state = WatchState.first(status, loop_time(), is_ephemeral=is_ephemeral)
        self._timeline = Timeline(status)
        self._asked_at = self._state.answered_as_of
        self._post_mortem = post_mortem
        self._on_interest = on_interest
        self._interests: Counter[Interest] = Counter()
        self._examining, self._revising = asyncio.Lock(), asyncio.Lock()
        self._stopping: asyncio.Task[None] | None = None
        self._parts: dict[type, Any] = {}

    @property
    def backend(self) -> JobBackend:
        return self._backend

    @property
    def was_submitted_here(self) -> bool:
        return self._was_submitted_here

    @property
    def status(self) -> JobState:
        return self._state.status

    @property
    def diagnosis(self) -> Diagnosis | None:
        return self._state.diagnosis

    @property
    def is_deleted(self) -> bool:
        return self._state.is_deleted

    @property
    def is_ephemeral(self) -> bool:
        return self._state.is_ephemeral

    @property
    def is_refused(self) -> bool:
        return self._state.is_refused

    @property
    def misses(self) -> int:
        return self._state.misses

    @property
    def steady_since(self) -> float:
        return self._state.steady_since

    @property
    def stops_at_start(self) -> bool:
        return self._state.stops_at_start

    @property
    def timeline(self) -> Timeline:
        return self._timeline

    @property
    def asked_at(self) -> float:
        """When the last request began."""
        return self._asked_at

    def use_backend(self, backend: JobBackend) -> None:
        """Ask about this job with other credentials from now on."""
        self._backend = backend

    def note_submit(self) -> None:
        self._was_submitted_here = True

    def hurry(self) -> None:
        """Make the next request due at once."""
        self._asked_at = _OVERDUE

    def note_request(self, asked_at: float) -> None:
        self._asked_at = asked_at

    def note_listing(self, asked_at: float) -> None:
        if self._asked_at != _OVERDUE:  # The job may have changed since the list was made.
            self._asked_at = max(self._asked_at, asked_at)

    def part(self, kind: type[_T], make: Callable[[], _T]) -> _T:
        """This run's one object of a kind, which lives as long as the watcher does."""
        if kind not in self._parts:
            self._parts[kind] = make()
        return cast(_T, self._parts[kind])

    @property
    def interest(self) -> Interest | None:
        """The highest interest in the job, or None if the cluster need not be asked."""
        if self.status.has_ended or self.is_deleted or self.is_gone_for_good:
            return None
        return max(+self._interests, default=None)

    @property
    def is_gone_for_good(self) -> bool:
        return self.status.phase is Phase.LOST and self.status.cause is Cause.LOCAL_SHUTDOWN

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
        self.note_request(asked_at := loop_time())
        try:
            status = await self.backend.status(self.status.job_id, self.status)
        except RayJobError as error:
            self.observe_failure(error, asked_at)
        else:
            await self.observe_explained(status, asked_at, is_read=is_read)

    async def examine(self) -> JobState:
        """Give a failure that was learnt from a list its full reason."""
        if self.status.phase is Phase.FAILED and not (self._state.is_examined or self.is_deleted):
            status = self.status
            with ignoring(RayJobError):
                status = await self.backend.explain(status)
            await self._diagnose(status)
            self._apply(events.FailureExplained(status))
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
        self.checkup.recall(record.peaks)
        self._apply(events.Recalled(record))

    def means_gone(self, error: RayJobError) -> bool:
        return self._state.means_gone(error)

    def is_about(self, status: JobState) -> bool:
        return status.run == self.status.run or not self.status.is_confirmed

    async def observe_explained(
        self, status: JobState, asked_at: float, *, is_read: bool = False
    ) -> None:
        if not self.is_about(status):
            self._apply(events.IdTaken())
            return
        await self._diagnose(status)
        self._apply(events.Answered(status, asked_at, self.checkup.remark))
        if self.status.phase is Phase.RUNNING and (is_read or self.interest is Interest.SHOWN):
            await self.checkup.update(self.backend, self.status)
            self._apply(events.Remarked(self.checkup.remark))

    def observe_listed(self, status: JobState, asked_at: float) -> None:
        self._apply(events.Listed(status, asked_at, self.checkup.remark))

    def observe_failure(self, error: RayJobError, asked_at: float) -> None:
        ending = self._known_ending() if isinstance(error, JobNotFoundError) else None
        self._apply(events.RequestFailed(error, asked_at, ending))

    def observe_missing(self, asked_at: float) -> None:
        self._apply(events.Missing(asked_at, self._known_ending()))

    def observe_diagnosis(self, diagnosis: Diagnosis) -> None:
        self._apply(events.Diagnosed(diagnosis))

    def observe_shutdown(self, reason: str | None) -> None:
        self._apply(events.ShutDown(reason))

    def observe_stop(self, pending: PendingStop) -> None:
        self._apply(events.StopAccepted(pending))

    def observe_deletion(self, unfinished: Phase) -> None:
        self._apply(events.Deleted(unfinished))

    def _apply(self, event: events.Event) -> None:
        before = self._state
        after = self._state = transition(before, event, loop_time())
        if after.repeated_stops != before.repeated_stops:
            self._stopping = asyncio.create_task(self._stop_again())
        if after.revision == before.revision:
            return
        if not are_alike(before.status, after.status):
            self._on_interest(self)
        if after.status.is_confirmed and not before.status.is_confirmed:
            self._timeline = Timeline(after.status)
        self._timeline.observe(after.status)
        self.changed.notify()

    def _known_ending(self) -> JobState | None:
        """We may have had to remove the job, or another kernel may have seen it end."""
        if (kuberay := self.backend.kuberay) and (ending := kuberay.ending_of(self.status)):
            return ending
        record = RunStore().get(self.status)
        return record.status if record and record.status.has_ended else None

    async def _stop_again(self) -> None:
        try:
            if pending := await self.backend.stop(self.status):
                self.observe_stop(pending)
        except RayJobError as error:
            _logger.debug("The stop could not be repeated: %s", error)
            self._apply(events.RepeatedStopFailed())

    async def _diagnose(self, status: JobState) -> None:
        if status.phase is Phase.FAILED:
            async with self._examining:
                if not self._state.is_examined:
                    diagnosis = await self._post_mortem.examine(self.backend, status, self.checkup)
                    self._apply(events.Examined(diagnosis))
