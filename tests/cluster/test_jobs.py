"""The job handle and Ray's own methods, on a real Ray."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.job_submission import JobDetails, JobStatus

import rayjob_widgets as rw
from rayjob_widgets.backends.ray import backend
from tests.support.files import write_files
from tests.support.jobs import own_output, python, wait_for_output
from tests.support.pip_index import wheel
from tests.support.waiting import collect, wait_until

LIST_FILES = """\
import os, pathlib, package.inner
for path in sorted(pathlib.Path().rglob("*")):
    if path.is_file() and "__pycache__" not in path.parts:
        print(path, os.access(path, os.X_OK))
print(os.environ["GREETING"], package.inner.VALUE)
"""
RAYS_CLIENT = """\
import json, sys
from ray.job_submission import JobSubmissionClient
client = JobSubmissionClient(sys.argv[1])
print(json.dumps(eval(sys.argv[2]), default=dict))
"""


@pytest.fixture
def rays_own(cluster):
    """Evaluates an expression with Ray's own client, in a process that has the token."""
    env = {**os.environ, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": cluster.token}

    def evaluate(expression):
        command = [sys.executable, "-c", RAYS_CLIENT, cluster.address, expression]
        return json.loads(subprocess.check_output(command, env=env))

    return evaluate


@pytest.mark.oldest
def test_results_equal_those_of_rays_own_client(client, rays_own, tmp_path, monkeypatch):
    files = {
        "job/list.py": LIST_FILES,
        "job/.gitignore": "*.pkl\ndata/\n!data/keep.csv\n/top.txt\n",
        "job/sub/.gitignore": "local.txt",
        "package/__init__.py": "",
        "package/inner.py": "VALUE = 2",
    }
    empty = ["a.pkl", "data/big.csv", "data/keep.csv", "top.txt", "sub/top.txt", "sub/local.txt"]
    empty += ["local.txt", "run.sh", "naïve ü.txt", "secret.bin"]
    monkeypatch.chdir(write_files(tmp_path, files | {f"job/{name}": "" for name in empty}))
    (tmp_path / "job/run.sh").chmod(0o755)
    arguments = {
        "entrypoint": "python list.py",
        "metadata": {"team": "a"},
        "runtime_env": {
            "working_dir": "job",
            "py_modules": ["package"],
            "excludes": ["*.bin"],
            "env_vars": {"GREETING": 'it\'s "$5"'},
        },
    }
    ours, theirs = client.submit_job(**arguments), rays_own(f"client.submit_job(**{arguments})")
    tailed = collect(client.tail_job_logs(ours))
    client.job(theirs).wait()

    log, info = rays_own(f"[client.get_job_logs({theirs!r}), client.get_job_info({ours!r})]")
    assert own_output(tailed) == own_output(client.get_job_logs(ours)) == own_output(log)
    assert "run.sh True" in tailed or ray.__version__.startswith("2.47")  # Which drops the bit.
    assert client.get_job_status(ours) is JobStatus.SUCCEEDED
    assert client.get_job_info(ours) == JobDetails(**info)
    assert info["metadata"] == {"team": "a"}
    assert {ours, theirs} <= {job.submission_id for job in client.list_jobs()}


@pytest.mark.oldest
def test_a_jobs_whole_life(client, puppet):
    job = client.submit(rw.JobSpec(puppet.entrypoint, name="My <b>run</b>"))
    assert client.jobs()[0].id == job.id
    puppet.say("hello\n")
    wait_for_output(job, "hello\n")
    with pytest.raises(rw.WaitTimeoutError, match="still RUNNING"):
        job.wait(timeout=0.1)
    with pytest.raises(rw.RayJobError, match="Stop it first"):
        job.delete()
    assert client.delete_job(job.id)[0] is False

    puppet.end(3)

    async def wait():
        return await job

    with ThreadPoolExecutor(1) as pool:
        status = pool.submit(asyncio.run, wait()).result()
    assert (status.phase, status.exit_code, status.raw["status"]) == (rw.Phase.FAILED, 3, "FAILED")
    assert status.reason == "Exited with code 3: hello"
    assert status == client.job(job.id).status()
    assert "My <b>run</b>" in str(status)
    assert "<b>" not in status._repr_html_()
    assert client.stop_job(job.id) == (False, f"Job {job.id} had already ended.")

    assert client.delete_job(job.id) == (True, f"Deleted job {job.id}.")
    for call in (client.job, client.get_job_info, client.get_job_logs, client.stop_job):
        with pytest.raises(rw.JobNotFoundError, match=job.id):
            call(job.id)


@pytest.mark.oldest
def test_stop_is_pending_until_ray_confirms(client):
    stubborn = """
        import signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print("ready")
        time.sleep(600)
    """
    job = client.submit(rw.JobSpec(python(stubborn)))
    wait_for_output(job, "ready\n")
    assert job.stop().phase is rw.Phase.STOPPING
    assert job.wait().phase is rw.Phase.STOPPED


def test_a_stop_that_ray_ignores_is_reported(client, monkeypatch):
    monkeypatch.setattr(backend, "STOP_TIMEOUT_SECONDS", 0.5)
    job = client.submit(rw.JobSpec("true", num_cpus=100))
    assert job.status().phase is rw.Phase.STARTING
    job.stop()
    wait_until(lambda: "has not acted" in job.status().reason)
    assert (job.status().phase, job.logs()) == (rw.Phase.STOPPING, "")


def test_files_are_uploaded_once_per_content(proxy, tmp_path):
    client = rw.RayJobClient(proxy.address)
    write_files(tmp_path, {"show.py": f"print('one') # {tmp_path}"})
    first = client.submit(rw.JobSpec("python show.py", working_dir=tmp_path, num_cpus="500m"))
    second = first.resubmit()
    assert len(proxy.requests(method="PUT")) == 1
    write_files(tmp_path, {"show.py": f"print('two') # {tmp_path}"})
    edited, reattached = first.resubmit(), client.job(first.id).resubmit()
    assert len(proxy.requests(method="PUT")) == 2

    jobs = [first, second, edited, reattached]
    assert [own_output(collect(job.tail())) for job in jobs] == ["one\n", "one\n", "two\n", "one\n"]
    assert "0.5" in str(client.get_job_info(reattached.id).metadata)


@pytest.mark.extended
def test_a_wheel_a_zip_and_a_single_module_are_uploaded(client, tmp_path):
    name, content = wheel("only_here", "from a wheel")
    (tmp_path / name).write_bytes(content)
    (tmp_path / "code.zip").write_bytes(wheel("zipped", "from a zip")[1])
    spec = rw.JobSpec(
        python("import only_here, zipped, one; print(only_here.BUILD, zipped.BUILD, one.BUILD)"),
        working_dir=tmp_path / "code.zip",
        py_modules=[tmp_path / name, write_files(tmp_path, {"one.py": "BUILD = 1"}) / "one.py"],
    )
    assert own_output(collect(client.submit(spec).tail())) == "from a wheel from a zip 1\n"


def test_an_id_with_spaces_and_unicode_works_and_cannot_be_taken_twice(client):
    job_id = client.submit_job(entrypoint="echo hi", submission_id="my job + é&1")
    with pytest.raises(rw.DuplicateJobError, match="already has a job"):
        client.submit_job(entrypoint="echo hi", submission_id=job_id)
    assert own_output(collect(client.tail_job_logs(job_id))) == "hi\n"
    assert client.delete_job(job_id)[0]


@pytest.mark.extended
@pytest.mark.parametrize("options", [{}, {"restarts": 1}])
def test_a_command_of_several_lines_is_not_taken_for_its_output(client, options):
    command = "true \\\n  lr=0.01 \\\n  'bash: line 1: train: command not found'\nexit 127"
    job = client.submit(rw.JobSpec(command, **options))
    assert job.wait(60).reason == "Exited with code 127."
    assert job.metrics() == []
    assert job.logs().count("lr=0.01") == 1
