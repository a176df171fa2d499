"""A warm cluster's idle timer, and what this release leaves of one on a cluster."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay.queues import known_limits
from rayjob_widgets.backends.kuberay.warm.timer import last_state
from rayjob_widgets.backends.kuberay.warm.warm_rayjob import Fate, WarmRayJob
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.remote.rayjob_runner.idle_timer import IdleTimer
from rayjob_widgets.remote.rayjob_runner.protocol import HELPER_KEY
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.stored_json import load_json

SAMPLE = Path(__file__).parents[2] / "samples/warm_cluster_v1"
ITSELF = {"submission_id": "timer", "status": "RUNNING", "metadata": {HELPER_KEY: "idle-timer"}}


def job(status, ended=None, **more):
    return {"submission_id": "a", "status": status, "end_time": ended and ended * 1000, **more}


def test_the_idle_time_counts_from_the_last_job_even_if_that_is_deleted():
    timer = IdleTimer(60, now=0)
    timer.observe([ITSELF], now=1)
    assert timer.ends_at == 180
    timer.observe([ITSELF, job("SUCCEEDED", ended=2)], now=3)
    assert timer.ends_at == 62
    timer.observe([ITSELF, job("PENDING")], now=50)
    assert (timer.ends_at, timer.state()["jobs"]) == (None, ["a"])
    timer.observe([ITSELF], now=500)
    timer.observe([ITSELF], now=520)
    assert timer.ends_at == 560


def test_a_driver_is_activity_and_a_hold_is_only_a_time():
    timer = IdleTimer(60, now=0)
    timer.observe([job("RUNNING", submission_id=None, job_id="02000000")], now=1)
    assert timer.state()["jobs"] == ["the driver 02000000"]
    timer.observe([job("RUNNING", metadata={HELPER_KEY: "hold-900"})], now=2)
    timer.observe([], now=3)
    assert timer.ends_at == 900


def test_version_1_is_read():
    warm = WarmRayJob(json.loads((SAMPLE / "rayjob.json").read_text()))
    assert (warm.fate, warm.settings["idle_seconds"], warm.number) == (Fate.IDLE, 5, 1)
    assert [(end["submission_id"], end["driver_exit_code"]) for end in warm.ends] == [("failed", 3)]
    assert [(t.job_id, t.end.phase) for t in warm.tickets.values()] == [("withdrawn", "STOPPED")]
    status = job_info.status_of(
        json.loads((SAMPLE / "info.json").read_text()), "", datetime.now(UTC)
    )
    assert (status.rayjob.queue, status.started_at < status.rayjob.reached_ray_at) == ("main", True)
    log = (SAMPLE / "timer.log").read_text()
    assert last_state(log) == last_state(log + log[:60]) is not None
    limits = load_json(SAMPLE / "queue_limits.json", known_limits._KnownLimits, 1)
    assert limits.queues["main"].most == {"cpu": 3}


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (90, 90),
        ("90", 90),
        ("10m", 600),
        ("2h", 7200),
        ("1h 30m", 5400),
        ("1.5 Hours", 5400),
        ("1d", 86400),
    ],
)
def test_a_time_is_a_number_or_has_units(given, seconds):
    assert Placement(deadline_seconds=given).deadline_seconds == seconds


@pytest.mark.parametrize("given", ["soon", "10 months", "-5m", 0, "13h", True, "5m later"])
def test_an_idle_time_that_is_none_is_refused(given):
    with pytest.raises(rw.InvalidInputError, match=r"not a time|at most 12 hours"):
        rw.ClusterSpec(idle_minutes=given)
