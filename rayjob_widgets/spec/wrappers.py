"""Wraps a job's command in our runner, our launcher or a time limit, and finds it there again."""

import json
import shlex
from pathlib import Path

from rayjob_widgets import remote
from rayjob_widgets.model.sweep_facts import SweepFacts
from rayjob_widgets.remote.rayjob_runner.protocol import PREFIX, SWEEP_COMMAND
from rayjob_widgets.spec.cluster.capacity import reservation
from rayjob_widgets.spec.job_fields import CALL_COMMAND, JobFields, command_of, is_distributed

LAUNCHER = Path(remote.__file__).resolve().with_name("rayjob_ranks.py")
RUNNER = LAUNCHER.with_name("rayjob_runner")
_START = f"python -m {LAUNCHER.stem} "
_TIME_LIMIT = "exec timeout --kill-after=10 "


def uses_runner(spec: JobFields) -> bool:
    """Whether the job gets the runner. Ray allows no ``py_modules`` with a container image."""
    return spec.runner and not any(map(spec.runtime_env.get, ("image_uri", "container")))


def launch_command(spec: JobFields) -> str:
    command = command_of(spec)
    if is_distributed(spec):
        shape = [str(spec.nodes or 1), str(spec.processes_per_node or 1)]
        command = _START + shlex.join([*shape, json.dumps(reservation(spec)), command])
    return PREFIX + command if uses_runner(spec) else command


def with_time_limit(command: str, seconds: int) -> str:
    return _TIME_LIMIT + shlex.join([str(seconds), "sh", "-c", command])


def has_runner(entrypoint: str) -> bool:
    return entrypoint.startswith(PREFIX)


def our_module_count(entrypoint: str) -> int:
    """How many of a job's last ``py_modules`` its wrappers have added."""
    return has_runner(entrypoint) + entrypoint.removeprefix(PREFIX).startswith(_START)


def own_command(entrypoint: str) -> str:
    return _unwrapped(entrypoint.removeprefix(PREFIX), _START, _TIME_LIMIT)


def shown_command(entrypoint: str) -> str:
    """Returns the command without wrappers, or a function's call as Python would write it."""
    return _unwrapped(own_command(entrypoint), CALL_COMMAND, SWEEP_COMMAND)


def sweep_facts(entrypoint: str) -> SweepFacts | None:
    return SweepFacts.of(own_command(entrypoint))


def _unwrapped(command: str, *wrappers: str) -> str:
    for wrapper in wrappers:
        if command.startswith(wrapper):
            try:
                command = shlex.split(command)[-1]
            except ValueError:
                continue
    return command
