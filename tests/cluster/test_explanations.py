"""Each reason, on a wait or a failure that real Ray produced."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import rayjob_widgets as rw
from rayjob_widgets.logs.analysis import diagnosis
from rayjob_widgets.spec.calls import capture
from rayjob_widgets.spec.lowering import as_command
from tests.support.files import write_files
from tests.support.jobs import python
from tests.support.pip_index import pip_index, server_tls
from tests.support.waiting import wait_until

SCRIPTS = {
    "driver.py": """\
def load():
    try:
        return {}["batch_size"]
    except KeyError as error:
        raise ValueError("config has no batch_size") from error
load()""",
    "task.py": "import ray\n@ray.remote\ndef score(n): return 1 / n\nray.get(score.remote(0))",
    "data.py": """\
import ray
def parse(row): raise ValueError("bad row")
ray.data.range(1).map(parse).materialize()""",
    "module.py": "import sklearn",
    "caught.py": """\
import traceback
try: 1 / 0
except Exception: traceback.print_exc()
raise SystemExit(3)""",
    "clash.py": "import ray\nray.init(runtime_env={'env_vars': {'A': '2'}})",
}
EXPECTED = {
    "driver": r"KeyError: 'batch_size' \(driver.py:3\), which led to ValueError: config has no",
    "task": r"ZeroDivisionError: division by zero \(task.py:3, in the task score\)\. See",
    "data": r"ValueError: bad row \(data.py:2, in the task .*parse.*\)\. See",
    "module": r"The module sklearn is missing. Add its package \(probably scikit-learn\)",
    "caught": "Exited with code 3, perhaps because of ZeroDivisionError",
    "clash": r"The job and ray.init\(\) set the same .* RAY_OVERRIDE_JOB_RUNTIME_ENV",
    "script": "The script nope.py was not found",
    "python": "The code is from Python 3.9, and the job has Python 3.1",
    "command": "The command pyhton was not found",
    "killed": r"Killed \(exit code (137|-9)\), probably for lack of memory",
    "unknown": "The package index has no rjwnope for",
    "unknown to uv": "The package index has no rjwnope for",
    "conflict": "The packages ask for versions that conflict",
    "unreachable": "The cluster cannot reach the package index",
    "untrusted": "The package index is not trusted",
    "password": "The package index wants a password",
    "silent": "Setting up took over 1 s, probably",
}


@pytest.fixture(scope="module")
def failures(cluster, tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("failures"), SCRIPTS)
    with ExitStack() as stack:

        def index(**options):
            return stack.enter_context(pip_index("rjwthere", "", **options)).address

        def installing(url, *packages, installer="pip", **runtime_env):
            runtime_env[installer] = list(packages)
            env = {"PIP_INDEX_URL": url, "PIP_RETRIES": 1}
            return rw.JobSpec("true", env=env, runtime_env=runtime_env)

        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        specs = {
            name.removesuffix(".py"): rw.JobSpec(f"python {name}", working_dir=folder, env={"A": 1})
            for name in SCRIPTS
        }
        specs |= {
            "script": rw.JobSpec("true && python nope.py", working_dir=folder),
            "command": rw.JobSpec("pyhton train.py"),
            "killed": rw.JobSpec(python("import os; os.kill(os.getpid(), 9)")),
            "unknown": installing(index(), "rjwnope"),
            "unknown to uv": installing(index(), "rjwnope", installer="uv"),
            "conflict": installing(index(), "rjwthere==1.0", "rjwthere>=2"),
            "unreachable": installing("http://127.0.0.1:1/simple", "rjwthere"),
            "untrusted": installing(index(tls=server_tls()), "rjwthere"),
            "password": installing(index(login="me:secret"), "rjwthere"),
            "silent": installing(
                f"http://127.0.0.1:{silent.getsockname()[1]}",
                "rjwthere",
                config={"setup_timeout_seconds": 1},
            ),
        }
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(capture, "PYTHON", "3.9")
            specs["python"] = as_command(rw.JobSpec(lambda: 1), folder)
        client = cluster.client()

        def run(spec):
            job = client.submit(spec)
            job.wait(200)
            return job

        with ThreadPoolExecutor(2) as pool:  # More at once would need more of Ray's workers.
            return dict(zip(specs, pool.map(run, specs.values()), strict=True))


@pytest.mark.extended
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", EXPECTED)
def test_a_failure_leads_with_its_cause(failures, name):
    status = failures[name].status()
    assert re.match(EXPECTED[name], status.reason), status.message


@pytest.mark.extended
def test_every_rule_has_its_failure(failures):
    reasons = [job.status().reason for job in failures.values()]
    for rule in diagnosis._RULES:
        assert any(reason.startswith(rule.reason.partition("{")[0]) for reason in reasons), rule


@pytest.mark.extended
def test_a_failure_that_is_found_in_a_list_is_explained_too(failures, proxy):
    jobs = {job.id: job for job in rw.RayJobClient(proxy.address).jobs()}
    assert jobs[failures["driver"].id].status().reason == failures["driver"].status().reason


@pytest.mark.oldest
def test_more_resources_than_the_cluster_has(client, caplog):
    spec = rw.JobSpec("true", num_cpus=100)
    [problem] = spec.check(client)
    assert (problem.field, problem.is_error) == ("num_cpus", False)
    job = client.submit(spec)
    assert problem.message in caplog.text
    assert job.status().reason.startswith("Needs 100 CPU where the cluster has 2.")


def test_tasks_that_need_a_gpu(client):
    job = client.submit(
        rw.JobSpec(python("import ray; ray.get(ray.remote(num_gpus=1)(lambda: 1).remote())"))
    )
    wait_until(
        lambda: job.status().reason == "Running, but its tasks need 1 GPU, which no node has."
    )
    job.stop()


@pytest.mark.extended
def test_installing_names_packages_and_index_and_uv_uses_the_index(client):
    with pip_index("rjwuv", "through uv", login="me:planted") as index:
        url = index.address.replace("//", "//me:planted@")
        code = python("import rjwuv; print(rjwuv.BUILD)")
        job = client.submit(rw.JobSpec(code, pip_index_url=url, runtime_env={"uv": ["rjwuv>=1"]}))
        pattern = rf"Installing rjwuv from http://me:•+@127.0.0.1:{index.port}/simple, for \d+s\."
        assert re.fullmatch(pattern, job._async.status.reason)
        job.wait(200)
    assert "through uv" in job.logs()
