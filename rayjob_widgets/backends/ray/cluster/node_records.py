"""Reads Ray's records of nodes."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from rayjob_widgets.model.nodes import Fate, Node

# The state API gives the reason for a node's death only as the start of its message.
_FATES = {
    "Unexpected termination": Fate.DIED,
    "Terminated due to preemption": Fate.PREEMPTED,
    "Terminated due to idle": Fate.REMOVED,
    "Expected termination": Fate.SHUT_DOWN,
}


def node(row: dict[str, Any], host_names: Mapping[str, str]) -> Node:
    node_id, ip = str(row["node_id"]), str(row["node_ip"])
    name, is_head = host_names.get(node_id) or ip, bool(row.get("is_head_node"))
    if row["state"] != "DEAD":
        return Node(node_id, ip, name, is_head)
    message, end = row.get("state_message") or "", row.get("end_time_ms")
    fate = next((fate for start, fate in _FATES.items() if message.startswith(start)), Fate.UNKNOWN)
    ended_at = datetime.fromtimestamp(end / 1000, UTC) if end else None
    return Node(node_id, ip, name, is_head, fate, ended_at)


def host_names(summary: Any) -> dict[str, str]:
    """Returns the host names by node id. The state API has only addresses."""
    raylets = [entry["raylet"] for entry in summary["data"]["summary"]]
    return {raylet["nodeId"]: str(raylet.get("nodeManagerHostname") or "") for raylet in raylets}
