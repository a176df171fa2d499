"""A sweep as one RayJob."""

import pytest

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay.manifest import cluster_hold
from rayjob_widgets.cli import main
from tests.support.jobs import fit_spec
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended


def test_one_cluster_serves_it_and_its_results_outlive_that(kube, operator, monkeypatch, tmp_path):
    monkeypatch.setattr(cluster_hold, "GRACE_SECONDS", 1)
    sweep_id = kube.submit_sweep(fit_spec(tmp_path / "code"), {"lr": [1, -2]}).id
    new_kernel()
    wait_until(lambda: operator.objects.get("RayJob", sweep_id).get("status", {}).get("endTime"))
    wait_until(lambda: not operator.clusters.heads)

    assert [job.id for job in kube.jobs()] == [sweep_id]
    sweep = kube.sweep(sweep_id)
    rows = sweep.results()
    assert [(row["phase"], row["val_loss"]) for row in rows] == [("SUCCEEDED", 2), ("FAILED", 3)]
    assert "lr must be positive" in sweep.jobs[1].logs()
    assert (sweep.best("val_loss").download(tmp_path) / "model.txt").read_text() == "lr 1.0"


def test_the_command_stays_until_a_large_folder_is_uploaded(kube, operator, large_folder, capfd):
    file = large_folder / "job.yaml"
    file.write_text(rw.JobSpec("wc -c data", working_dir=large_folder).to_yaml())
    main(["submit", str(file), "--namespace", kube.namespace])
    new_kernel()
    main(["logs", "--follow", capfd.readouterr().out.strip()])
    assert "5000000 data" in capfd.readouterr().out
