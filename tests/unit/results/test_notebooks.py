"""A notebook as a job."""

import io
import json
import zipfile

import nbformat
import pytest
from nbformat import v4

import rayjob_widgets as rw
from rayjob_widgets.client import loop
from rayjob_widgets.client.job import async_job
from rayjob_widgets.spec.calls.own_statements import OwnStatements
from rayjob_widgets.spec.cluster.capacity import WorkDone
from tests.support.jobs import wait_for_output


def write_notebook(path, *sources, encoding="utf-8"):
    cells = [v4.new_markdown_cell("# Title"), *map(v4.new_code_cell, sources)]
    cells[1].metadata.tags = ["parameters"]
    cells[1].outputs = [v4.new_output("stream", text="an old output")]
    path.write_text(nbformat.writes(v4.new_notebook(cells=cells)), encoding)


def test_it_runs_with_its_parameters_and_comes_back_after_a_failure(node, tmp_path, puppet, caplog):
    write_notebook(
        tmp_path / "my [1].ipynb",
        "import os\nimport rayjob_widgets as rw\nday, tags = 1, []",
        "job = rw.RayJobClient().submit(rw.JobSpec('my [1].ipynb'))\nprint(day, tags)\njob",
        f"print('loss=0.5')\nos.system({puppet.entrypoint!r})",
        "raise KeyError(day)",
        "print('never')",
        encoding="utf-8-sig",
    )
    params = {"day": 3, "tags": ["it's", float("inf")]}
    job = node.client.submit(rw.JobSpec("my [1].ipynb", working_dir=".", params=params))
    assert "its packages get nbclient and ipykernel" in caplog.text
    assert "2 statements using rayjob_widgets: job = rw.RayJobClient()" in caplog.text
    archives = [zipfile.ZipFile(io.BytesIO(content)) for content in node.packages.values()]
    assert not [
        n for archive in archives for n in archive.namelist() if b"an old" in archive.read(n)
    ]

    wait_for_output(job, '3 ["it\'s", inf]\nloss=0.5\n')
    assert loop.run(async_job(job).inspection.activity())[0] == WorkDone(3, 5, "cell")
    puppet.end()
    assert job.wait(60).reason == "The notebook failed in cell 4 of 5: KeyError: 3."
    executed = nbformat.read(job.download("out") / "my [1].ipynb", 4)
    nbformat.validate(executed)
    assert executed.cells[2].metadata.tags == ["injected-parameters"]
    assert [cell.outputs[-1].output_type for cell in executed.cells[3:6]] == [
        "stream",
        "execute_result",
        "error",
    ]
    assert len(node.jobs) == 1


def test_a_stopped_notebook_comes_back_as_far_as_it_got(node, tmp_path):
    write_notebook(
        tmp_path / "a.ipynb", "print('first')", "print('second')\n__import__('time').sleep(600)"
    )
    job = node.client.submit(rw.JobSpec("a.ipynb"))
    wait_for_output(job, "second")
    job.stop()
    job.wait(60)
    assert nbformat.read(job.download("out") / "a.ipynb", 4).cells[1].outputs[0].text == "first\n"


@pytest.mark.parametrize(
    ("cells", "kept"),
    [
        (["from rayjob_widgets import JobConsole as C\nx = 1", "C(\n)\nx"], ["x = 1", "x"]),
        (["%load_ext rayjob_widgets\n%time 1", "%%rayjob --var j\n1", "j.wait()"], ["%time 1"]),
        (
            ["import rayjob_widgets as rw\njob = rw.x()\njob = 2\nprint(job)"],
            ["job = 2", "print(job)"],
        ),
        (
            ["import rayjob_widgets as rw\ndef f(rw): return rw\nf(1)"],
            ["def f(rw): return rw", "f(1)"],
        ),
        (
            ["import os, rayjob_widgets as rw; é = 1; rw.x()", "os.x"],
            ["import os; é = 1; pass", "os.x"],
        ),
        (
            [
                "import rayjob_widgets as rw\njobs = []",
                "for n in 1, 2:\n  n\n  if n: jobs.append(rw.x())",
                "jobs[0]\nn",
            ],
            ["jobs = []", "for n in 1, 2:", "  n", "  if n: pass", "n"],
        ),
        (["import rayjob_widgets as rw\nif 1:\n  %time x = rw.x()\nx"], ["if 1:", "  pass"]),
    ],
)
def test_only_what_uses_this_package_is_left_out(cells, kept):
    own = OwnStatements()
    lines = "\n".join(map(own.left_out_of, cells)).split("\n")
    assert [line.split("  #")[0] for line in lines if not line.startswith("#")] == kept


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "Cannot read the notebook"),
        ("print(1)", "not a notebook"),
        (json.dumps({"cells": [], "metadata": {"kernelspec": {"language": "R"}}}), "not in Python"),
        (json.dumps({"cells": [], "metadata": {}}), 'no cell with the tag "parameters"'),
    ],
)
def test_a_mistake_is_named_before_submit(tmp_path, content, words):
    if content:
        (tmp_path / "a.ipynb").write_text(content)
    [problem] = rw.JobSpec("a.ipynb", working_dir=tmp_path, params={"day": 1}).check()
    assert words in problem.message
    assert rw.JobSpec("papermill a.ipynb b.ipynb").check() == []
