"""A notebook as a job."""

import io
import json
import re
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
from tests.support.waiting import wait_until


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


DISPLAYS = """
from IPython.display import HTML, display
from tqdm.notebook import tqdm
for n in (bar := tqdm(range(1, 4), mininterval=0, miniters=1)):
    bar.set_postfix(kl=1 / n)
html = "<div><progress></progress>[{0}/3]</div><table><tr><th>Step</th><th>Training Loss</th></tr>"
handle = display(HTML(html.format(0)), display_id=True)
for n in range(1, 4):
    html += f"<tr><td>{n}</td><td>0.{n}</td></tr>"
    handle.update(HTML(html.format(n)))
"""


def test_what_cells_display_reaches_the_log_and_an_exit_with_0_is_a_success(node, tmp_path):
    cells = ["a = 1", "", DISPLAYS, "def f(word):\n    !sh -c 'echo {word}; exit 3'\nf('own')"]
    write_notebook(tmp_path / "a.ipynb", *cells, "import sys; sys.exit(0)", "print('never')")
    job = node.client.submit(rw.JobSpec("a.ipynb", params={"a": 2}))
    assert job.wait(60).phase is rw.Phase.SUCCEEDED
    reason = "Succeeded; the command `sh -c` exited with code 3 in cell 3 of 5."
    wait_until(lambda: job.status().reason == reason)
    log, rows = job.logs(), job.metrics()
    assert [text in log for text in (" 3/3 [", "[3/3]", "own", "object>", "never")] == [
        *[True] * 3,
        *[False] * 2,
    ]
    assert [row["kl"] for row in rows if "kl" in row] == [1, 0.5, 0.333]
    assert [row for row in rows if "kl" not in row] == [
        {"step": n, "Training Loss": n / 10} for n in (1, 2, 3)
    ]
    executed = nbformat.read(job.download("out") / "a.ipynb", 4)
    assert [cell.execution_count for cell in executed.cells[1:]] == [1, None, None, 2, 3, 4, None]


@pytest.mark.parametrize(
    ("code", "cause"), [("assert 0", "AssertionError"), ("raise SystemExit(2)", "SystemExit: 2")]
)
def test_a_failure_is_labelled_as_its_cell_is(node, tmp_path, code, cause):
    write_notebook(tmp_path / "a.ipynb", "a = 1", code)
    job = node.client.submit(rw.JobSpec("a.ipynb", params={"a": 2}))
    assert job.wait(60).reason == f"The notebook failed in cell 2 of 2: {cause}."
    assert "In[3]" not in job.logs()


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("a = 1\nimport yaml, os\n%time 1", "The notebook needs packages.*PyYAML=="),
        ("a = 1\n!pip install -q pyyaml\nimport yaml", None),
        ("a = 1\n%pip install 'ray[data]==2.0.0' six", "A cell installs ray==2.0.0"),
        ("a = 1\n!pip install -U ray", "A cell upgrades Ray"),
        ("a = 1\n!pip install -U xarray  # not ray", None),
        ("a = (1", "The parameters cell has a syntax error at line 1"),
        ("a = 1\ndef work(rank): pass\nmp.spawn(work, nprocs=2)", "work is handed to spawn"),
        ("a = 1\ndef work(rank): pass\nmp.start_processes(work, start_method='fork')", None),
    ],
)
def test_its_code_is_checked(node, tmp_path, cell, words):
    write_notebook(tmp_path / "a.ipynb", cell)
    spec = rw.JobSpec("a.ipynb", params={"a": 2}, pip=["nbclient", "ipykernel"])
    found = [problem.message for problem in spec.check(node.client)]
    assert [bool(re.match(words, text)) for text in found] == ([True] if words else [])


def test_a_function_that_spawns_one_of_its_own_is_warned_of():
    def train():
        def work():
            pass

        __import__("multiprocessing").get_context("spawn").Process(target=work).start()

    [problem] = rw.JobSpec(train).check()
    assert problem.message.startswith("work is handed to spawn")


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
