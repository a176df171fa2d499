"""Run records, on a real Ray."""

import rayjob_widgets as rw
from tests.support.files import write_files
from tests.support.jobs import own_output
from tests.support.kernels import new_kernel
from tests.support.waiting import collect, wait_until


def test_an_unwatched_run_is_kept_and_runs_again(cluster, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(write_files(tmp_path, {"words": "first\n"}))
    spec = rw.JobSpec("cat words; echo $HF_TOKEN", working_dir=".", env={"HF_TOKEN": "planted"})
    job_id = cluster.client().submit(spec).id
    wait_until(lambda: "SUCCEEDED" in repr(rw.history()))
    new_kernel()

    unstarted = rw.LocalCluster()
    job = unstarted.client().job(job_id)
    assert job.status().phase is rw.Phase.SUCCEEDED
    assert repr(unstarted) == "<LocalCluster not running>"

    new_kernel()
    job = cluster.client().job(job_id)
    assert job.spec == spec
    (tmp_path / "words").write_text("second\n")
    assert own_output(collect(job.resubmit().tail())) == "first\n*******\n"
    assert "changed since: words" in caplog.text
    assert own_output(collect(job.resubmit(files="current").tail())) == "second\n*******\n"
    assert len(rw.history()) == 3
    assert cluster.client().get_version() == "4"
