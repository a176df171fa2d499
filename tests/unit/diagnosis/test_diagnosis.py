"""Tracebacks that are awkward to read. tests/cluster has the failures of a real Ray."""

import subprocess
import sys

import pytest

from rayjob_widgets.diagnosis.diagnose import Evidence, diagnose


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            "class Held:\n def __del__(self): 1 / 0\nheld = Held()\nraise ValueError('real')",
            "ValueError: real (train.py:4). See",
        ),
        ("raise ImportError('\\nIt needs PyTorch.')", "ImportError: It needs PyTorch (train.py:1)"),
        ("import pandas\npandas.DataFrame({'b': [1]})['a']", "KeyError: 'a' (train.py:2). See"),
        ("try: 1 / 0\nexcept Exception: raise KeyError(1)", "KeyError: 1 (train.py:2). See"),
        ("def broken(:", "SyntaxError: invalid syntax (train.py:1)"),
        (None, "The module rjwnope is missing."),
    ],
)
def test_the_cause_is_found(tmp_path, code, reason):
    (tmp_path / "train.py").write_text(code or "")
    target = [tmp_path / "train.py"] if code else ["-m", "rjwnope.train"]
    run = subprocess.run([sys.executable, *target], capture_output=True, text=True)
    assert diagnose(Evidence.of(run.stderr, run.returncode)).reason.startswith(reason)
