from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client import timeline

START = datetime(2026, 1, 2, tzinfo=UTC)


@pytest.fixture
def at(monkeypatch):
    """Sets the clock, and returns a status of that moment."""

    def status(seconds, phase, **fields):
        now = START + timedelta(seconds=seconds)
        monkeypatch.setattr(timeline, "time", SimpleNamespace(time=now.timestamp))
        names = dict.fromkeys(["job_id", "name", "address", "entrypoint", "reason"], "x")
        return rw.JobStatus(**names, phase=rw.Phase(phase), started_at=START, seen_at=now, **fields)

    return status


def test_each_stage_of_a_watched_rayjob(at):
    kube = {"namespace": "team"}
    line = timeline.Timeline(first := at(0, "QUEUED", **kube))
    line.begin(0.5, first)
    states = [("QUEUED", {}), ("STARTING", {}), ("STARTING", {"jobStatus": "PENDING"})]
    for number, (phase, raw) in enumerate([*states, ("RUNNING", {})]):
        for seconds in (number * 100, number * 100 + 100):
            line.observe(at(seconds, phase, raw=raw, **kube))
    stages = line.stages(at(400, "SUCCEEDED", exit_code=0, **kube))
    names = ["queue", "cluster start", "environment", "run"]
    assert stages == [("upload", 0.5), *((name, 100) for name in names)]


def test_a_change_that_nobody_saw_is_given_no_time(at):
    status = at(60, "SUCCEEDED", exit_code=0)
    assert timeline.Timeline(status).stages(status) == [("environment and run", 60)]
