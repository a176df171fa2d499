"""Values between the numpy and pandas of OpenShift AI's workbench, and those of its Ray image."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import missing

STACKS = Path(__file__).parents[3] / ".venv-tests/stacks"
CODE = """
import pickle, sys
import numpy as np, pandas as pd
sys.path.append(sys.argv[3])
from rayjob_call.pickling import PortablePickler

def frame():
    return pd.DataFrame(
        {
            "count": [1, 2], "loss": [0.5, np.nan], "name": ["é", None], "flag": [True, False],
            "kind": pd.Categorical(["a", "b"]), "maybe": pd.array([1, None], "Int64"),
            "when": pd.to_datetime(["2026-01-01", "2026-01-02"], utc=True),
            "took": pd.to_timedelta([1, 2], "s"), "text": pd.array(["a", None], "string"),
            "bare": pd.array(["a", None], "string[python]"),
            "local": pd.to_datetime([0, 10**18], utc=True).tz_convert("Europe/Paris"),
        },
        index=pd.Index(["x", "y"], name="row"),
    )

def values():
    return [
        np.arange(6.0).reshape(2, 3).T, np.float32(1.5), np.array(["a", "bc"]),
        np.ma.array([1, 2], mask=[0, 1]), np.zeros(1, [("a", "i4")]), np.datetime64("2026-01-01"),
        np.random.default_rng(1), np.random.RandomState(1), frame(), frame()["name"],
        frame().groupby(["flag", "count"])["loss"].sum(), pd.Timestamp("2026-01-01"),
        pd.Series([1, 2], pd.date_range("2026-01-01", periods=2)),
    ]

def seen(value):
    if hasattr(value, "random"):
        return value.random()
    if hasattr(value, "to_csv"):
        return value.to_csv()
    return (value.dtype, value.tolist()) if hasattr(value, "dtype") else value

if sys.argv[1] == "write":
    with open(sys.argv[2], "wb") as file:
        PortablePickler(file).dump(values())
else:
    with open(sys.argv[2], "rb") as file:
        for theirs, ours in zip(pickle.load(file), values(), strict=True):
            assert seen(theirs) == seen(ours), (theirs, ours)
print(np.__version__[0], pd.__version__[0])
"""


def run_on(stack, step, path):
    if not (STACKS / stack).is_dir():
        missing(f"The {stack}'s numpy and pandas", "tests/run installs them.")
    remote = STACKS.parents[1] / "rayjob_widgets/remote"
    env = {**os.environ, "PYTHONPATH": str(STACKS / stack)}
    command = [sys.executable, "-c", CODE, step, path, remote]
    return subprocess.check_output(command, env=env, text=True).split()


@pytest.mark.parametrize(("writer", "reader"), [("workbench", "image"), ("image", "workbench")])
def test_arrays_and_frames_load_on_the_other_stack(tmp_path, writer, reader):
    majors = {writer: run_on(writer, "write", tmp_path / "values")}
    majors[reader] = run_on(reader, "read", tmp_path / "values")
    assert majors == {"workbench": ["2", "2"], "image": ["1", "3"]}
