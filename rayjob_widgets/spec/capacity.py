"""Compares what a job reserves with what nodes have."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rayjob_widgets.formatting import format_size
from rayjob_widgets.spec.cluster_spec import (
    ClusterSpec,
    groups_of,
    ray_resources,
    request_and_limit,
    worker_bounds,
)
from rayjob_widgets.spec.job_fields import JobFields, is_distributed

# Amounts by Ray's names, such as CPU.
Resources = Mapping[str, float]
# The used and the total amount of each.
Usage = Mapping[str, tuple[float, float]]

_FIELDS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}


@dataclass(frozen=True)
class WorkDone:
    done: int
    total: int
    what: str


@dataclass(frozen=True)
class Shortage:
    text: str
    field: str


def reservation(spec: JobFields) -> dict[str, float]:
    """What the entrypoint needs, or for a distributed job, what each of its nodes does."""
    amounts = {name: getattr(spec, field) for name, field in _FIELDS.items()} | dict(spec.resources)
    if is_distributed(spec):
        amounts["CPU"] = amounts["CPU"] or 1
        count = spec.processes_per_node or 1
        amounts = {name: _node_share(each * count) for name, each in amounts.items() if each}
    return {name: amount for name, amount in amounts.items() if amount}


def _node_share(amount: float) -> float:
    """Ray takes a fraction only below 1."""
    amount = round(amount, 4)
    return math.ceil(amount) if amount >= 1 else amount


def fixed_size_shortage(spec: JobFields, cluster: ClusterSpec) -> Shortage | None:
    """A cluster that is made for the job cannot grow past its bounds."""
    found = shortage(spec, _cluster_nodes(cluster))
    return found and Shortage(f"{found.text} Ask for less, or for a larger cluster.", found.field)


def _cluster_nodes(cluster: ClusterSpec) -> list[Resources]:
    pods = [(cluster.head_cpu, cluster.head_memory, cluster.head_accelerators)]
    for group in groups_of(cluster).values():
        pods += [(group.cpu, group.memory, group.accelerators)] * min(
            worker_bounds(group)[1], 10_000
        )
    return [
        {
            "CPU": math.ceil(request_and_limit(cpu)[1]),
            "memory": request_and_limit(memory)[1],
            **ray_resources(cluster, accelerators),
        }
        for cpu, memory, accelerators in pods
    ]


def shortage(spec: JobFields, nodes: Sequence[Resources]) -> Shortage | None:
    needed, count = reservation(spec), spec.nodes or 1
    if first := lack(needed, nodes):
        return first
    # One machine can stand in for several of the job's nodes.
    room = sum(
        min((n.get(name, 0) + 1e-6) // each for name, each in needed.items())
        for n in nodes
        if needed
    )
    if needed and room < count:
        each = " and ".join(format_amount(name, amount) for name, amount in needed.items())
        return Shortage(
            f"Needs {count} times {each}, where the cluster has room for {room:g}.", "nodes"
        )
    return None


def lack(needed: Resources, nodes: Sequence[Resources]) -> Shortage | None:
    """The first of ``needed`` that no single node has enough of."""
    for name, amount in needed.items():
        most = max((node.get(name, 0) for node in nodes), default=0)
        if amount > most:
            holder = "the cluster" if len(nodes) == 1 or not most else "the largest node"
            has = format_amount(name, most, with_name=False) if most else "none"
            text = f"Needs {format_amount(name, amount)} where {holder} has {has}."
            return Shortage(text, _FIELDS.get(name, "resources"))
    return None


def format_amount(name: str, amount: float, *, with_name: bool = True) -> str:
    number = format_size(amount) if name.endswith("memory") else f"{amount:g}"
    return f"{number} {name}" if with_name else number
