"""Runs a function, a cell or a notebook as a job.

A copy of this package travels with each such job. What is to run lies beside its modules.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
# What kind of call it is, the Python that made it, and the source lines of its code.
DESCRIPTION = "call.json"
PICKLE = "call.pickle"
CELL = "notebook_cell.py"
# Holds a copy of the cloudpickle that wrote the call.
LIBRARIES = "libraries"
# For a sweep: the parameter that holds what each trial changes.
POINTS = "rayjob_sweep_points"

ENVELOPE_VERSION = 1
