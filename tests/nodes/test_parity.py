"""Ordinary projects end under our client as they do under Ray's own."""

import json
import re
import secrets
import shlex
import shutil
import site
import subprocess
import zipfile

import pytest

import rayjob_widgets as rw
from tests.support.jobs import SCRIPTS, own_output
from tests.support.pip_index import wheel
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

CONFIG = '{"rate": 0.1}'
UV_PROJECT = """
[project]
name = "example"
version = "1"
dependencies = ["rjwextra"]
"""


def outcome_in(log):
    return re.findall(r"^outcome: (.*)", own_output(log), re.MULTILINE)


@pytest.fixture
def run_both(hosts, client, tmp_path):
    """Gives the lines of the outcome, once it has seen that they are the same."""

    def run(project, command, **runtime_env):
        folder = shutil.copytree(
            SCRIPTS / "projects" / project,
            tmp_path / "project",
            ignore=shutil.ignore_patterns("__pycache__"),
            dirs_exist_ok=True,
        )
        runtime_env["working_dir"], job_id = str(folder), secrets.token_hex(4)
        options = ["--no-wait", "--address", hosts.address, "--submission-id", job_id]
        options += ["--runtime-env-json", json.dumps(runtime_env)]
        submit = [*hosts.ray, "job", "submit", *options, "--", *shlex.split(command)]
        subprocess.run(submit, env=hosts.env, check=True, capture_output=True)
        wait_until(lambda: hosts.get(f"/api/jobs/{job_id}")["end_time"], timeout=200)
        rays_log = hosts.get(f"/api/jobs/{job_id}/logs")["logs"]
        assert hosts.get(f"/api/jobs/{job_id}")["status"] == "SUCCEEDED", rays_log

        job = client.submit(rw.JobSpec(command, runtime_env=runtime_env))
        assert job.wait().phase is rw.Phase.SUCCEEDED, job.logs()
        assert outcome_in(job.logs()) == outcome_in(rays_log)
        assert "rayjob_widgets:" not in job.logs()
        return outcome_in(rays_log)

    return run


@pytest.fixture
def wheels(tmp_path):
    """A folder with the package rjwextra, which also lends an empty environment Ray."""
    name, content = wheel("rjwextra", "extra")
    (folder := tmp_path / "wheels").mkdir()
    (folder / name).write_bytes(content)
    with zipfile.ZipFile(folder / name, "a") as archive:
        archive.writestr("lent.pth", "\n".join(site.getsitepackages()))
    return str(folder)


@pytest.mark.exhaustive
def test_tasks_and_actors(run_both):
    assert run_both("tasks", "python main.py") == [*["{'rate': 0.1}"] * 3, "8", "kept True"]


def test_a_script_in_a_folder_with_a_sibling_module(run_both):
    config, sibling = run_both("layout", "python src/train.py")
    assert config == CONFIG
    assert sibling in {"sibling", "No module named 'sibling'"}


@pytest.mark.parametrize(
    ("command", "variables"),
    [
        ("PYTHONPATH=src python src/train.py", {}),
        ("python src/train.py --send", {"PYTHONPATH": "src"}),
    ],
)
@pytest.mark.exhaustive
def test_a_pythonpath_and_modules_of_the_users_own(run_both, command, variables):
    assert run_both("layout", command, env_vars=variables)[0] == CONFIG


@pytest.mark.exhaustive
def test_ray_train(run_both, tmp_path):
    assert run_both("frameworks", f"python train.py {tmp_path}") == ["0.2 ['shard0', 'shard1']"]


@pytest.mark.exhaustive
def test_ray_tune(run_both, tmp_path):
    assert run_both("frameworks", f"python search.py {tmp_path}") == ["0 {'rate': 0.1}"]


@pytest.mark.exhaustive
def test_ray_data(run_both):
    assert run_both("frameworks", "python pipeline.py") == ["[0.3]"]


@pytest.mark.exhaustive
def test_pip_packages(run_both, wheels):
    variables = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels}
    outcome = run_both("packages", "python main.py", pip=["rjwextra"], env_vars=variables)
    assert outcome == [f"extra {CONFIG}"]


def test_uv_run(hosts, run_both, wheels, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/pyproject.toml").write_text(UV_PROJECT)
    variables = {"UV_OFFLINE": "1", "UV_FIND_LINKS": wheels, "UV_PYTHON": str(hosts.ray[0])}
    assert run_both("packages", "uv run main.py", env_vars=variables) == [f"extra {CONFIG}"]
