"""What each event makes of a watcher's state. Nothing here reads a clock, a file or a cluster."""

from dataclasses import dataclass, replace
from typing import Self, assert_never

from rayjob_widgets.backends.base import PendingStop
from rayjob_widgets.client.status import events
from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.model.errors import (
    JobLostError,
    JobNotFoundError,
    LocalRayEndedError,
    NoListenerError,
    RayJobError,
    UnauthorizedError,
)
from rayjob_widgets.model.state import Cause, JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.record import RunRecord

_FORGOTTEN = "The cluster no longer knows this job: it restarted, or the job was deleted."
_NEVER_ARRIVED = "The submit was cut short, and the cluster has no such job."


@dataclass(frozen=True, kw_only=True)
class WatchState:
    status: JobState
    # The reason as the back end gave it, before any remark of the checkup.
    bare_reason: str
    # When the request began whose answer is the latest, and since when answers have been alike.
    answered_as_of: float
    steady_since: float
    is_ephemeral: bool = False
    is_deleted: bool = False
    # Whether the cluster turned down the credentials when it was last asked.
    is_refused: bool = False
    # How many answers in a row have denied the job.
    misses: int = 0
    diagnosis: Diagnosis | None = None
    is_examined: bool = False
    pending_stop: PendingStop | None = None
    stop_requested_at: float = 0
    stops_at_start: bool = False
    # When one of these grows, listeners are to be told, or the stop is to be sent again.
    revision: int = 0
    repeated_stops: int = 0

    @classmethod
    def first(cls, status: JobState, now: float, *, is_ephemeral: bool = False) -> Self:
        return cls(
            status=status,
            bare_reason=status.reason,
            answered_as_of=-float("inf") if status.is_saved_copy else now,
            steady_since=now,
            is_ephemeral=is_ephemeral,
            is_examined=status.is_saved_copy and status.has_ended,
        )

    def means_gone(self, error: RayJobError) -> bool:
        is_shut_down = self.is_ephemeral and isinstance(error, NoListenerError)
        return is_shut_down or isinstance(error, JobNotFoundError)


def transition(state: WatchState, event: events.Event, now: float) -> WatchState:
    match event:
        case events.Listed(status, asked_at, remark):
            return _observed(state, _with_known_reason(state, status), asked_at, now, remark)
        case events.Answered(status, asked_at, remark):
            return _observed(state, status, asked_at, now, remark)
        case events.Missing(asked_at, ending):
            return _missing(state, asked_at, ending, now)
        case events.RequestFailed():
            return _failed(state, event, now)
        case events.IdTaken():
            return _lost(state, "Another job has taken this job's id.", now)
        case events.ShutDown(reason):
            return _lost(
                state, reason or "The local cluster was shut down.", now, Cause.LOCAL_SHUTDOWN
            )
        case events.StopAccepted(pending):
            return _stopping(state, pending, now)
        case events.RepeatedStopFailed():
            return replace(state, stops_at_start=True)
        case events.Deleted(unfinished):
            phase = state.status.phase if state.status.phase.is_final else unfinished
            status = replace(state.status, phase=phase, reason="Deleted, with its saved log.")
            return _published(replace(state, is_deleted=True), status, now)
        case events.Remarked(remark):
            status = _with_remark(replace(state.status, reason=state.bare_reason), remark)
            is_news = status.phase is Phase.RUNNING and status != state.status
            return _published(state, status, now) if is_news else state
        case events.Examined(diagnosis):
            # A list may have told of the failure meanwhile, and an end is observed only once.
            if diagnosis and state.status.has_ended and not state.is_deleted:
                return _diagnosed(state, diagnosis, now)
            return replace(state, diagnosis=diagnosis, is_examined=True)
        case events.FailureExplained(status):
            return _published(state, _with_diagnosis(state, status), now)
        case events.Diagnosed(diagnosis):
            return _diagnosed(state, diagnosis, now)
        case events.Recalled(record):
            return _recalled(state, record, now)
        case _:
            assert_never(event)


def _observed(
    state: WatchState, status: JobState, asked_at: float, now: float, remark: str = ""
) -> WatchState:
    known = state.status
    is_late = asked_at < state.answered_as_of and not status.has_ended
    if is_late or state.is_deleted or (known.has_ended and not known.is_saved_copy):
        return state  # A slower request's answer must not undo a newer one.
    # KubeRay does not know of restarts, and Ray, which does, may be gone by the job's end.
    status = replace(status, attempts=max(status.attempts, known.attempts))
    if state.stops_at_start and status.phase is Phase.RUNNING:
        state = replace(state, stops_at_start=False, repeated_stops=state.repeated_stops + 1)
    if (stop := state.pending_stop) and not status.phase.is_final:
        is_overdue = now > state.stop_requested_at + stop.timeout
        reason = stop.overdue if is_overdue else stop.waiting
        if is_overdue and stop.is_early and status.phase is Phase.STARTING:
            reason = f"{status.reason} {reason}"
        status = replace(status, phase=Phase.STOPPING, reason=reason)
    else:
        status = _with_diagnosis(state, status)
    state = replace(
        state, answered_as_of=asked_at, misses=0, is_refused=False, bare_reason=status.reason
    )
    return _published(state, _with_remark(status, remark), now)


def _failed(state: WatchState, event: events.RequestFailed, now: float) -> WatchState:
    error = event.error
    state = replace(state, is_refused=isinstance(error, UnauthorizedError))
    if event.asked_at < state.answered_as_of:
        return state
    if state.status.has_ended:
        return _published(state, state.status.as_saved(), now)
    if isinstance(error, JobNotFoundError):
        reason = str(error) if isinstance(error, JobLostError) else None
        return _missing(state, event.asked_at, event.ending, now, reason)
    if state.means_gone(error):
        reason = str(error) if isinstance(error, LocalRayEndedError) else None
        return transition(state, events.ShutDown(reason), now)
    return _published(state, replace(state.status, connection_error=str(error)), now)


def _missing(
    state: WatchState,
    asked_at: float,
    ending: JobState | None,
    now: float,
    reason: str | None = None,
) -> WatchState:
    if asked_at < state.answered_as_of:
        return state
    state = replace(state, misses=state.misses + 1)
    if ending:
        return _observed(state, ending, asked_at, now)
    if state.misses == 1:  # A head that is restarting may deny a job once.
        return state
    usual = _FORGOTTEN if state.status.is_confirmed else _NEVER_ARRIVED
    return _lost(state, reason or usual, now)


def _lost(state: WatchState, reason: str, now: float, cause: Cause | None = None) -> WatchState:
    if state.status.has_ended or state.is_deleted:
        return state
    status = replace(
        state.status, phase=Phase.LOST, reason=reason, cause=cause, connection_error=None
    )
    return _published(state, status, now)


def _stopping(state: WatchState, pending: PendingStop, now: float) -> WatchState:
    state = replace(state, stops_at_start=state.stops_at_start or pending.is_early)
    if pending == state.pending_stop:
        return state
    state = replace(state, pending_stop=pending, stop_requested_at=now)
    return _observed(state, state.status, state.answered_as_of, now)


def _diagnosed(state: WatchState, diagnosis: Diagnosis, now: float) -> WatchState:
    state = replace(state, diagnosis=diagnosis, is_examined=True)
    return _published(state, replace(state.status, reason=diagnosis.reason), now)


def _recalled(state: WatchState, record: RunRecord, now: float) -> WatchState:
    state = replace(
        state,
        is_ephemeral=state.is_ephemeral or record.is_ephemeral,
        stops_at_start=state.stops_at_start or record.stops_at_start,
    )
    if record.diagnosis and state.status.has_ended:
        return _diagnosed(state, record.diagnosis, now)
    return state


def _published(state: WatchState, status: JobState, now: float) -> WatchState:
    steady_since = state.steady_since if are_alike(state.status, status) else now
    return replace(state, status=status, steady_since=steady_since, revision=state.revision + 1)


def are_alike(one: JobState, other: JobState) -> bool:
    return (one.phase, one.connection_error) == (other.phase, other.connection_error)


def _with_known_reason(state: WatchState, listed: JobState) -> JobState:
    known = state.status
    if (listed.phase, listed.rayjob) != (known.phase, known.rayjob) or known.is_saved_copy:
        return listed
    ray_job_id = listed.ray_job_id or known.ray_job_id
    reason = state.bare_reason if known.phase is Phase.RUNNING else known.reason
    listed = replace(listed, attempt_node_id=listed.attempt_node_id or known.attempt_node_id)
    if known.cause is Cause.HELD_UP:
        listed = replace(listed, message=known.message, remedies=known.remedies)
    return replace(
        listed, reason=reason, cause=known.cause, taints=known.taints, ray_job_id=ray_job_id
    )


def _with_diagnosis(state: WatchState, status: JobState) -> JobState:
    if state.diagnosis and status.has_ended:
        return replace(status, reason=state.diagnosis.reason)
    return status


def _with_remark(status: JobState, remark: str) -> JobState:
    is_plain = status.phase is Phase.RUNNING and status.cause is None
    return replace(status, reason=remark) if remark and is_plain else status
