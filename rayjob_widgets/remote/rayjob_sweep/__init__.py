"""Runs a sweep's trials as jobs of its own cluster, so that it needs no kernel.

A copy of this package travels with each sweep, and its plan lies beside the modules.
docs/internals/formats.md describes the files that it leaves.
"""

from pathlib import Path

from ..rayjob_runner.protocol import GATHERED

FOLDER = Path(__file__).parent
VERSION = 1
PLAN = "plan.json"
# A key of each trial's metadata. It holds the sweep's id on Ray, and its start time.
SWEEP_KEY = "rayjob_widgets_sweep"
# The plan is a file, so it has this mark in place of the secret that such a variable holds.
SECRET_VARIABLE = "RAYJOB_SWEEP_SECRET_{}"
SECRET_MARK = "\0{}\0"
# Starts the last line that the coordinator prints once every trial has ended.
TALLY = "Trial status:"

# The name of a trial's log among its gathered files.
LOG = "log"


def trial_id(sweep_id: str, number: int) -> str:
    return f"{sweep_id}-trial-{number}"


def archive_name(number: int) -> str:
    """The output that holds a trial's small files."""
    return f"{GATHERED}/{number}.zip"


def large_file_name(number: int, name: str) -> str:
    return f"{GATHERED}/{number}/{name}"
