"""Brings what the recorders on other nodes have found into the runner's spool."""

from __future__ import annotations

import json
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from ..layout import Layout
from ..metric_files import frames, other_node
from ..metric_files.spool import Spool
from ..protocol import HEAD, METRIC_PIECES, piece_name
from .home import HomeClient
from .transport import on_node, result_of

_FETCH_SECONDS, _ANSWER_SECONDS = 1.5, 5
# A node whose files had been quiet this long when it was last read has taken nothing with it.
_QUIET_SECONDS = 10

_logger = logging.getLogger(__name__)


def _fetch(_logs: Path, node_id: str, folder: str, start: int) -> bytes:
    """Runs on the head. Through the dashboard, it starts no process on the other node."""
    from ray.util.state import get_log

    def read(name: str) -> bytes:
        filename = f"{folder}/{METRIC_PIECES}/{name}"
        chunks: Any = get_log(
            node_id=node_id, filename=filename, tail=-1, timeout=_ANSWER_SECONDS, encoding=None
        )
        return b"".join(chunks)

    tail, _, line = read(HEAD).rpartition(b"\n")
    bounds = json.loads(line)["bounds"]
    content, first = b"", max(bound for bound in bounds if bound <= start)
    for index in range(bounds.index(first), len(bounds) - 1):
        content += read(piece_name(bounds[index], bounds[index + 1]))
        if first + len(content) != bounds[index + 1]:  # It was merged, as the next head will tell.
            return content[start - first :]
    return (content + tail)[start - first :]


@dataclass
class _Node:
    name: str
    has_spool: bool = False
    taken: int = 0
    grew_at: float = 0
    read_at: float = 0


class NodeMetrics:
    def __init__(self, layout: Layout, home: HomeClient) -> None:
        self._layout, self._home, self._spool = layout, home, Spool(layout.folders)
        self._nodes: dict[str, _Node] = {}
        self._alive: set[str] = set()
        self._due_at = 0.0

    def look_for_spools(self, used: dict[str, str]) -> None:
        """``used`` has the names of the living nodes that have had workers of the job, by id."""
        self._alive = set(used)
        for node_id, name in used.items():
            self._nodes.setdefault(node_id, _Node(name))
        if unknown := [node_id for node_id in used if not self._nodes[node_id].has_spool]:
            head = f"{self._layout.folder}/{METRIC_PIECES}/{HEAD}"
            for node_id, has_head in self._home.call("nodes_with", head, unknown).items():
                self._nodes[node_id].has_spool = bool(has_head)

    def fetch_if_due(self) -> None:
        if time.monotonic() < self._due_at or self._spool.is_full:
            return
        self._due_at = time.monotonic() + _FETCH_SECONDS
        for node_id, node in self._nodes.items():
            if node.has_spool and node_id in self._alive:
                try:
                    folder = self._layout.folder
                    self._add(node, self._home.call("run", _fetch, node_id, folder, node.taken))
                except ray.exceptions.RayError:
                    _logger.exception("The metrics on %s were not fetched.", node.name)
                    self._alive.discard(node_id)  # Until the next look, since each try is slow.

    def finish(self) -> None:
        task: Any = ray.remote(other_node.finish)
        visits = {
            node_id: task.options(max_retries=0, **on_node(node_id)).remote(
                self._layout, node.taken
            )
            for node_id, node in self._nodes.items()
            if node_id in self._alive
        }
        for node_id, node in self._nodes.items():
            try:
                if node_id in visits:
                    self._add(node, result_of(visits[node_id]))
                    continue
            except (OSError, ray.exceptions.RayError):
                _logger.exception("The last metrics on %s were not fetched.", node.name)
            if node.has_spool and node.read_at < node.grew_at + _QUIET_SECONDS:
                text = f"The last metrics that were written on the node {node.name} may be missing."
                self._spool.add(frames.note(text))

    def _add(self, node: _Node, content: bytes) -> None:
        node.read_at = time.monotonic()
        if taken := self._spool.add(content):
            node.taken, node.grew_at = node.taken + taken, node.read_at
