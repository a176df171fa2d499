"""Prints the Python stacks of a run's processes as JSON: python -c THIS RUN [NODE_ID...]

Each process has registered a signal for that, in rayjob_runner/site/sitecustomize.py.
"""

from __future__ import annotations

import json
import linecache
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MARK, ERROR_MARK = "rayjob-stacks ", "rayjob-stacks-error "
MAX_PROCESSES, _MAX_BYTES, _ANSWER_SECONDS, _NODE_SECONDS = 64, 20_000, 1, 30


@contextmanager
def _ignoring(kind: type[Exception], step: str) -> Iterator[None]:
    """The line goes to this helper job's own log, which the client reads."""
    try:
        yield
    except kind as error:
        print(f"{ERROR_MARK}{step}: {type(error).__name__}")


def _with_source(frame: re.Match[str]) -> str:
    return f"{frame[0]}\n    {linecache.getline(frame[1], int(frame[2])).strip()[:200]}".rstrip()


def _stack(process: Path, file: Path) -> dict[str, Any]:
    with file.open("rb") as dump:
        dump.seek(0, os.SEEK_END)
        os.kill(int(process.name), signal.SIGURG)
        text, deadline = b"", time.monotonic() + _ANSWER_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.05)
            if not (more := dump.read()) and text:
                break
            text += more
    # The main thread comes last.
    stack = text[-_MAX_BYTES:].decode(errors="replace")
    if len(text) > _MAX_BYTES:
        stack = f"…\n{stack}"
    rank = re.search(rb"(?:^|\0)RANK=(\d+)", (process / "environ").read_bytes())
    command = (process / "cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
    return {
        "pid": int(process.name),
        "node": socket.gethostname(),
        "command": command.strip()[:2000],
        "rank": rank and int(rank[1]),
        "text": re.sub(r'  File "(.+)", line (\d+) in .*', _with_source, stack),
    }


def stacks_here(run: str) -> list[dict[str, Any]]:
    stacks: list[dict[str, Any]] = []
    for process in sorted(Path("/proc").glob("[0-9]*"), key=lambda path: int(path.name)):
        with _ignoring(OSError, "listing a process's files"):
            for file in (process / "fd").iterdir() if len(stacks) < MAX_PROCESSES else ():
                with _ignoring(OSError, "reading a stack"):
                    if file.readlink().name.startswith(f"rayjob-stacks-{run}-"):
                        stacks.append(_stack(process, file))
                        break
    return stacks


def stacks_on(nodes: list[str], run: str) -> list[list[dict[str, Any]] | None]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task: Any = ray.remote(stacks_here)
    asked = [
        task.options(
            num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)
        ).remote(run)
        for node in nodes
    ]
    ray.wait(asked, num_returns=len(asked), timeout=_NODE_SECONDS)
    answers: list[Any] = [None] * len(asked)
    for index, call in enumerate(asked):
        with _ignoring(ray.exceptions.RayError, "asking a node"):
            answers[index] = ray.get(call, timeout=0.1)
    return answers


if __name__ == "__main__":
    tag, *node_ids = sys.argv[1:]
    answer = json.dumps(stacks_on(node_ids, tag) if node_ids else [stacks_here(tag)])
    sys.stdout.write(f"\n{MARK}{answer}\n")  # In one piece, since Ray prints the tasks' lines too.
