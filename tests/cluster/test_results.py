"""Results through a real Ray. Their many cases are in tests/unit/results."""

import os

import nbformat
import pytest
from nbformat import v4

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.client.job import async_job
from tests.support.files import write_files
from tests.support.jobs import python, wait_for_output


@pytest.mark.oldest
def test_a_function_returns_its_value_and_files_and_may_give_ray_its_own_modules(client, tmp_path):
    module = str(write_files(tmp_path / "late", {"__init__.py": "WORD = 'hello'"}))

    def work(size):
        import pathlib

        import ray

        ray.init(runtime_env={"py_modules": [module], "working_dir": module})
        pathlib.Path("model.pt").write_bytes(b"w" * size)
        pathlib.Path(os.environ["RAYJOB_OUTPUT_DIR"], "empty").touch()
        return ray.get(ray.remote(lambda: __import__("late").WORD).remote()), ray.__version__

    job = client.submit(rw.JobSpec(work, params={"size": 40_000_000}, outputs=["*.pt"]))
    word, version = job.result(120)
    assert (word, job.files()) == ("hello", {"empty": 0, "model.pt": 40_000_000})
    assert (job.download(tmp_path / "out") / "model.pt").read_bytes() == b"w" * 40_000_000
    results = loop.call(lambda: async_job(job).results.open())
    assert loop.run(results.report()).packages["ray"] == version
    info = client.get_job_info(job.id)
    assert (info.entrypoint[:22], len(info.runtime_env["py_modules"])) == (
        "python3 -m rayjob_call",
        1,
    )


@pytest.mark.oldest
def test_a_stop_leaves_time_to_save_and_the_log_comes_in_pieces(proxy, tmp_path):
    code = """
        import signal, sys, time
        def save(*_):
            open("model.pt", "w").write("weights")
            sys.exit("saved")
        signal.signal(signal.SIGTERM, save)
        print("x" * 100_000, "ready")
        time.sleep(600)
    """
    spec = rw.JobSpec(python(code), working_dir=tmp_path, outputs=["model.pt"])
    job = rw.RayJobClient(proxy.address).submit(spec)
    wait_for_output(job, " ready")
    job.stop()
    assert (job.wait(60).phase, job.files()) == (rw.Phase.STOPPED, {"model.pt": 7})
    assert job.logs().endswith("saved\n")
    assert (
        sum(
            request.sent
            for request in proxy.requests("/logs/file")
            if "job-driver" in request.query["filename"]
        )
        < 120_000
    )


@pytest.mark.extended
def test_with_several_ranks_the_value_is_the_first_ones(client):
    def work():
        open(f"rank{os.environ['RANK']}", "w").close()  # noqa: PTH123
        return os.environ["RANK"]

    job = client.submit(rw.JobSpec(work, nodes=2, outputs=["rank*"]))
    assert (job.result(120), job.files()) == ("0", {"rank0": 0, "rank1": 0})


@pytest.mark.extended
def test_a_notebook_gets_its_libraries_and_comes_back(client, tmp_path):
    nbformat.write(
        v4.new_notebook(cells=[v4.new_code_cell("print(f'loss={day}')")]), tmp_path / "a.ipynb"
    )
    job = client.submit(rw.JobSpec("a.ipynb", working_dir=tmp_path, params={"day": 3}))
    assert job.wait(200).phase is rw.Phase.SUCCEEDED
    assert "nbclient" in client.get_job_info(job.id).runtime_env["pip"]["packages"]
    assert [row["loss"] for row in job.metrics()] == [3]
    executed = nbformat.read(job.download(tmp_path / "out") / "a.ipynb", 4)
    assert executed.cells[1].outputs[0].text == "loss=3\n"
