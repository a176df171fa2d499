"""Wraps a job's command in our launcher or a time limit, and finds it there again."""

import json
import shlex
from contextlib import suppress
from pathlib import Path

from rayjob_widgets import remote
from rayjob_widgets.spec.capacity import reservation
from rayjob_widgets.spec.job_fields import JobFields, is_distributed

LAUNCHER = Path(remote.__file__).with_name("rayjob_ranks.py")
_START = f"python -m {LAUNCHER.stem} "
_TIME_LIMIT = "exec timeout --kill-after=10 "


def launch_command(spec: JobFields) -> str:
    if not is_distributed(spec):
        return spec.entrypoint
    shape = [str(spec.nodes or 1), str(spec.processes_per_node or 1)]
    return _START + shlex.join([*shape, json.dumps(reservation(spec)), spec.entrypoint])


def with_time_limit(command: str, seconds: int) -> str:
    return _TIME_LIMIT + shlex.join([str(seconds), "sh", "-c", command])


def is_launched(entrypoint: str) -> bool:
    return entrypoint.startswith(_START)


def own_command(entrypoint: str) -> str:
    for wrapper in (_START, _TIME_LIMIT):
        if entrypoint.startswith(wrapper):
            with suppress(ValueError):
                entrypoint = shlex.split(entrypoint)[-1]
    return entrypoint
