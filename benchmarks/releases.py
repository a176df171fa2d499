"""Runs one measurement with this checkout's package, or with that of an earlier commit."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@contextmanager
def package_of(commit):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "rayjob_widgets"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield folder


def measure(package, module, *arguments):
    """What the module prints as JSON, in a new process with no saved logs."""
    with tempfile.TemporaryDirectory() as folder:
        private = {f"RAYJOB_WIDGETS_{kind}_DIR": f"{folder}/{kind}" for kind in ("CACHE", "DATA")}
        output = subprocess.check_output(
            [sys.executable, "-P", "-m", f"benchmarks.{module}", *arguments],
            cwd=folder,
            env={**os.environ, **private, "PYTHONPATH": f"{package}{os.pathsep}{ROOT}"},
        )
    return json.loads(output)
