"""The `rayjob-widgets` command. Each call is as a new process would be."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rayjob_widgets as rw
from rayjob_widgets.cli import main
from rayjob_widgets.remote.rayjob_runner.protocol import run_folder
from tests.support.jobs import fit_spec
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until


@pytest.fixture
def run(node, gate, capfd):
    Path("job.yaml").write_text(fit_spec("code", env=gate.env).to_yaml())

    def run(line, code=0):
        try:
            main(line.replace("HERE", f"--address {node.server.address}").split())
            ended_with = 0
        except SystemExit as end:
            ended_with = end.code
        new_kernel()
        out, err = capfd.readouterr()
        assert ended_with == code, out + err
        return json.loads(out) if "--json" in line else err if code > 1 else out

    return run


def test_a_job_from_its_file_to_its_outputs(run, gate):
    job_id = run("submit job.yaml HERE -p lr=0.5").strip()
    wait_until(gate.started)
    assert run(f"status {job_id} --json")["phase"] == "RUNNING"
    assert "still RUNNING" in run(f"status {job_id} --timeout 0", 5)
    assert "wait" in run(f"download {job_id}", 5).lower()
    gate.open()
    assert "epoch=3" in run(f"logs -f {job_id}")
    assert "python fit.py --lr 0.5" in run("list")
    assert [row["job_id"] for row in run("list HERE --json")] == [job_id]
    assert run(f"download {job_id} --json")["files"] == {"model.txt": 6}
    assert Path(job_id, "model.txt").read_text() == "lr 0.5"
    assert rw.history()[0].params == {"lr": 0.5}


def test_a_failure_and_a_stop_show_in_the_exit_code(run, gate, node):
    job_id = run("submit job.yaml HERE -p lr=1").strip()
    assert run(f"stop {job_id} --wait --json")["phase"] == "STOPPED"
    run(f"status {job_id}", 1)
    gate.open()
    assert "lr must be positive" in run("submit job.yaml HERE -p lr=-1 --follow", 1)
    failed = run("submit job.yaml HERE -p lr=-1 --wait --json", 1)
    node.jobs.clear()
    assert "lr must be positive" in run(f"logs {failed['job_id']}")


def test_a_sweep(run, gate):
    gate.open()
    sweep = run("submit job.yaml HERE -p lr=1,2 --max-parallel 1 --wait --json")
    assert [(row["lr"], row["best_val_loss"]) for row in sweep["trials"]] == [(1, 1), (2, 2)]
    assert len(run("list --json")) == 1
    assert "val_loss" in run(f"status {sweep['job_id']}")
    assert "val_loss=2.0" in run(f"logs {sweep['job_id']}-trial-2")
    run(f"download {sweep['job_id']} all")
    assert Path("all/trial-2/model.txt").read_text() == "lr 2.0"


def test_a_trial_whose_outputs_are_gone_does_not_hold_up_the_others(run, gate, node):
    sweep_id = run("submit job.yaml HERE -p lr=1,2").strip()
    gate.open()
    wait_until(lambda: node.jobs[sweep_id].info["status"] == "SUCCEEDED")
    shutil.rmtree(node.logs / run_folder(f"{sweep_id}-trial-1", "") / "files")
    assert "Outputs are missing for trial-1." in run(f"download {sweep_id} all", 6)
    assert Path("all/trial-2/model.txt").read_text() == "lr 2.0"


def test_each_kind_of_error_has_its_code(run, node):
    assert "--address, --namespace or --local" in run("submit job.yaml -p lr=1", 2)
    assert "missing.yaml" in run("submit missing.yaml HERE", 2)
    assert "planted" not in run("list --token planted", 2)
    assert run("status nobody --json", 4)["exit_code"] == 4
    run("status nobody HERE", 4)
    job_id = run("submit job.yaml HERE -p lr=1").strip()
    node.server.stop()
    assert run(f"status {job_id} --json", 3)["connection_error"]
    assert "(last seen)" in run("list")
    run("list HERE", 3)


def test_a_jobs_text_cannot_steer_the_terminal(run, node):
    node.add("theirs", entrypoint="echo \x1b]0;title\x07")
    assert "\x1b" not in run("list HERE") + run("status theirs HERE")


def test_it_imports_no_widget_library(node):
    node.add("theirs")
    code = f"""
import sys
from rayjob_widgets.cli import main
main(["status", "theirs", "--address", {node.server.address!r}])
print({{"anywidget", "ipywidgets", "IPython", "traitlets", "ray"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")
