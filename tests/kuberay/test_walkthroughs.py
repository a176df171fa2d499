"""Every walkthrough, as installed from a git URL."""

import json
import os
import subprocess

import nbformat
import pytest

from tests.support.environments import ROOT, copy_source, install
from tests.support.programs import require

pytestmark = pytest.mark.extended

EXPECTED = {
    "01-first-job": ["SUCCEEDED  short-", "Epoch  4/4"],
    "02-existing-cluster": ["Did you mean train.py?", "Needs 1000 CPU", "SUCCEEDED  hello-"],
    "03-private-index": ["Hello from the private index.", "${env:INDEX_PASSWORD}"],
    "04-openshift-ai": ["SUCCEEDED  train-", "Epoch  3/3", "Epoch  2/2"],
    "05-compare-and-debug": ["0.02 SUCCEEDED 0.", "Error: math", "I am 1 of 2"],
    "06-results": ["'weights.json': ", "The loaded model gets 39", "<polyline"],
    "07-long-training": ["The mean error is 0.0", "The resumed job ran 20 more epochs."],
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    source = copy_source(tmp_path_factory.mktemp("source"))
    git = [require("git", "Install it with your package manager."), "-C", source]
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
        subprocess.run([*git, *command], check=True)
    return install(f"git+{source.as_uri()}", tmp_path_factory.mktemp("environment"))


def test_the_scripts_and_styles_are_installed(programs):
    def assets(folder):
        return {path.name for path in folder.rglob("widgets/*/static/*")}

    assert assets(programs.parent) == assets(ROOT / "rayjob_widgets") != set()


@pytest.mark.timeout(600)
@pytest.mark.exhaustive
def test_the_walkthroughs_run(programs, tmp_path, objects, kubeconfig, operator):
    """They share a kernel, and so one start of Ray, but no variables."""
    demo = tmp_path / "demo"
    subprocess.run([programs / "rayjob-widgets", "demo", demo, "--copy-only"], check=True)
    paths = sorted(demo.glob("*.ipynb"))
    assert [path.stem for path in paths] == list(EXPECTED)
    joined = nbformat.read(paths[0], 4)
    joined.cells = []
    for path in paths:
        for cell in [nbformat.v4.new_code_cell("%reset -f"), *nbformat.read(path, 4).cells]:
            cell.id = f"{path.stem}-{len(joined.cells)}"
            joined.cells.append(cell)
    nbformat.write(joined, demo / "all.ipynb")

    env = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    env |= {"IPYTHONDIR": str(tmp_path), "JUPYTER_DATA_DIR": str(tmp_path)}
    execute = ["-m", "nbconvert", "--execute", "--inplace", "all.ipynb"]
    subprocess.run([programs / "python", *execute], cwd=demo, env=env, check=True)
    cells = nbformat.read(demo / "all.ipynb", 4).cells
    for name, texts in EXPECTED.items():
        shown = json.dumps([cell.get("outputs") for cell in cells if cell.id.startswith(name)])
        assert [text for text in texts if text not in shown] == [], name
