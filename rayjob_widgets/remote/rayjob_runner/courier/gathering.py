"""Brings the outputs that tasks, actors and ranks wrote on other nodes to the runner's node."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray

from ..layout import Layout
from ..limits import over_the_limit, within_limits
from ..outputs import Outputs, Stamp, join_outputs, some_of, stamp_of
from ..storage import SMALL_BYTES, SPARE_BYTES, write_whole
from ..vitals.ranks import first_ranks
from ..workspace import OUTPUTS, Workspace
from . import OTHER_NODES, transport
from .home import HomeClient
from .metrics import NodeMetrics
from .transport import OnProgress, Span, batches, cause_of, on_node, result_of, size_of

# A visit makes a node busy, so an idle one is visited only if it has worked since. Work this soon
# after a visit cannot be told from the visit, for which there is one more a little later.
_OWN_TRACE_SECONDS, _RECHECK_SECONDS = 4, 10

_logger = logging.getLogger(__name__)


def _list_outputs(layout: Layout) -> tuple[Outputs, dict[str, Stamp]]:
    """Runs on the other node. Returns its outputs, and a stamp for each that is a plain file."""
    if not (layout.folders.public / OUTPUTS).is_symlink():
        return Outputs({}, [], [], []), {}
    outputs = Workspace(layout).find_outputs()
    paths = {name: Path(path) for name, path in outputs.files.items()}
    return outputs, {name: stamp_of(path) for name, path in paths.items() if os.path.isfile(path)}


def _finish(layout: Layout, collected: list[str]) -> None:
    """Runs on the other node, and removes what the run no longer needs there."""
    layout.folders.finish([*map(Path, collected), *Workspace(layout).unchanged_files()])


def _dead_nodes() -> dict[str, str]:
    """The dead nodes' names, by their ids."""
    return {n["NodeID"]: n["NodeManagerHostname"] for n in ray.nodes() if not n["Alive"]}


def _idle_seconds() -> dict[str, float]:
    """How long each living node has run no task, as the autoscaler counts it; 0 if busy."""
    from ray.autoscaler.v2.sdk import get_cluster_resource_state

    worker: Any = ray._private.worker.global_worker  # noqa: SLF001 - Nothing public has the client.
    return {
        node.node_id.hex(): node.idle_duration_ms / 1000
        for node in get_cluster_resource_state(worker.gcs_client).node_states
        if node.total_resources
    }


def _gone(name: str) -> str:
    return f"The node {name} left the cluster before the job's end"


class NodeOutputs:
    """Our copy of the outputs on another node that the job has used."""

    def __init__(self, node_id: str, name: str, layout: Layout) -> None:
        self.id, self.name, self._layout = node_id, name, layout
        self._copies = layout.folders.private / "gathered" / node_id[:16]
        self.outputs = Outputs({}, [], [], [])
        self.notes: list[str] = []
        # Whether the job may have written there since the last visit.
        self.has_worked = True
        self.visited_at, self.needs_recheck = 0.0, False
        # The path there and the stamp of each file that we have.
        self._copied: dict[str, tuple[str, Stamp]] = {}

    @property
    def collected(self) -> list[str]:
        return [path for path, _ in self._copied.values()]

    @property
    def written_at(self) -> int:
        return max((stamp[2] for _, stamp in self._copied.values() if stamp), default=0)

    def start(self, function: Callable[..., Any], *arguments: object) -> Any:
        task: Any = ray.remote(function)
        return task.options(max_retries=0, **on_node(self.id)).remote(*arguments)

    def fetch(self, listing: Any, on_progress: OnProgress) -> None:
        """Copy what is new. ``listing`` is a call of ``_list_outputs``."""
        theirs, stamps = result_of(listing)
        # Both nodes see the same file if it lies on a volume.
        paths = {
            name: path
            for name, path in theirs.files.items()
            if name not in stamps or stamp_of(Path(path)) != stamps[name]
        }
        sizes = {name: stamp[1] for name in paths if (stamp := stamps.get(name))}
        # Chosen among all, so that what an earlier visit copied takes no later file's place.
        chosen = within_limits(sizes, self._layout.patterns)
        for name, (_, stamp) in list(self._copied.items()):
            if stamps.get(name) != stamp or name not in chosen:
                del self._copied[name]
        new = {name: sizes[name] for name in sorted(chosen) if name not in self._copied}
        wanted = self._those_with_room(new)
        left = {
            over_the_limit(): sizes.keys() - chosen,
            f"{socket.gethostname()} has no room for them": new.keys() - {*wanted},
        }
        self.notes = [
            f"Left on the node {self.name}, since {why}: {some_of(names)}."
            for why, names in left.items()
            if names
        ]
        spans = {self._copy_of(name).name: name for name in wanted}
        done, total = 0, sum(new[name] for name in wanted)
        self.outputs = theirs._replace(files={n: str(self._copy_of(n)) for n in self._copied})
        self.outputs.files.update({n: str(self._copies / "none") for n in {*paths} - {*stamps}})
        for batch in batches(Span(paths[n], key, 0, new[n], True) for key, n in spans.items()):
            on_progress(done, total)
            transport.write(self._copies, batch, result_of(self.start(transport.read, batch)))
            for name in (spans[span.name] for span in batch if span.is_last):
                self._copied[name] = paths[name], stamps[name]
                self.outputs.files[name] = str(self._copy_of(name))
            done += size_of(batch)
        for path in {*self._copies.glob("*")} - {*map(self._copy_of, self._copied)}:
            path.unlink()
        self.has_worked, self.visited_at = False, time.monotonic()

    def _those_with_room(self, sizes: dict[str, int]) -> list[str]:
        free, wanted = shutil.disk_usage(self._layout.logs).free, list[str]()
        taken = 0
        for name in sorted(sizes, key=sizes.__getitem__):
            spare = SMALL_BYTES if sizes[name] <= SMALL_BYTES else SPARE_BYTES
            if taken + sizes[name] <= free - spare:
                wanted.append(name)
                taken += sizes[name]
        return wanted

    def _copy_of(self, name: str) -> Path:
        """The copy's path. It is a hash, since the name may be a folder's at the next visit."""
        return self._copies / hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()


class Gathering:
    def __init__(self, layout: Layout, home: HomeClient, submission_id: str) -> None:
        self._layout, self._home, self._submission_id = layout, home, submission_id
        self._dead_at_start = _dead_nodes()
        self._own_id = ray.get_runtime_context().get_node_id()
        # The nodes that have had workers of the job, and those of them that may have outputs.
        self._used: set[str] = set()
        self._nodes: dict[str, NodeOutputs] = {}
        self.metrics = NodeMetrics(layout, home)

    def look_for_nodes(self) -> dict[str, dict[str, Any]]:
        """Returns Ray's record of each other node that is alive, by its id."""
        alive = {n["NodeID"]: n for n in ray.nodes() if n["Alive"] and n["NodeID"] != self._own_id}
        link = f"{self._layout.folder}/{OUTPUTS}"
        if unused := [node_id for node_id in alive if node_id not in self._used]:
            for node_id, is_used in self._home.call("nodes_with", link, unused).items():
                self._used |= {node_id} if is_used else set()
                alive[node_id]["is_silent"] = is_used is None
        used = {i: alive[i]["NodeManagerHostname"] for i in alive if i in self._used}
        unknown = [node_id for node_id in used if node_id not in self._nodes]
        found = dict.fromkeys(unknown, True)
        if unknown and not self._layout.patterns:
            found = self._home.call("nodes_with", f"{link}/*", unknown)
        for node_id, has_files in found.items():
            if has_files:
                self._nodes[node_id] = NodeOutputs(node_id, used[node_id], self._layout)
                names = "\n".join(node.name for node in self._nodes.values())
                write_whole(self._layout.folders.private / OTHER_NODES, names.encode())
            alive[node_id]["is_silent"] = has_files is None
        self.metrics.look_for_spools(used)
        return alive

    def visit_idle_nodes(self, on_progress: OnProgress) -> None:
        """Copy the outputs of nodes that have fallen idle, before an autoscaler removes them."""
        if not self._nodes:
            return
        now, idle_times = time.monotonic(), _idle_seconds()
        for node in (node for node in self._nodes.values() if node.id in idle_times):
            idle = idle_times[node.id]
            node.has_worked |= now - idle > node.visited_at + _OWN_TRACE_SECONDS
            is_recheck_due = node.needs_recheck and idle > _RECHECK_SECONDS
            if (idle and node.has_worked) or is_recheck_due:
                node.needs_recheck = node.has_worked
                node.fetch(node.start(_list_outputs, self._layout), on_progress)

    def finish(self, own: Outputs, on_progress: OnProgress) -> tuple[Outputs, list[str]]:
        """Joins this node's outputs and the others'. Adds a sentence for all that is amiss."""
        alive, notes = self.look_for_nodes(), []
        # A node that does not say whether it has files is looked at.
        nodes = self._nodes | {
            node_id: NodeOutputs(node_id, record["NodeManagerHostname"], self._layout)
            for node_id, record in alive.items()
            if record.get("is_silent")
        }
        listings = {
            n: n.start(_list_outputs, self._layout) for n in nodes.values() if n.id in alive
        }
        self.metrics.finish()
        for node in nodes.values():
            notes += self._last_visit(node, listings.get(node), on_progress) + node.notes
        notes += self._missed_nodes(nodes)
        others = sorted(nodes.values(), key=lambda node: (-node.written_at, node.name))
        found = {self._own_id: ("driver", own)}
        found |= {node.id: (f"node-{node.name}", node.outputs) for node in others}
        ranks = first_ranks(Workspace(self._layout).outputs)
        ranked = [
            (f"rank-{ranks[node_id]}", found.pop(node_id)[1])
            for node_id in sorted(ranks.keys() & found.keys(), key=ranks.__getitem__)
        ]
        joined, moves = join_outputs([*ranked, *found.values()])
        return joined, notes + moves

    def tidy(self) -> None:
        """Remove the copies of the upload, and what has been collected, from the other nodes."""
        alive = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["NodeID"] != self._own_id]
        used = self._home.call("nodes_with", f"{self._layout.folder}/{OUTPUTS}", alive)
        nodes = [self._nodes.get(i) or NodeOutputs(i, "", self._layout) for i in alive if used[i]]
        for call in [node.start(_finish, self._layout, node.collected) for node in nodes]:
            result_of(call)

    def _missed_nodes(self, known: dict[str, NodeOutputs]) -> list[str]:
        """A sentence for each node that worked for the job and left, all between two looks."""
        dead = _dead_nodes()
        unknown = [*dead.keys() - self._dead_at_start.keys() - known.keys()]
        if not (unknown and (self._layout.patterns or known)):
            return []
        used = self._home.call("nodes_used_by", self._submission_id, unknown)
        return [
            f"{_gone(dead[node_id])}. Any output of its last seconds is missing."
            for node_id in used
        ]

    def _last_visit(self, node: NodeOutputs, listing: Any, on_progress: OnProgress) -> list[str]:
        gone = _gone(node.name)
        lost = f"{gone}, so outputs that were written there are missing or out of date."
        if listing is None and node.has_worked:
            return [lost]
        if listing is None:
            return [f"{gone}. Its outputs are a copy from when it was last seen to fall idle."]
        try:
            node.fetch(listing, on_progress)
        except (OSError, ray.exceptions.RayError) as error:
            _logger.exception("The visit to %s failed.", node.name)
            if node.id in _dead_nodes():
                return [lost]
            return [f"Not all outputs on the node {node.name} were collected: {cause_of(error)}."]
        return []
