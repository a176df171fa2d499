"""Decides whether an attempt has failed for the loss of a node, and not by its own error."""

from __future__ import annotations

import re
import time
from collections.abc import Callable

from ..dashboard import PATIENCE_SECONDS, Dashboard, Json, retrying
from ..faults import ignoring
from ..protocol import EVICTED, NOTICE
from ..storage import read_json
from .relay import Relay
from .signs import LAST_LINES, LOST_RANK, SUPERVISOR_DIED, TRAIN_FAILED, suggests_loss

# A job can fail at once, and Ray declares its node dead only after missed heartbeats.
_VERDICT_SECONDS, _LOOK_SECONDS = 120, 0.5
# A node that is shut down answers for a moment after the job's processes on it have gone.
_LEAST_SECONDS = 3
_NODE_ID = re.compile(r"\b[0-9a-f]{56}\b")


def find_loss(
    dashboard: Dashboard,
    info: Json,
    relay: Relay,
    names: dict[str, str],
    is_stopped: Callable[[], bool],
) -> str | None:
    """Returns a sentence that names the lost node, or None if the job itself has failed."""
    output = relay.end.decode(errors="replace")
    if evictions := [text for kind, text in NOTICE.findall(output) if kind == EVICTED]:
        return str(evictions[0])
    with ignoring(OSError, LookupError):
        suspects = retrying(lambda: _suspects(dashboard, info, relay, output), PATIENCE_SECONDS)
        began = time.monotonic()
        while suspects and not is_stopped():
            nodes = retrying(lambda: dashboard.listed("nodes"), PATIENCE_SECONDS)
            ours = [node for node in nodes if node["node_id"] in suspects]
            if dead := [node for node in ours if node["state"] == "DEAD"]:
                return f"The node {names.get(dead[0]['node_id']) or dead[0]['node_ip']} was lost."
            waited = time.monotonic() - began
            if waited > _VERDICT_SECONDS:
                break
            if waited > _LEAST_SECONDS and all(_answers(dashboard, node) for node in ours):
                break
            time.sleep(_LOOK_SECONDS)
    return None


def _suspects(dashboard: Dashboard, info: Json, relay: Relay, output: str) -> set[str]:
    """The nodes whose loss would explain how the attempt has ended."""
    own_node = {info["driver_node_id"]} if info.get("driver_node_id") else set()
    if (code := info.get("driver_exit_code")) is None:
        has_died = info["message"].startswith(SUPERVISOR_DIED)
        named = set(_NODE_ID.findall(info["message"]))
        return own_node | named if has_died or named else set()
    if not suggests_loss(_last_error(output), code, LOST_RANK):
        return set()
    if record := read_json(relay.folder / "ranks.json"):
        return {rank["node_id"] for rank in record["ranks"] if rank["exit_code"] != 0}
    if not (job := info.get("job_id")):
        return own_node
    tasks = dashboard.listed("tasks", job_id=job)
    actors = dashboard.listed("actors", job_id=job)
    return own_node | {worker["node_id"] for worker in [*tasks, *actors] if worker.get("node_id")}


def _last_error(output: str) -> str:
    """An earlier error may have been handled."""
    starts = [output.rfind(TRAIN_FAILED), output.rfind("Traceback (most recent call last)")]
    found = [start for start in starts if start >= 0]
    return output[min(found) :] if found else "\n".join(output.splitlines()[-LAST_LINES:])


def _answers(dashboard: Dashboard, node: Json) -> bool:
    with ignoring(OSError):
        dashboard.get("/api/v0/logs", node_id=node["node_id"], glob="none", timeout=2)
        return True
    return False


def host_names(dashboard: Dashboard) -> dict[str, str]:
    """By node id. Ray forgets a node's name when it dies."""
    with ignoring(OSError, LookupError):
        raylets = [
            node["raylet"] for node in dashboard.get("/nodes", view="summary")["data"]["summary"]
        ]
        return {raylet["nodeId"]: raylet.get("nodeManagerHostname", "") for raylet in raylets}
    return {}
