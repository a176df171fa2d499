"""What this checkout and an earlier commit ask of a cluster: python -m benchmarks.traffic [NAME...]

Each figure comes from a new process, which runs a scenario of benchmarks/scenarios.py.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NAMES = ("ends", "panels", "bar", "quiet", "growing", "submit", "metrics")


def measure(package, name):
    with tempfile.TemporaryDirectory() as folder:
        private = {f"RAYJOB_WIDGETS_{kind}_DIR": f"{folder}/{kind}" for kind in ("CACHE", "DATA")}
        output = subprocess.check_output(
            [sys.executable, "-P", "-m", "benchmarks.scenarios", name],
            cwd=folder,
            env={**os.environ, **private, "PYTHONPATH": f"{package}{os.pathsep}{ROOT}"},
        )
    return json.loads(output)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--against", default="191bc16", help="the commit to compare with")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as earlier:
        export = ["git", "archive", options.against, "rayjob_widgets"]
        archive = subprocess.check_output(export, cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        for name in options.names:
            # These take real time, and must not share the machine.
            with ThreadPoolExecutor(1 if name in {"submit", "metrics"} else 2) as pool:
                before, now = pool.map(measure, (earlier, ROOT), (name, name))
            for key, value in now.items():
                ratio = f"{value / before[key]:.3g}x" if before[key] else "-"
                print(
                    f"{name}, {key}: {before[key]:.4g} then, {value:.4g} now, {ratio}", flush=True
                )


if __name__ == "__main__":
    main()
