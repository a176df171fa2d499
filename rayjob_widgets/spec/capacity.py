"""Compares what a job reserves with what nodes have."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rayjob_widgets.formatting import format_size
from rayjob_widgets.spec.cluster_spec import ClusterSpec, ray_resources, request_and_limit
from rayjob_widgets.spec.job_spec import JobSpec

# Amounts by Ray's names, such as CPU.
Resources = Mapping[str, float]

FIXED_SIZE_ADVICE = "Ask for less, or for a larger cluster."
_FIELDS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}


@dataclass(frozen=True)
class Shortage:
    text: str
    field: str


def reservation(spec: JobSpec) -> dict[str, float]:
    amounts = {name: getattr(spec, field) for name, field in _FIELDS.items()} | dict(spec.resources)
    return {name: amount for name, amount in amounts.items() if amount}


def cluster_nodes(cluster: ClusterSpec) -> list[Resources]:
    head = (cluster.head_cpu, cluster.head_memory, cluster.head_accelerators)
    worker = (cluster.cpu, cluster.memory, cluster.accelerators)
    return [
        {
            "CPU": math.ceil(request_and_limit(cpu)[1]),
            "memory": request_and_limit(memory)[1],
            **ray_resources(cluster, accelerators),
        }
        for cpu, memory, accelerators in [head, *[worker] * min(cluster.workers, 10_000)]
    ]


def shortage(spec: JobSpec, nodes: Sequence[Resources]) -> Shortage | None:
    return lack(reservation(spec), nodes)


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
