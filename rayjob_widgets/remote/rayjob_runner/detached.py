"""Starts one of the runner's own programs, which must outlast a stop."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from .faults import ignoring
from .orphans import not_adopting
from .protocol import CONFIG_VARIABLE


def nodes_own_paths(env: Mapping[str, str]) -> list[str]:
    """What ``PYTHONPATH`` has that is neither the job's nor ours."""
    return [
        path
        for path in env.get("PYTHONPATH", "").split(os.pathsep)
        if path and "/runtime_resources/" not in path and "/rayjob_widgets/" not in path
    ]


def may_have_neighbours(ray_address: str) -> bool:
    """No other host can join a Ray that listens on loopback."""
    return ray_address.rpartition(":")[0] not in {"", "localhost", "127.0.0.1", "[::1]"}


def is_away_from_head(logs: Path, ray_address: str) -> bool:
    return may_have_neighbours(ray_address) and not (logs / "gcs_server.out").exists()


def start_detached(module: str, order: object, output: Path, descriptor: int) -> int:
    """Runs ``module`` with ``order`` as JSON, and with the open ``descriptor``. Returns its pid."""
    env = {name: value for name, value in os.environ.items() if name != CONFIG_VARIABLE}
    env["PYTHONPATH"] = os.pathsep.join(nodes_own_paths(env))
    command = [sys.executable, "-m", module, json.dumps(order)]
    with output.open("w") as file, not_adopting():
        # At a stop Ray kills each descendant of the job's shell, so this must be none.
        pid = subprocess.check_output(
            ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *command],
            cwd=Path(__file__).parents[1],
            env=env,
            stderr=file,
            pass_fds=[descriptor],
            start_new_session=True,
        )
    return int(pid)


def last_line_of(output: Path) -> str:
    with ignoring(OSError):
        return output.read_text(errors="replace").strip().rpartition("\n")[2][:200]
    return ""
