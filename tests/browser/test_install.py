"""The package as users get it, outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.test_console import CONSOLE, submit
from tests.support.environments import copy_source, install
from tests.support.lab import Lab, Notebook

pytestmark = pytest.mark.extended


def test_the_demo_from_a_wheel_runs_the_main_job(tmp_path, page):
    source = copy_source(tmp_path / "source")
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
        submit(console, "python train.py --epochs 1")
        expect(console.get_by_role("status")).to_have_text("Succeeded")
        expect(console.get_by_role("log")).to_contain_text("Training finished.")
        expect(console.get_by_label("Search the log")).to_be_visible()


def test_notebook_7_under_a_base_url(tmp_path, page, cluster):
    cell = f"import rayjob_widgets as rw; client = rw.RayJobClient({cluster.address!r})\n{CONSOLE}"
    options = {"env": {"RAY_AUTH_TOKEN": cluster.token}, "base_url": "/notebook/team/name/"}
    with (
        Lab(tmp_path, command=[sys.executable, "-m", "notebook"], **options) as lab,
        lab.notebook(page, cell, view="notebooks") as book,
    ):
        console = book.run(0)
        submit(console, "echo loss=2; echo loss=1")
        expect(console.get_by_role("status")).to_have_text("Succeeded")
        expect(console.get_by_role("img", name="Chart of loss")).to_be_visible()
        expect(console.get_by_label("Search the log")).to_be_visible()
        expect(console.get_by_role("table", name="Jobs")).to_be_visible()
