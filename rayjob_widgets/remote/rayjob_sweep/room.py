"""How many trials a cluster has room for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def trials_at_once(
    nodes: Sequence[Mapping[str, Any]], needs: Mapping[str, float], span: int
) -> int:
    """``needs`` is what a trial reserves on each of its ``span`` nodes, or 0 if it is no ranks."""
    if not needs:  # Ray runs all such jobs on the head.
        heads = [node["resources_total"] for node in nodes if node.get("is_head_node")]
        return max(int(heads[0].get("CPU", 0)), 1) if heads else 1
    places = sum(
        min(int(node["resources_total"].get(name, 0) / need + 1e-9) for name, need in needs.items())
        for node in nodes
    )
    # One more waits, which is what makes an autoscaler add a node.
    return max(places // span, 1) if span else places + 1
