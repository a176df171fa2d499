"""The files that real frameworks write, through a real Ray."""

import json
import shutil
from importlib.util import find_spec

import pytest

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from tests.support.jobs import SCRIPTS, python
from tests.support.kernels import new_kernel
from tests.support.programs import missing
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended


@pytest.mark.parametrize(
    ("framework", "name", "others"),
    [
        ("lightning", "val_loss", {"train_loss"}),
        ("transformers", "eval_loss", {"loss", "grad_norm", "learning_rate"}),
        ("keras", "val_loss", {"loss"}),
        ("writer", "val/loss", {"train/loss", "new style"}),
    ],
)
def test_a_frameworks_values_are_exact_and_come_once(client, tmp_path, framework, name, others):
    for module in ("torch", "lightning", "transformers", "accelerate", "keras", "tensorboard"):
        if not find_spec(module):
            missing(module, "Install it in .venv-tests, or name it in TEST_PACKAGES.")
    shutil.copy(SCRIPTS / "frameworks.py", tmp_path)
    spec = rw.JobSpec(
        f"python frameworks.py {framework}", working_dir=tmp_path, outputs=["truth.json"]
    )
    job = client.submit(spec)
    assert job.wait(250).phase is rw.Phase.SUCCEEDED, job.logs()
    truth = json.loads((job.download(tmp_path / "out") / "truth.json").read_text())
    new_kernel()
    job = client.job(job.id)
    rows = [row for row in job.metrics() if name in row]
    assert [row[name] for row in rows] == pytest.approx(truth, rel=2e-7)
    assert all("file" in row for row in rows)
    series = loop.call(lambda: job._async.measured.current.series())
    curves = {curve.name: curve.origin for curve in series if len(curve.values) > 1}
    assert {name, *others} <= curves.keys()
    assert "the log" not in {curves[each] for each in (name, *others)}
    assert {each for each in curves if "loss" in each} == {
        n for n in (name, *others) if "loss" in n
    }


@pytest.mark.oldest
def test_values_come_while_it_runs_and_rank_a_sweep(client, puppet):
    code = """
        import os, sys
        with open(os.environ["RAYJOB_OUTPUT_DIR"] + "/a.csv", "w") as file:
            print("step,val_acc", "1,0.1", "2," + sys.argv[1], sep="\\n", file=file)
    """
    job = client.submit(rw.JobSpec(f"{python(code)} 0.2; {puppet.entrypoint}"))
    row = {"step": 2, "val_acc": 0.2, "file": "a.csv"}
    wait_until(lambda: row in job.metrics())
    job.stop()
    job.wait(60)
    new_kernel()
    assert row in client.job(job.id).metrics()
    spec = rw.JobSpec(python(code) + " {acc}")
    sweep = client.submit_sweep(spec, {"acc": [0.9, 0.5]})
    sweep.wait(120)
    assert sweep.best("val_acc").params == {"acc": 0.9}


def test_ray_trains_workers_write_in_a_folder_of_its_own(client, tmp_path):
    code = """
        import os, pathlib, time
        import ray.train.v2.api.data_parallel_trainer as train, ray.train
        def loop():
            pathlib.Path("metrics.csv").write_text("step,loss" + os.linesep + "1,0.5" + os.linesep)
            time.sleep(600)
        run = ray.train.RunConfig(storage_path=os.environ["STORAGE"])
        train.DataParallelTrainer(loop, run_config=run).fit()
    """
    job = client.submit(rw.JobSpec(python(code), env={"STORAGE": str(tmp_path)}))
    try:
        wait_until(lambda: {"step": 1, "loss": 0.5, "file": "metrics.csv"} in job.metrics())
    finally:
        job.stop()
        job.wait(60)
