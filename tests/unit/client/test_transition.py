"""What each event makes of a watcher's state."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from rayjob_widgets.backends.base import PendingStop
from rayjob_widgets.client.status import events
from rayjob_widgets.client.status.transition import WatchState, transition
from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.model import errors
from rayjob_widgets.model.state import PLAINLY_RUNNING, Cause, JobState, RayState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.record import RunRecord

RUNNING = JobState(
    job_id="a",
    name="a",
    address="http://ray.example.com",
    entrypoint="python train.py",
    phase=Phase.RUNNING,
    reason=PLAINLY_RUNNING,
    seen_at=datetime(2026, 1, 1, tzinfo=UTC),
    ray_state=RayState.RUNNING,
)
STARTING = replace(RUNNING, phase=Phase.STARTING, reason="Installing.")
FAILED = replace(RUNNING, phase=Phase.FAILED, reason="Exit code 1.")
STOP = PendingStop("Waiting.", "Overdue.", timeout=10)
DIAGNOSIS = Diagnosis("ValueError: no data")


def after(*happenings, status=RUNNING, **known):
    """The first event comes at 1 s, the second at 2 s, and so on."""
    state = WatchState.first(status, 0, **known)
    for now, event in enumerate(happenings, 1):
        state = transition(state, event, now)
    return state


@pytest.mark.parametrize(
    "late",
    [
        events.Answered(STARTING, 0.5),
        events.Listed(STARTING, 0.5),
        events.Missing(0.5, FAILED),
        events.RequestFailed(errors.UnreachableError("No answer."), 0.5),
    ],
)
def test_a_slower_request_does_not_undo_a_newer_answer(late):
    newer = events.Answered(RUNNING, 1)
    assert after(newer, late) == after(newer)


def test_an_end_counts_however_late_it_comes():
    assert after(events.Answered(RUNNING, 1), events.Answered(FAILED, 0.5)).status == FAILED


@pytest.mark.parametrize(
    "event", [events.Answered(RUNNING, 2), events.ShutDown(), events.IdTaken()]
)
@pytest.mark.parametrize("end", [events.Answered(FAILED, 1), events.Deleted(Phase.STOPPED)])
def test_an_end_and_a_deletion_are_final(end, event):
    assert after(end, event) == after(end)


def test_a_job_is_lost_after_two_denials_in_a_row_and_can_come_back():
    missing, there = events.Missing(9), events.Answered(RUNNING, 9)
    assert after(missing, there, missing).status == RUNNING
    assert after(missing, missing).status.phase is Phase.LOST
    assert after(missing, missing, there).status == RUNNING


def test_a_loss_names_its_cause():
    evicted = events.RequestFailed(errors.JobLostError("Evicted."), 1)
    assert after(evicted, evicted).status.reason == "Evicted."
    unconfirmed = replace(RUNNING, ray_state=None)
    state = after(events.Missing(1), events.Missing(2), status=unconfirmed)
    assert "cut short" in state.status.reason


def test_a_missing_job_takes_the_ending_that_is_known_elsewhere():
    assert after(events.Missing(1, FAILED)).status == FAILED


def test_no_listener_ends_only_a_local_job():
    failure = events.RequestFailed(errors.NoListenerError("Refused."), 1)
    assert after(failure).status == replace(RUNNING, connection_error="Refused.")
    assert after(failure, is_ephemeral=True).status.cause is Cause.LOCAL_SHUTDOWN


def test_a_refusal_lasts_until_the_next_answer():
    refusal = events.RequestFailed(errors.UnauthorizedError("Expired."), 1)
    assert after(refusal).is_refused
    assert not after(refusal, events.Answered(RUNNING, 2)).is_refused


def test_only_a_change_of_phase_or_of_reachability_ends_a_steady_stretch():
    same, failure = events.Answered(RUNNING, 1), events.RequestFailed(errors.RayJobError("No."), 1)
    assert (after(same, same).steady_since, after(same, same).revision) == (0, 2)
    assert after(same, failure, failure).steady_since == 2


def test_a_list_keeps_the_reason_that_took_requests_to_find():
    listed = events.Listed(replace(STARTING, reason="Pending."), 1)
    assert after(listed, status=STARTING).status.reason == "Installing."
    assert after(listed, status=STARTING.as_saved()).status.reason == "Pending."


def test_a_remark_replaces_only_a_plain_reason_and_only_while_it_holds():
    remarked = events.Remarked("No output.")
    assert after(remarked).status.reason == "No output."
    assert after(remarked, remarked) == after(remarked)
    assert after(remarked, events.Listed(RUNNING, 2)).status == RUNNING
    assert after(remarked, status=STARTING).status == STARTING


def test_a_remark_goes_by_the_cause_and_not_by_the_wording():
    remarked, listed = events.Remarked("No output."), events.Listed(RUNNING, 2, "No output.")
    assert after(remarked, status=replace(RUNNING, reason="Runs.")).status.reason == "No output."
    held_up = replace(RUNNING, reason="Waits for a GPU.", cause=Cause.HELD_UP)
    assert after(remarked, listed, status=held_up).status == held_up


def test_a_stop_is_pending_and_then_overdue():
    state = after(events.StopAccepted(STOP), events.StopAccepted(STOP))
    assert (state.status.phase, state.status.reason) == (Phase.STOPPING, "Waiting.")
    assert transition(state, events.Answered(RUNNING, 11), 11).status.reason == "Waiting."
    assert transition(state, events.Answered(RUNNING, 12), 12).status.reason == "Overdue."


def test_an_early_stop_is_repeated_at_the_start_until_it_gets_through():
    early, started = events.StopAccepted(replace(STOP, is_early=True)), events.Answered(RUNNING, 2)
    assert after(early, status=STARTING).repeated_stops == 0
    assert after(early, started, started, status=STARTING).repeated_stops == 1
    failed = events.RepeatedStopFailed()
    assert after(early, started, failed, started, status=STARTING).repeated_stops == 2
    recalled = events.Recalled(RunRecord(status=STARTING, stops_at_start=True))
    assert after(recalled, started, status=STARTING).repeated_stops == 1


def test_a_diagnosis_and_its_failure_may_come_in_either_order():
    examined, failure = events.Examined(DIAGNOSIS), events.Listed(FAILED, 1)
    assert after(examined).status == RUNNING
    assert after(examined, failure).status.reason == DIAGNOSIS.reason
    assert after(failure, examined).status.reason == DIAGNOSIS.reason
