"""A job starts again for a lost node, and for nothing else. It stays one job with one curve."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import rayjob_widgets as rw
from rayjob_widgets.logs.storage import markers
from rayjob_widgets.metrics.parser import MetricParser
from rayjob_widgets.metrics.readings import Readings
from rayjob_widgets.remote.rayjob_runner.attempts import losses
from rayjob_widgets.remote.rayjob_runner.protocol import NEW_ATTEMPT, RESTORED, notice
from tests.support.jobs import resumable_spec, wait_for_checkpoint, wait_for_output
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n'
ACTOR_DIED = f"{TRACEBACK}ray.exceptions.ActorDiedError: The actor died unexpectedly\n"
AGAIN, FOUND = notice(NEW_ATTEMPT, "Attempt 2 of 4."), notice(RESTORED, "ckpt holds 1 file.")


def test_an_evicted_attempt_is_followed_by_another_with_no_kernel(node, gate, caplog):
    spec = resumable_spec("code", gate, restarts=1, outputs=["model.txt"], num_cpus=1)
    wait_for_checkpoint(job := node.client.submit(spec), {"state": "2"})
    assert [listed.id for listed in node.client.jobs()] == [job.id]
    new_kernel()
    node.evict(f"{job.id}-attempt-1")
    wait_until(lambda: "end_time" in node.jobs[job.id].info)

    [job] = node.client.jobs()
    assert (job.wait().phase, job.status().attempts) == (rw.Phase.SUCCEEDED, 2)
    assert job.logs().partition("Attempt 2 of 2 starts here")[2].count("starts at 11") == 1
    assert (job.download("out") / "model.txt").read_text() == "trained from 11"
    assert [row["attempt"] for row in job.metrics()] == [1] * 4 + [2] * 4
    assert "had a checkpoint" not in caplog.text
    job.delete()
    assert node.jobs == {}


def test_the_last_loss_ends_the_job_and_is_its_reason(node):
    job = node.client.submit(rw.JobSpec("echo $((1 + 1))nd; sleep 60", restarts=1))
    plain = "The entrypoint is running."
    reasons = {1: plain, 2: f"A node was lost or evicted, so it started again. {plain}"}
    for number in (1, 2):
        wait_until(lambda number=number: job.logs().count("2nd") == number)
        wait_until(lambda number=number: job.status().attempts == number)
        wait_until(lambda: job.status().phase is rw.Phase.RUNNING)
        assert job.status().reason == reasons[number]
        node.evict(f"{job.id}-attempt-{number}")
    status = job.wait()
    assert (status.phase, status.attempts) == (rw.Phase.FAILED, 2)
    assert status.reason.endswith("That was attempt 2 of 2, so the job has failed.")


def test_the_jobs_own_error_ends_it_and_is_its_reason(node):
    status = node.client.submit(rw.JobSpec("python -c '{}[7]'", restarts=3)).wait()
    assert (status.phase, status.attempts, status.exit_code) == (rw.Phase.FAILED, 1, 1)
    assert status.reason.startswith("KeyError: 7")


def test_a_stop_reaches_the_attempt_and_starts_no_other(node, gate):
    wait_for_output(job := node.client.submit(resumable_spec("code", gate, restarts=3)), "loss=9.5")
    assert job.stop().phase is rw.Phase.STOPPING
    assert job.wait().phase is rw.Phase.STOPPED
    assert ("saved at the signal" in job.logs(), len(node.jobs)) == (True, 2)


def test_an_attempt_that_starts_after_its_jobs_end_runs_nothing(node):
    job = node.client.submit(rw.JobSpec("echo ran $((1 + 1))", restarts=1))
    job.wait()
    node._create({**node.jobs[f"{job.id}-attempt-1"].info, "submission_id": "late"})
    wait_until(lambda: node.jobs["late"].info["status"] == "FAILED")
    assert "ran 2" not in (node.logs / "job-driver-late.log").read_text()


def test_a_functions_value_comes_through_its_attempt(node):
    spec = rw.JobSpec(pow, params={"base": 2, "exp": 10})
    assert node.client.submit(replace(spec, restarts=1)).result() == 1024


class Cluster:
    """The job's driver is on `a`, and its actor on `b`. Ray declares `silent` dead after 30 s."""

    def __init__(self, monkeypatch, dead, silent):
        self.now, self._dead, self._silent = 0, dead, silent
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=self._sleep)
        monkeypatch.setattr(losses, "time", clock)

    def _sleep(self, seconds):
        self.now += seconds

    def listed(self, kind, **_filters):
        if kind != "nodes":
            return [{"node_id": "b"}]
        dead = self._dead + (self._silent if self.now > 30 else "")
        return [
            {"node_id": name, "node_ip": name, "state": "DEAD" if name in dead else "ALIVE"}
            for name in "abc"
        ]

    def get(self, _route, node_id, **_query):
        if node_id in self._silent:
            raise OSError("500")


@pytest.mark.parametrize(
    ("code", "output", "dead", "silent", "lost"),
    [
        (None, "Job supervisor actor died: its node has died", "a", "", "a"),
        (None, "Job supervisor actor died: it was killed for its memory", "c", "", None),
        (None, "runtime_env setup failed", "c", "", None),
        (1, ACTOR_DIED, "b", "", "b"),
        (1, ACTOR_DIED, "", "b", "b"),
        (1, ACTOR_DIED, "", "", None),
        (1, ACTOR_DIED, "c", "", None),
        (1, f"{ACTOR_DIED}went on\n{TRACEBACK}KeyError: 7\n", "b", "", None),
        (1, f"{ACTOR_DIED}The node is low on memory\n", "b", "", None),
        (143, "", "a", "", "a"),
        (143, "", "", "", None),
        (137, "", "b", "", None),
    ],
)
def test_only_a_lost_node_that_explains_the_end_counts(
    monkeypatch, code, output, dead, silent, lost
):
    info = {"driver_exit_code": code, "message": output, "driver_node_id": "a", "job_id": "01"}
    relay = SimpleNamespace(end=b"" if code is None else output.encode(), folder=Path("/none"))
    found = losses.find_loss(Cluster(monkeypatch, dead, silent), info, relay, {}, lambda: False)
    assert found == (lost and f"The node {lost} was lost.")


@pytest.mark.parametrize(("exit_code", "lost"), [(None, "The node c was lost."), (0, None)])
def test_a_rank_that_fails_first_may_have_lost_its_peer(monkeypatch, tmp_path, exit_code, lost):
    ranks = [{"node_id": "b", "exit_code": 1}, {"node_id": "c", "exit_code": exit_code}]
    (tmp_path / "ranks.json").write_text(json.dumps({"ranks": ranks}))
    relay = SimpleNamespace(end=f"{TRACEBACK}Connection reset by peer".encode(), folder=tmp_path)
    cluster = Cluster(monkeypatch, "", "c")
    assert losses.find_loss(cluster, {"driver_exit_code": 1}, relay, {}, lambda: False) == lost


def epochs(start, stop, prefix=""):
    return "".join(f"{prefix}epoch {n} loss={n + start / 10 + 0.01}\n" for n in range(start, stop))


def read(log):
    return Readings(MetricParser().feed(log.encode(), final=True))


@pytest.mark.parametrize("mark", [AGAIN, markers.marker(markers.NEW_ATTEMPT)])
def test_a_curve_goes_on_from_the_resumed_step(mark):
    readings = read(epochs(0, 5) + mark + FOUND + epochs(3, 7))
    [curve] = readings.series()
    assert list(curve.axes["epoch"]) == list(range(7))
    assert list(curve.values) == pytest.approx([0.01, 1.01, 2.01, 3.31, 4.31, 5.31, 6.31])
    assert (len(readings.rows()), readings.attempts_begun_anew()) == (9, [])


def test_a_rank_keeps_its_curve_although_its_pid_changes():
    first, second = (f"\x1b[36m(rank0 pid={pid})\x1b[0m " for pid in (7, 8))
    [curve] = read(epochs(0, 5, first) + AGAIN + epochs(3, 7, second)).series()
    assert (curve.worker, list(curve.axes["epoch"])) == ("rank0", list(range(7)))


def test_steps_within_an_epoch_are_placed_by_both_counters():
    def steps(pairs):
        return "".join(f"epoch {epoch} step {step} loss=0.{step + 1}\n" for epoch, step in pairs)

    log = steps([(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]) + AGAIN + steps([(1, 1), (2, 0), (2, 1)])
    [curve] = read(log).series()
    assert list(curve.counters["epoch"]) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("log", "attempts"),
    [
        (epochs(1, 5) + AGAIN + FOUND + epochs(1, 3), [2]),
        (epochs(1, 5) + AGAIN + epochs(1, 3), []),
        (FOUND + epochs(0, 3), [1]),
        (FOUND + epochs(1, 3), []),
    ],
)
def test_an_attempt_that_ignores_its_checkpoint_is_found(log, attempts):
    assert read(log).attempts_begun_anew() == attempts
