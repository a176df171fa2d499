"""The actor on the head that takes in the files of runs on other nodes. All runs share one."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray

from ..faults import log_to
from ..protocol import HEAD_RESOURCE
from ..storage import RunFolders, admit
from . import transport
from .transport import Span, on_node, result_of

# Ray's list of jobs leaves out the drivers of such a namespace.
_NAMESPACE = "_ray_internal_rayjob_widgets"
# Ray would load these at its first call, to serialize their types, while a short job waits to end.
_UNUSED_LIBRARIES = ("pyarrow", "pydantic", "starlette")
_IDLE_SECONDS = 600
_CALLS_AT_ONCE = 8
_FAULT_LOG = "rayjob-widgets-home.log"


class Home:
    """All that it knows is on the head's disk, so another can take its place at any time."""

    def __init__(self) -> None:
        os.environ["no_proxy"] = "*"
        node: Any = ray._private.worker._global_node  # noqa: SLF001 - Nothing public names it.
        self._logs = Path(node.get_logs_dir_path())
        log_to(self._logs / _FAULT_LOG)
        self._admitting, self._used = threading.Lock(), threading.Event()
        own_handle = ray.get_runtime_context().current_actor
        threading.Thread(target=self._end_when_idle, args=(own_handle,), daemon=True).start()

    def admit(self, folder: str, sizes: list[int], *, are_outputs: bool) -> list[str | None]:
        """Make room for files. Returns for each why there is none, or None if there is."""
        self._open(folder)
        with self._admitting:
            return admit(self._logs, folder, sizes, are_outputs=are_outputs)

    def is_evicted(self, folder: str) -> bool:
        return self._open(folder).eviction_mark.exists()

    def read(self, batch: list[Span]) -> list[bytes]:
        """The spans' sources start at the head's log folder."""
        self._used.set()
        return transport.read([s._replace(source=str(self._logs / s.source)) for s in batch])

    def run(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Calls a function of the runner's package, with the head's log folder first."""
        self._used.set()
        return function(self._logs, *arguments)

    def write(self, folder: str, batch: list[Span], contents: list[bytes]) -> None:
        transport.write(self._open(folder).public, batch, contents)

    def close(self, folder: str) -> None:
        self._open(folder).note_size()

    def nodes_with(self, pattern: str, node_ids: list[str]) -> dict[str, bool | None]:
        """Whether each node's log folder has such a file, or None if the node does not say.

        The dashboard tells that without starting a process there, and may listen only on the head.
        """
        from concurrent.futures import ThreadPoolExecutor

        from ray.util.state import list_logs

        def has_file(node_id: str) -> bool | None:
            try:
                return any(list_logs(node_id=node_id, glob_filter=pattern, timeout=5).values())
            except Exception as error:
                print(f"The node {node_id} did not list its files: {error}")
                return None

        self._used.set()
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            return dict(zip(node_ids, pool.map(has_file, node_ids)))  # noqa: B905

    def nodes_used_by(self, submission_id: str, node_ids: list[str]) -> list[str]:
        """The nodes that ran a task or an actor of the job, or all if Ray does not say."""
        from ray.util.state import list_jobs, list_tasks

        def was_used(node_id: str) -> bool:
            filters = [("job_id", "=", job.job_id or ""), ("node_id", "=", node_id)]
            return bool(list_tasks(filters=filters, limit=1, raise_on_missing_output=False))

        try:
            [job] = list_jobs(filters=[("submission_id", "=", submission_id)])
            return list(filter(was_used, node_ids))
        except Exception as error:
            print(f"The tasks of {submission_id} were not listed: {error}")
            return node_ids

    def _open(self, folder: str) -> RunFolders:
        self._used.set()
        (run := RunFolders(self._logs, folder)).create()
        run.note_use()
        return run

    def _end_when_idle(self, own_handle: Any) -> None:
        while self._used.wait(_IDLE_SECONDS):
            self._used.clear()
            time.sleep(1)
        ray.kill(own_handle)


def connect(package: str) -> HomeClient:
    """Connects this process to Ray. ``package`` is the URI of the runner's upload."""
    for name in _UNUSED_LIBRARIES:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    ray.init(
        namespace=_NAMESPACE,
        runtime_env={"py_modules": [package], "config": {"eager_install": False}},
        log_to_driver=False,
        logging_level=logging.WARNING,
        _skip_env_hook=True,
    )
    return HomeClient(package)


class HomeClient:
    """``package`` names the runner's release, each of which has a home of its own."""

    def __init__(self, package: str) -> None:
        self._name = f"home-{Path(package).stem}"
        self._actor: Any = None

    def call(self, method: str, *arguments: object, **keywords: object) -> Any:
        try:
            return self._call(method, *arguments, **keywords)
        except ray.exceptions.RayActorError:  # It had been idle, or the head has restarted.
            self._actor = None
            return self._call(method, *arguments, **keywords)

    def _call(self, method: str, *arguments: object, **keywords: object) -> Any:
        if self._actor is None:
            head = next(
                node["NodeID"]
                for node in ray.nodes()
                if node["Alive"] and HEAD_RESOURCE in node["Resources"]
            )
            actor: Any = ray.remote(Home)
            self._actor = actor.options(
                name=self._name,
                lifetime="detached",
                get_if_exists=True,
                max_concurrency=_CALLS_AT_ONCE,
                **on_node(head),
            ).remote()
        return result_of(getattr(self._actor, method).remote(*arguments, **keywords))
