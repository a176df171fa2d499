"""The cause of a failure, where the last traceback says only that a child process died."""

import subprocess
import sys

import pytest

from rayjob_widgets.diagnosis.diagnose import Evidence, diagnose

CHILD = """Traceback (most recent call last):
  File "/env/site-packages/vllm/core.py", line 7, in run
    check()
ValueError: No available memory for the cache blocks."""
RELAY = """Traceback (most recent call last):
  File "/env/site-packages/vllm/executor.py", line 7, in wait
Exception: WorkerProc initialization failed due to an exception in a background process."""
PARENT = """Traceback (most recent call last):
  File "/work/serve.py", line 3, in <module>
RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}"""
WITH_A_CHILD = """
import multiprocessing
def work():
    raise KeyError("label")
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    child.join()
    raise RuntimeError(f"process 0 terminated with exit code {child.exitcode}")
"""


def prefixed(prefix, text):
    return "".join(f"{prefix.format(n)}{line}\n" for n, line in enumerate(text.split("\n"), 10))


def reason_of(log):
    return diagnose(Evidence.of(log, 1)).reason


@pytest.mark.parametrize("parents", ["", "(APIServer pid=1) "])
@pytest.mark.parametrize(
    "prefix",
    [
        "(EngineCore_DP0 pid=12) ERROR 12-25 10:00:{} [core.py:708] ",
        "ERROR 12-25 10:00:{} [core.py:708] ",
        "[worker-1]: ",
    ],
)
def test_the_childs_lines_may_have_any_prefix(prefix, parents):
    log = prefixed(prefix, CHILD) + prefixed("(Relay pid=5) ", RELAY) + prefixed(parents, PARENT)
    assert reason_of(log).startswith(
        "ValueError: No available memory for the cache blocks (serve.py:3), which led to Runtime"
    )


def test_a_real_child(tmp_path):
    (script := tmp_path / "train.py").write_text(WITH_A_CHILD)
    run = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert reason_of(run.stderr).startswith("KeyError: 'label' (train.py:4), which led to")


def test_an_earlier_exception_is_not_blamed_without_cause():
    own = PARENT.rpartition("\n")[0] + "\nKeyError: 1"
    assert reason_of(prefixed("(Worker pid=1) ", CHILD) + own).startswith("KeyError: 1 (")
    assert reason_of(f"{CHILD}\nretrying\n{PARENT}").startswith("RuntimeError: Engine core")


@pytest.mark.parametrize("path", ["/tmp/ipykernel_12/3047872865.py", "<ipython-input-3-ab12>"])
def test_a_function_from_a_cell_is_named(path):
    log = f'Traceback (most recent call last):\n  File "{path}", line 4, in train\nAssertionError'
    assert reason_of(log).startswith("AssertionError (train, at line 4 of its cell). See")
