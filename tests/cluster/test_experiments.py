"""Sweeps and Ray's own libraries, on a real Ray."""

import pytest

import rayjob_widgets as rw
from tests.support.jobs import SCRIPTS, fit_spec
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended


@pytest.mark.oldest
def test_a_sweep_runs_what_fits_and_outlives_its_kernel(client, cluster, gate, tmp_path):
    spec = fit_spec(tmp_path / "code", env=gate.env, num_cpus=2)
    sweep = client.submit_sweep(spec, {"lr": [1, -2, 3]})
    wait_until(lambda: len(gate.started()) == 1 and sweep.jobs[2].status().phase == "QUEUED")
    new_kernel()
    gate.open()
    wait_until(lambda: len(gate.started()) == 3)
    sweep = rw.RayJobClient(cluster.address, token=cluster.token).sweep(sweep.id)
    sweep.wait(120)
    assert [(row["phase"], row["val_loss"]) for row in sweep.results()] == [
        ("SUCCEEDED", 2),
        ("FAILED", 3),
        ("SUCCEEDED", 4),
    ]
    assert (sweep.best("val_loss").download(tmp_path) / "model.txt").read_text() == "lr 1.0"


def test_each_report_of_ray_tune_comes_back_exact(client):
    job = client.submit(rw.JobSpec("python tune_search.py", working_dir=SCRIPTS))
    job.wait(200)
    wait_until(lambda: job.status().reason == "Succeeded; 1 of 6 trials failed.")
    assert [row["loss"] for row in job.metrics()] == [
        lr / step / 3
        for lr in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
        for step in range(1, 4 if lr == 0.6 else 9)
    ]


@pytest.mark.exhaustive
def test_no_report_of_ray_train_is_dropped(client):
    job = client.submit(rw.JobSpec("python train_ranks.py", working_dir=SCRIPTS))
    job.wait(250)
    reports = [(row["rank"], row["epoch"], row["loss"]) for row in job.metrics() if "rank" in row]
    assert sorted(reports) == [(r, n, (1 + r) / (n + 3)) for r in (0, 1) for n in range(8)]
