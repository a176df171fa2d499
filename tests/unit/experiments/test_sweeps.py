"""Sweeps, with the real coordinator and runner under a stand-in for Ray's supervisor."""

import itertools
import json
import shutil
from pathlib import Path

import nbformat
import pytest

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.remote.rayjob_runner.protocol import run_folder
from rayjob_widgets.remote.rayjob_sweep.room import trials_at_once
from rayjob_widgets.widgets.charts.experiment import Experiment
from rayjob_widgets.widgets.core.page_visibility import PageVisibility
from tests.support.jobs import fit_spec
from tests.support.kernels import new_kernel, without_a_kernel
from tests.support.waiting import wait_until


def phases(sweep):
    return [job.status().phase for job in sweep.jobs]


def test_each_trial_is_a_job_and_a_failed_one_is_a_row(node):
    sweep = node.client.submit_sweep(fit_spec("code"), {"lr": [0.5, -0.01, 0.25]})
    status = sweep.wait(100)
    assert (status.phase, status.reason) == ("SUCCEEDED", "Succeeded; 1 of 3 trials failed.")
    rows = sweep.results()
    assert [(row["lr"], row["phase"], row["val_loss"], row["best_val_loss"]) for row in rows] == [
        (0.5, "SUCCEEDED", 1.5, 0.5),
        (-0.01, "FAILED", 1.01, 0.01),
        (0.25, "SUCCEEDED", 1.25, 0.25),
    ]
    assert "lr must be positive" in rows[1]["reason"]
    best = sweep.best("val_loss")
    assert (best.params, sweep.best("val_loss", "max").params) == ({"lr": 0.25}, {"lr": 0.5})
    assert (best.download("best") / "model.txt").read_text() == "lr 0.25"
    assert best.metrics()[1] == {"epoch": 2, "loss": 0.5, "val_loss": 0.25}
    assert [job.id for job in node.client.jobs()] == [sweep.id]
    assert node.client.job(best.id).params == {"lr": 0.25}
    assert best.resubmit(params={"lr": 2}).wait(60).entrypoint == "python fit.py --lr 2"
    with pytest.raises(rw.RayJobError, match="They have reported: loss, val_loss"):
        sweep.best("acc")


def test_it_goes_on_without_the_kernel_and_without_later_edits(node, gate):
    spec = fit_spec("code", env=gate.env)
    sweep_id = node.client.submit_sweep(spec, {"lr": [1, 2, 3]}, max_parallel=2).id
    Path("code/fit.py").write_text("raise SystemExit(9)")
    wait_until(lambda: gate.started() == [1, 2])
    new_kernel()
    sweep = rw.RayJobClient(node.server.address).sweep(sweep_id)
    wait_until(lambda: phases(sweep) == ["RUNNING", "RUNNING", "QUEUED"])
    new_kernel()
    gate.open()
    wait_until(lambda: node.jobs[sweep_id].info["status"] == "SUCCEEDED")
    sweep = rw.RayJobClient(node.server.address).sweep(sweep_id)
    rows = sweep.results()
    assert [(row["phase"], row["val_loss"]) for row in rows] == [
        ("SUCCEEDED", n) for n in (2, 3, 4)
    ]
    new_kernel()
    node.jobs.clear()
    assert rw.RayJobClient(node.server.address).sweep(sweep_id).results() == rows


def test_a_stop_ends_those_that_run_and_starts_no_more(node, gate):
    sweep = node.client.submit_sweep(fit_spec("code", env=gate.env), {"lr": [1, 2, 3, 4]})
    wait_until(lambda: gate.started() == [1, 2])  # The node has two CPUs.
    wait_until(lambda: phases(sweep)[0] == "RUNNING")
    sweep.jobs[0].stop()
    wait_until(lambda: gate.started() == [1, 2, 3])
    sweep.stop()
    assert (sweep.wait(60).phase, phases(sweep)) == ("STOPPED", ["STOPPED"] * 4)
    assert gate.started() == [1, 2, 3]
    with pytest.raises(rw.RayJobError, match="deleted with its sweep"):
        sweep.jobs[0].delete()
    node.client.job(sweep.id).delete()
    assert (node.jobs, rw.history()) == ({}, [])


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_retry_runs_only_the_failed_trials(node, gate, is_restarted):
    gate.open()
    first = node.client.submit_sweep(fit_spec("code", env=gate.env), [{"lr": 1}, {"lr": -1}])
    first.wait(100)
    (gate.folder / "mended").touch()
    if is_restarted:
        new_kernel()
        first = rw.RayJobClient(node.server.address).sweep(first.id)
    again = rw.Sweep(loop.run(first._async.retry_failed(None, Feedback())))
    again.wait(100)
    assert [(row["job_id"], row["phase"]) for row in again.results()] == [
        (f"{first.id}-trial-1", "SUCCEEDED"),
        (f"{again.id}-trial-2", "SUCCEEDED"),
    ]
    assert len(node.jobs) == 5


def test_a_sweep_or_retry_whose_trials_all_fail_says_so(node):
    first = node.client.submit_sweep(fit_spec("code"), {"lr": [-1, -2]})
    assert first.wait(100).reason == "Every trial has failed. Open one to see why."
    again = rw.Sweep(loop.run(first._async.retry_failed(None, Feedback())))
    assert again.wait(100).reason.startswith("Every trial that was run again has failed.")


def test_a_trial_that_waited_past_rays_limit_is_submitted_again(node, monkeypatch):
    start = node._start

    def time_out_once(job_id, body):
        if not job_id.endswith("-trial-1"):
            return start(job_id, body)
        node.jobs[job_id].info["message"] = "Job supervisor actor failed to start within 900.0 s."
        return node.jobs[job_id].end("FAILED", None)

    monkeypatch.setattr(node, "_start", time_out_once)
    sweep = node.client.submit_sweep(fit_spec("code"), {"lr": [1]})
    sweep.wait(100)
    assert [(row["phase"], row["val_loss"]) for row in sweep.results()] == [("SUCCEEDED", 2)]


def test_a_function_is_swept_and_ranked_by_what_it_returns(node):
    def score(depth, offset):
        return {"accuracy": 1 / 3 + depth / 10 + offset}

    sweep = node.client.submit_sweep(rw.JobSpec(score, params={"offset": 0}), {"depth": [1, 2]})
    sweep.wait(100)
    assert sweep.best("accuracy").result() == score(2, 0)
    assert sweep.results()[0]["accuracy"] == score(1, 0)["accuracy"]


def test_a_notebook_is_swept(node):
    cells = [nbformat.v4.new_code_cell("day = 0", metadata={"tags": ["parameters"]})]
    cells.append(nbformat.v4.new_code_cell("print(f'loss={day / 2}')"))
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "report.ipynb")
    sweep = node.client.submit_sweep(rw.JobSpec("report.ipynb"), {"day": [1, 3]})
    sweep.wait(200)
    assert [(row["day"], row["loss"]) for row in sweep.results()] == [(1, 0.5), (3, 1.5)]


def test_secrets_reach_the_trials_and_no_file_of_ours(node, home):
    spec = rw.JobSpec(
        "echo $API_TOKEN {n} | rev; echo --password 'planted two'; exit {n}",
        env={"API_TOKEN": "planted-one"},
    )
    sweep = node.client.submit_sweep(spec, {"n": [0, 1]})
    sweep.wait(100)
    assert "0 eno-detnalp" in sweep.jobs[0].logs()
    assert "planted" not in json.dumps([sweep.results(), [job.logs() for job in sweep.jobs]])
    new_kernel()
    files = [
        *home.rglob("*"),
        *node.folder.glob("py_modules_files/**/*"),
        *node.logs.rglob("*.json"),
    ]
    assert not [path for path in files if path.is_file() and b"planted" in path.read_bytes()]


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"lr": range(1001)}, {}, "limit of 1,000"),
        ({"lr": itertools.count()}, {}, "limit of 1,000"),
        ({"lr": range(100), "n": range(100)}, {}, "10,000 trials"),
        ({"lr": 0.1}, {}, "lr needs a list"),
        ({"lr": "0.1,0.2"}, {}, "lr needs a list"),
        ({"lr": []}, {}, "empty list"),
        ({}, {}, "no parameters"),
        ([0.1], {}, "takes a grid"),
        ({"lr": [1], "rl": [1, 2]}, {}, "no {rl}"),
        ([{"lr": 1}, {}], {}, "Some trials have no {lr}"),
        ({"lr": [1]}, {"max_parallel": 0}, "max_parallel"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_is_sent(node, grid, options, message):
    with pytest.raises(rw.InvalidInputError, match=message):
        node.client.submit_sweep(fit_spec("code"), grid, **options)
    assert not node.jobs


def test_room_is_counted_node_by_node():
    nodes = [{"resources_total": {"CPU": 3, "GPU": gpus}} for gpus in (0, 1, 2)]
    assert trials_at_once(nodes, {"CPU": 2}, 0) == 3 + 1
    assert trials_at_once(nodes, {"CPU": 1, "GPU": 0.5}, 0) == 5 + 1
    assert trials_at_once(nodes, {"GPU": 1}, 2) == 1


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_trial_that_cannot_be_read_is_named_wherever_trials_are_ranked(
    node, gate, caplog, is_busy
):
    node.is_busy = is_busy
    sweep = node.client.submit_sweep(fit_spec("code", env=gate.env), {"lr": [0.5, 0.25]})
    without_a_kernel()
    gate.open()
    wait_until(lambda: node.jobs[sweep.id].info["status"] == "SUCCEEDED")
    kept, lost = sorted(job_id for job_id in node.jobs if job_id != sweep.id)
    (node.logs / f"job-driver-{lost}.log").unlink()
    shutil.rmtree(node.logs / run_folder(lost, ""))

    client = rw.RayJobClient(node.server.address)
    assert client.sweep(sweep.id).best("val_loss").id == kept
    assert f"The metrics of {lost} may be incomplete, and so may the ranking." in caplog.text
    whole, partial = client.sweep(sweep.id).results()
    assert (whole["val_loss"], partial["val_loss"]) == (1.5, None)
    assert "no longer has its log" in partial["reason"]
    (view := Experiment(print, PageVisibility())).show([client.job(sweep.id)])
    wait_until(lambda: "The metrics of trial 2 may be incomplete" in loop.call(view._picture))
    view.close()


def test_a_sweep_over_the_loss_function_is_ranked_by_its_loss(node):
    spec = rw.JobSpec("echo lr={lr}; echo loss=9; echo loss=$(printf {loss} | wc -c)")
    sweep = node.client.submit_sweep(spec, [{"loss": "huber", "lr": 1}, {"loss": "l1", "lr": 2}])
    sweep.wait(100)
    assert [(row["loss"], row["best_loss"]) for row in sweep.results()] == [("huber", 5), ("l1", 2)]
    (view := Experiment(print, PageVisibility())).show([node.client.job(sweep.id)])
    wait_until(lambda: [run.params["loss"] for run in view._standings.runs] == ["l1", "huber"])
    assert list(view._standings.metrics) == ["loss"]
    view.close()
