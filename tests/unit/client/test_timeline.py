from datetime import UTC, datetime, timedelta

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client.status import timeline
from rayjob_widgets.model.state import JobState, RayState

START = datetime(2026, 1, 2, tzinfo=UTC)


def at(seconds, phase, **fields):
    now = START + timedelta(seconds=seconds)
    names = dict.fromkeys(["job_id", "name", "address", "entrypoint", "reason"], "x")
    return JobState(**names, phase=rw.Phase(phase), started_at=START, seen_at=now, **fields)


def test_each_stage_of_a_watched_rayjob():
    kube = {"namespace": "team"}
    line = timeline.Timeline(at(0, "QUEUED", **kube))
    line.upload_seconds = 0.5
    states = [("QUEUED", {}), ("STARTING", {}), ("STARTING", {"ray_state": RayState.PENDING})]
    for number, (phase, facts) in enumerate([*states, ("RUNNING", {})]):
        for seconds in (number * 100, number * 100 + 100):
            line.observe(at(seconds, phase, **facts, **kube))
    stages = line.stages(at(400, "SUCCEEDED", exit_code=0, **kube))
    names = ["queue", "cluster start", "environment", "run"]
    assert stages == [("upload", 0.5), *((name, 100) for name in names)]


@pytest.mark.parametrize("seconds", [3, 60])
def test_a_change_that_nobody_saw_is_given_no_time(seconds):
    status = at(seconds, "SUCCEEDED", exit_code=0)
    assert timeline.Timeline(status).stages(status) == [("environment and run", seconds)]


def test_a_lost_job_may_have_run():
    line = timeline.Timeline(at(0, "STARTING", ray_state=RayState.PENDING))
    line.observe(lost := at(9, "LOST", ray_state=RayState.PENDING))
    assert [name for name, _ in line.stages(lost)] == ["environment and run"]
