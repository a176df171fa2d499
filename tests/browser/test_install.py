"""The package as users get it, outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.environments import borrowing_environment
from tests.support.lab import Lab, Notebook
from tests.support.programs import require

ROOT = Path(__file__).parents[2]


@pytest.fixture
def source(tmp_path):
    for folder in ("rayjob_widgets", "notebooks"):
        shutil.copytree(ROOT / folder, tmp_path / "source" / folder)
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, tmp_path / "source")
    return tmp_path / "source"


def install(requirement, environment):
    """Tests run offline, so the new environment borrows the dependencies from ours."""
    python = borrowing_environment(environment)
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([python, "-m", "pip", "install", *options, requirement], check=True)
    where = "import rayjob_widgets; print(rayjob_widgets.__file__)"
    assert subprocess.check_output([python, "-P", "-c", where], text=True).startswith(
        str(environment)
    )
    return environment / "bin"


def test_the_demo_from_a_wheel_runs_the_main_job(source, tmp_path, page):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True
    )
    programs = install(next(source.glob("dist/*.whl")), tmp_path / "environment")
    shared = Path(sys.prefix) / "share/jupyter"
    env = {"JUPYTER_PATH": str(shared), "JUPYTERLAB_DIR": str(shared / "lab")}
    with Lab(tmp_path, command=[programs / "rayjob-widgets", "demo"], env=env) as lab:
        page.goto(f"{lab.url}?token={lab.token}")
        book = Notebook(page, lab.root / "rayjob-widgets-demo/01-first-job.ipynb")
        console = book.run(1)
        assert book.evaluate("rw.__file__").startswith(str(programs.parent))
        console.get_by_label("Entrypoint").fill("python train.py --epochs 1")
        console.get_by_role("button", name="Submit").click()
        expect(console.get_by_role("status")).to_have_text("Succeeded")
        expect(console.get_by_role("log")).to_contain_text("Training finished.")
        expect(console.get_by_label("Search the log")).to_be_visible()


def test_the_walkthrough_from_a_git_url_runs(source, tmp_path):
    git = [require("git", "Install it with your package manager."), "-C", source]
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
        subprocess.run([*git, *command], check=True)
    programs = install(f"git+{source.as_uri()}", tmp_path / "environment")
    subprocess.run(
        [programs / "rayjob-widgets", "demo", tmp_path / "demo", "--copy-only"], check=True
    )
    assert len(list(programs.parent.rglob("static/*.js"))) == len(list(source.rglob("static/*.js")))

    execute = [
        programs / "python",
        "-m",
        "nbconvert",
        "--execute",
        "--inplace",
        "01-first-job.ipynb",
    ]
    env = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    env |= {"IPYTHONDIR": str(tmp_path), "JUPYTER_DATA_DIR": str(tmp_path)}
    subprocess.run(execute, cwd=tmp_path / "demo", env=env, check=True)
    cells = nbformat.read(tmp_path / "demo/01-first-job.ipynb", 4).cells
    status, last_epoch = [cell.outputs[0] for cell in cells if cell.cell_type == "code"][-2:]
    assert status.data["text/plain"].startswith("SUCCEEDED  short-")
    assert "Epoch  4/4" in last_epoch.text
