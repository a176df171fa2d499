"""Wraps a distributed job's command in our launcher, and finds it there again."""

import json
import shlex
from contextlib import suppress
from pathlib import Path

from rayjob_widgets import remote
from rayjob_widgets.spec.capacity import reservation
from rayjob_widgets.spec.job_fields import JobFields, is_distributed

LAUNCHER = Path(remote.__file__).with_name("rayjob_ranks.py")
_START = f"python -m {LAUNCHER.stem} "


def launch_command(spec: JobFields) -> str:
    if not is_distributed(spec):
        return spec.entrypoint
    shape = [str(spec.nodes or 1), str(spec.processes_per_node or 1)]
    return _START + shlex.join([*shape, json.dumps(reservation(spec)), spec.entrypoint])


def own_command(entrypoint: str) -> str:
    if entrypoint.startswith(_START):
        with suppress(ValueError):
            return shlex.split(entrypoint)[-1]
    return entrypoint
