import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from tests.support.files import write_files


@pytest.fixture
def shell(client, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell(user_ns={"mine": client})
    shell.extension_manager.load_extension("rayjob_widgets")
    return shell


def test_a_cell_runs_as_a_job(shell, tmp_path):
    folder = write_files(tmp_path / "my code", {"helper.py": "WORD = 'é'"})
    options = (
        f"--client mine --name Try --folder '{folder}' --env A='b c'#d --cpus 500m --var job # why"
    )
    cell = "import os, helper\nraise ValueError(helper.WORD + os.environ['A'])\n"
    job = shell.run_cell_magic("rayjob", options, cell)
    assert shell.user_ns["job"] is job
    status = job.wait(60)
    assert (status.name, job.spec.num_cpus) == ("Try", 0.5)
    assert status.reason.startswith("ValueError: éb c#d (notebook_cell.py:3)")


@pytest.mark.parametrize(
    ("options", "cell", "words"),
    [
        ("--client nope", "1", "variable that holds a client"),
        ("--gpu 1", "1", "unrecognized arguments"),
        ("--client mine --memory 4", "1", "Add a unit"),
        ("--client mine --pip numpy=1", "1", "Write numpy==1"),
        ("--client mine --cluster main", "1", "KubeRayClient"),
        ("--client mine", "a = 1\n!ls", "Line 3 is not plain Python"),
    ],
)
def test_a_mistake_is_one_line(shell, options, cell, words):
    with pytest.raises(UsageError, match=words):
        shell.run_cell_magic("rayjob", options, cell)
