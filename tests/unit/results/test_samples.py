"""What earlier releases have left, here and on clusters, still opens."""

import json
import shutil
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import rayjob_widgets as rw
from rayjob_widgets.backends.kuberay.manifest.stored_spec import request_in
from rayjob_widgets.backends.kuberay.status.rayjob_status import status_of
from rayjob_widgets.backends.ray.job_info import spec_of
from rayjob_widgets.metrics.parser import MetricParser
from rayjob_widgets.metrics.tune import parse_record
from rayjob_widgets.remote.rayjob_runner.staging.input_store import InputStore
from rayjob_widgets.remote.rayjob_runner.staging.manifests import assemble, digest_of
from rayjob_widgets.remote.rayjob_sweep.journal import Journal
from rayjob_widgets.runs.saved_results import SavedResults
from rayjob_widgets.spec.inputs import local
from rayjob_widgets.spec.upload.written import written_files
from rayjob_widgets.stored_json import load_json
from tests.support.jobs import numbered

SAMPLES = Path(__file__).parents[2] / "samples"


def assert_is_whole(job, folder):
    assert job.result(10) == {"loss": 0.25}
    assert (job.download(folder) / "plots/loss.csv").read_text() == "loss\n0.25\n"
    assert job.files() == {"plots/loss.csv": 10}


def test_a_runners_files_of_version_1(scripted, tmp_path):
    scripted.ray.logs = SAMPLES / "runner_v1"
    info = json.loads((SAMPLES / "runner_v1/info.json").read_text())
    remote = scripted.ray.add("sample", **{**info, "status": "RUNNING"})
    job = rw.RayJobClient(scripted.address).job("sample")
    assert job.logs() == numbered(0, 500)  # The sample has only the pieces, and not Ray's file.
    remote.end()
    assert_is_whole(job, tmp_path)
    assert (job.status().entrypoint, job.spec.outputs) == ("train(lr=0.01)", ("plots",))


def test_the_heads_copy_of_version_1(scripted, tmp_path):
    ray = scripted.ray
    ray.logs = SAMPLES / "head_copy_v1"
    info = json.loads((ray.logs / "info.json").read_text())
    ray.lose(ray.add_node(info["driver_node_id"], {"CPU": 2}))
    ray.add("sample", **info)
    job = rw.RayJobClient(scripted.address).job("sample")
    assert job.logs().endswith("\nepoch 1 loss=0.25\n")
    assert_is_whole(job, tmp_path)


def test_saved_results_of_version_1(home, tmp_path):
    shutil.copytree(SAMPLES / "results_v1", home / "data")
    [job] = rw.history()
    assert_is_whole(job, tmp_path)
    assert job.params == {"lr": 0.01}


def test_a_job_file_of_version_2():
    spec = rw.JobSpec.from_file(path := SAMPLES / "job_file_v2/job.yaml")
    assert spec.params == {"lr": 1e-05, "tag": "1.10", "layers": [32, 64], "resume": False}
    assert (spec.outputs, spec.output_volume) == (("model.pt", "plots/*.png"), "/mnt/results")
    assert spec.to_yaml() == path.read_text()


def test_a_job_file_keeps_the_choice_of_no_runner(tmp_path):
    (tmp_path / "job.yaml").write_text((spec := rw.JobSpec("true", runner=False)).to_yaml())
    assert rw.JobSpec.from_file(tmp_path / "job.yaml") == spec


def test_a_rayjob_with_a_runner():
    rayjob = json.loads((SAMPLES / "rayjob_v2/own-cluster.json").read_text())
    assert spec_of(request_in(rayjob, None)) == rw.JobSpec("python train.py", outputs=["model.pt"])


def test_a_rayjob_that_was_preempted_after_its_success():
    rayjob = json.loads((SAMPLES / "rayjob_v3/preempted-after-success.json").read_text())
    status = status_of(rayjob, "here", datetime.now(UTC))
    assert (status.phase, status.raw["jobDeploymentStatus"]) == ("SUCCEEDED", "Suspended")
    assert (status.rayjob.ttl_seconds, status.rayjob.deadline_seconds) == (0, None)
    assert spec_of(request_in(rayjob, None)).outputs == ("model.pt",)


def test_a_sweep_and_its_summaries_of_version_1(home):
    shutil.copytree(SAMPLES / "sweep_v1", home / "data")
    [job] = [run for run in rw.history() if "trial" not in run.id]
    rows = rw.RayJobClient(job.status().address).sweep(job.id).results()
    assert [(row["lr"], row["phase"], row["best_loss"]) for row in rows] == [
        (0.5, "SUCCEEDED", 0.125),
        (0.25, "FAILED", 0.125),
    ]


def test_a_tune_record_of_version_1():
    parser = MetricParser()
    parser.feed((SAMPLES / "tune_search.log").read_bytes(), final=True)
    record = parse_record((SAMPLES / "tune_v1/tune.json").read_bytes())
    trials = parser.tune.trials(record).values()
    losses = [report["loss"] for trial in trials for report in trial.reports.values()]
    assert 0.1 / 3 in losses  # The log has fewer digits.


def test_a_job_with_restarts_a_checkpoint_and_an_input_of_version_1(scripted, tmp_path):
    sample = SAMPLES / "long_training_v1"
    scripted.ray.logs = shutil.copytree(sample / "logs", tmp_path / "logs")
    infos = json.loads((sample / "infos.json").read_text())
    for info in infos:
        scripted.ray.add(info["submission_id"], **info)
    [job] = rw.RayJobClient(scripted.address).jobs()
    assert (job.download(tmp_path / "out", checkpoint=True) / "state").read_text() == "7\n"
    assert (job.spec.checkpoints, job.spec.restarts) == ("ckpt", 1)
    store, digest = InputStore(scripted.ray.logs), job.spec.inputs["data"].partition("//")[2]
    assemble(store.entries(digest), store.parts, tmp_path / "data", lambda _: None)
    assert ((tmp_path / "data").read_text(), digest_of(store.entries(digest))) == ("cats", digest)


def test_a_saved_checkpoint_of_version_1():
    saved = SavedResults(SAMPLES / "long_training_v1/saved")
    [file] = saved.checkpoint().files
    assert (file.name, saved.path_of(file).read_text()) == ("state", "7\n")


def test_written_files_and_hashes_of_inputs_of_version_1(home):
    shutil.copytree(SAMPLES / "long_training_v1/data", home / "data")
    assert written_files().files == {"/home/me/project/out/model.pt": (5, 1798780000000000000)}
    cache = load_json(SAMPLES / "long_training_v1/hashes.json", local._HashCache, 1)
    assert [size for _, size in cache.files[""].parts] == [4]


def test_a_sweeps_finished_trial_on_a_volume_of_version_1(tmp_path):
    trial = SimpleNamespace(number=1)
    assert Journal(SAMPLES / "long_training_v1/journal", tmp_path).restore(trial)
    assert (trial.id, trial.info["status"]) == ("sweep-abcde-trial-1", "SUCCEEDED")
    assert zipfile.ZipFile(tmp_path / ".rayjob/trials/1.zip").read("log") == b"loss=0.1\n"
