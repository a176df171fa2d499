"""A function or a cell as a job."""

import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import rayjob_widgets as rw
from tests.support.files import write_files
from tests.support.jobs import wait_for_output
from tests.support.kernels import new_kernel
from tests.support.waiting import wait_until


@pytest.fixture
def cell(node, tmp_path, monkeypatch):
    """Runs code as a notebook does, and returns the value of its last line."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.syspath_prepend(tmp_path)
    shell = InteractiveShell(user_ns={"client": node.client, "rw": rw})
    shell.extension_manager.load_extension("rayjob_widgets")

    def run(code):
        (ran := shell.run_cell(code, store_history=True)).raise_error()
        return ran.result

    yield run
    shell.restore_sys_module_state()


def test_a_function_takes_along_its_helpers_globals_and_local_modules(cell, node, tmp_path):
    modules = {"tools/__init__.py": "from scale_by import FACTOR", "scale_by.py": "FACTOR = 10"}
    write_files(tmp_path, modules)
    cell("import dataclasses\nOFFSET = 1\n@dataclasses.dataclass\nclass Score:\n    value: int")
    cell("def helper(x):\n    import tools\n    return x * tools.FACTOR + OFFSET")
    cell("def score(values, k=1):\n    return Score(helper(sum(values)) * k)")
    job = cell("job = client.run(score, range(3), k=2)\njob")
    assert cell("job.result(60) == Score(62)")
    assert job.status().entrypoint == "score(values=<range>, k=2)"
    assert job.id.startswith("score-")
    assert job.resubmit(params={"k": 3}).result(60).value == 93

    node.server.stop()
    new_kernel()
    again = rw.history()[1]
    assert (again.result().value, again.params) == (62, {"values": "<range>", "k": 2})
    with pytest.raises(rw.InvalidInputError, match="Change them in its cell"):
        again.resubmit(params={"k": 4}, files="current")


def test_an_exception_keeps_its_type_and_shows_the_remote_lines(cell):
    cell("class Bad(ValueError):\n    def __init__(self, a, b): super().__init__(f'{a}/{b}')")
    cell("password = 'hunter2'\ndef train():\n    raise Bad(1, 2)  # Here.")
    job = cell("client.run(train)")
    with pytest.raises(cell("Bad"), match="1/2") as raised:
        job.result(60)
    assert "raise Bad(1, 2)  # Here." in "".join(traceback.format_exception(raised.value.__cause__))
    assert (job.status().phase, job.status().reason[:8]) == (rw.Phase.FAILED, "Bad: 1/2")
    assert (
        "hunter2"
        not in Path(
            cell("rw.spec.lowering.as_command(rw.JobSpec(train), None)").py_modules[0], "call.json"
        ).read_text()
    )


@pytest.mark.parametrize(
    ("function", "arguments", "value"),
    [("pow", "2, 10", 1024), ("lambda *a: a", "1, 2", (1, 2)), ("asyncio.sleep", "0, 'up'", "up")],
)
def test_any_callable_will_do(cell, function, arguments, value):
    assert cell(f"import asyncio\nclient.run({function}, {arguments}).result(60)") == value


def test_a_cells_classes_and_cached_functions_work_as_in_the_kernel(cell):
    cell("import functools, multiprocessing, pickle\nclass Net: pass")
    cell("@functools.cache\ndef fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)")
    cell("def work():\n    return pickle.dumps(Net()), multiprocessing.Pool(1).map(fib, [80])")
    saved, numbers = cell("client.run(work).result(60)")
    assert (type(pickle.loads(saved)), numbers) == (cell("Net"), [23416728348467685])


def test_a_stop_runs_finally_and_outputs_may_name_a_parameter(cell):
    cell(
        "import time\ndef work(lr):\n try: print('up'); time.sleep(600)\n finally: open('m1', 'w')"
    )
    job = cell("client.submit(rw.JobSpec(work, params={'lr': 1}, outputs=['m{lr}']))")
    wait_for_output(job, "up")
    job.stop()
    assert (job.wait(60).phase, job.files()) == (rw.Phase.STOPPED, {"m1": 0})


def test_a_value_that_cannot_come_back_still_shows(cell, node, tmp_path):
    node.env["PYTHONPATH"] = str(
        write_files(node.folder / "site", {"remote_only.py": "class A: pass"})
    )
    with pytest.raises(
        rw.RayJobError, match=r"type A, which does not load(?s:.*)<remote_only.A"
    ) as error:
        cell("client.run(lambda: __import__('remote_only').A())").result(60)
    assert (
        b"remote_only"
        in Path(str(error.value).split("pickle is ")[1].split(". It")[0]).read_bytes()
    )
    with pytest.raises(rw.RayJobError, match="type generator, which could not be pickled"):
        cell("client.run(lambda: (n for n in 'ab'))").result(60)
    with pytest.raises(rw.RayJobError, match="no result, since it is FAILED"):
        cell("import os\nclient.run(os._exit, 9)").result(60)
    with pytest.raises(rw.RayJobError, match="Only a function"):
        node.client.submit(rw.JobSpec("true")).result(60)


def test_nothing_is_unpickled_and_no_secret_kept_before_result(cell, home, monkeypatch):
    monkeypatch.delattr(pickle, "load")
    cell("import os\ndef leak():\n    return os.environ['HF_TOKEN']")
    job = cell("client.submit(rw.JobSpec(leak, env={'HF_TOKEN': 'hf_abcdefgh'}))")
    view = rw.widgets.view.job_view.JobView(job)
    wait_until(lambda: "••••••" in view.files._value.value)
    view.close()
    assert not [p for p in home.rglob("*.json") if "hf_abcdefgh" in p.read_text()]


def test_what_cannot_or_should_not_travel_is_named(cell):
    cell("import threading, numpy as np\nlock = threading.Lock()\nframe = np.zeros(2_000_000)")
    cell("config = {'db': {'password': 'hunter2!'}}\ndef helper():\n    return lock")
    cell("def locked():\n    return helper()\ndef train(lr):\n    return frame, config")
    with pytest.raises(rw.InvalidInputError, match=r"^lock cannot be pickled"):
        cell("client.run(locked)")
    with pytest.raises(rw.InvalidInputError, match="missing a required argument: 'lr'"):
        cell("client.run(train)")
    found = " ".join(map(str, cell("rw.JobSpec(train, params={'lr': 1}).check(client)")))
    for words in ("frame takes 16 MB", "config seems to hold a secret", f"numpy=={np.__version__}"):
        assert words in found
    assert "hunter2" not in found
    assert "numpy" not in str(
        cell("rw.JobSpec(train, params={'lr': 1}, pip=['NumPy']).check(client)")
    )


def test_another_python_is_refused_before_submit(cell, node):
    node.python = "3.9.18"
    with pytest.raises(rw.InvalidInputError, match=r"the cluster has 3\.9\.18"):
        cell("client.run(lambda: 1)")
    assert not node.jobs
    assert cell("client.run(abs, -1)").result(60) == 1  # It holds no bytecode.


def test_a_form_holds_a_function_and_its_arrays(node):
    spec = rw.JobSpec(np.sum, params={"a": np.arange(4), "token": "abcdefgh"}, outputs=["x"])
    form = rw.SubmitForm(node.client, spec)
    assert form.spec == spec != rw.JobSpec(np.sum, params={"a": np.arange(4)})
    assert form._fields.by_name["params"].input.value.startswith("a=<ndarray>\ntoken=•")
    assert "abcdefgh" not in repr(spec) + spec.to_python()
    form.close()


def test_a_cell_takes_variables_and_returns_its_last_line(cell):
    cell("rate, unused = 3, __import__('threading').Lock()")
    job = cell(
        "%%rayjob --client client --use rate --outputs a\n"
        "open('a', 'w').close()\n[rate * n for n in (1, 2)]"
    )
    assert (job.result(60), job.files(), job.status().entrypoint) == ([3, 6], {"a": 0}, "cell")


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ("", "def f():\n    return rate", "Add --use rate"),
        ("", "x = 1\nprint(x, rtae)", "uses rtae without setting it"),
        ("", "rate = rate * 2", "Add --use rate"),
        ("--use rate,nope", "1", "no variable nope"),
    ],
)
def test_a_name_that_a_cell_lacks_is_caught(cell, node, options, code, words):
    cell("rate = 3")
    with pytest.raises(UsageError, match=words):
        cell(f"%%rayjob --client client {options}\n{code}")
    assert not node.jobs
