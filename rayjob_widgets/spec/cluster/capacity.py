"""Compares what a job reserves with what nodes have."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rayjob_widgets.formatting import format_count, format_size
from rayjob_widgets.spec.cluster.cluster_spec import (
    ClusterSpec,
    groups_of,
    ray_resources,
    request_and_limit,
    worker_bounds,
)
from rayjob_widgets.spec.job_fields import JobFields, is_distributed

# Amounts by Ray's names, such as CPU.
Resources = Mapping[str, float]
# Each kind of node in a cluster, after the most that there can be of it.
NodeKinds = Sequence[tuple[int, Resources]]
# The used and the total amount of each resource.
Usage = Mapping[str, tuple[float, float]]

_FIELDS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
_NAMED_SHAPES = 3
# Ray gives the head this resource.
_HEAD = "node:__internal_head__"


@dataclass(frozen=True)
class WorkDone:
    done: int
    total: int
    what: str


@dataclass(frozen=True)
class Shortage:
    text: str
    field: str


@dataclass(frozen=True)
class WaitingGroup:
    """A placement group. Its strategy is one of ``strategies``, or unknown if that is empty."""

    bundles: Sequence[Resources]
    strategies: Sequence[str] = ()


def reservation(spec: JobFields) -> dict[str, float]:
    """Returns the resources that the entrypoint needs, or each node of a distributed job."""
    amounts = {name: getattr(spec, field) for name, field in _FIELDS.items()} | dict(spec.resources)
    if is_distributed(spec):
        amounts["CPU"] = amounts["CPU"] or 1
        count = spec.processes_per_node or 1
        amounts = {name: _node_share(amount * count) for name, amount in amounts.items() if amount}
    return {name: amount for name, amount in amounts.items() if amount}


def _node_share(amount: float) -> float:
    """Ray takes a fraction only below 1."""
    amount = round(amount, 4)
    return math.ceil(amount) if amount >= 1 else amount


def fixed_size_shortage(spec: JobFields, cluster: ClusterSpec | NodeKinds) -> Shortage | None:
    """Returns what a cluster of our making would lack even at its largest size."""
    kinds = node_kinds(cluster) if isinstance(cluster, ClusterSpec) else cluster
    found = shortage(spec, [node for count, node in kinds for _ in range(min(count, 10_000))])
    return found and Shortage(f"{found.text} Ask for less, or for a larger cluster.", found.field)


def node_kinds(cluster: ClusterSpec) -> NodeKinds:
    pods = [(1, cluster.head_cpu, cluster.head_memory, cluster.head_accelerators)]
    pods += [
        (worker_bounds(g)[1], g.cpu, g.memory, g.accelerators) for g in groups_of(cluster).values()
    ]
    return [
        (
            count,
            {
                "CPU": math.ceil(request_and_limit(cpu)[1]),
                "memory": request_and_limit(memory)[1],
                **ray_resources(cluster, accelerators),
            },
        )
        for count, cpu, memory, accelerators in pods
    ]


def shortage(spec: JobFields, nodes: Sequence[Resources]) -> Shortage | None:
    needed, count = reservation(spec), spec.nodes or 1
    if first := lack(needed, nodes):
        return first
    # One machine can stand in for several of the job's nodes.
    if (room := _room(needed, nodes)) < count and needed:
        amounts = format_amounts(needed)
        text = f"Needs {count} times {amounts}, where the cluster has room for {room:g}."
        return Shortage(text, "nodes")
    return None


def lack(needed: Resources, nodes: Sequence[Resources]) -> Shortage | None:
    """Returns the first needed resource that no single node has enough of."""
    for name, amount in needed.items():
        most = max((node.get(name, 0) for node in nodes), default=0)
        if amount > most:
            holder = "the cluster" if len(nodes) == 1 or not most else "the largest node"
            has = format_amount(name, most, with_name=False) if most else "none"
            text = f"Needs {format_amount(name, amount)} where {holder} has {has}."
            return Shortage(text, _FIELDS.get(name, "resources"))
    return None


def has_cpus_only_on_workers(nodes: Sequence[Resources]) -> bool:
    with_cpus = [node for node in nodes if node.get("CPU")]
    has_head = any(_HEAD in node for node in nodes)
    return has_head and bool(with_cpus) and not any(_HEAD in node for node in with_cpus)


def fits(needed: Resources, node: Resources) -> bool:
    return all(amount <= node.get(name, 0) + 1e-6 for name, amount in needed.items())


def group_shortage(group: WaitingGroup, nodes: Sequence[Resources]) -> str | None:
    """Says why a placement group cannot fit even an empty cluster, if its amounts show that."""
    shapes = Counter(tuple(sorted(bundle.items())) for bundle in group.bundles)
    needs = " and ".join(
        f"{format_count(count, 'bundle')} of {format_amounts(dict(shape))}"
        for shape, count in shapes.most_common(_NAMED_SHAPES)
    )
    if len(shapes) > _NAMED_SHAPES:
        needs += " and more"
    wanted = _sum(group.bundles, [name for shape in shapes for name, _ in shape])
    if not fits(wanted, total := _sum(nodes, wanted)):
        return f"needs {needs}, and the cluster has {format_amounts(total)}."
    for shape, count in shapes.items():
        if (room := _room(dict(shape), nodes)) < count:
            has = format_amounts(_largest(nodes, dict(shape)))
            return f"needs {needs}, and the nodes have room for {room:g}: the largest has {has}."
    faults = [_strategy_fault(name, group.bundles, wanted, nodes) for name in group.strategies]
    return f"needs {needs} {faults[0]}." if faults and all(faults) else None


def _strategy_fault(
    strategy: str, bundles: Sequence[Resources], wanted: Resources, nodes: Sequence[Resources]
) -> str | None:
    if strategy == "STRICT_PACK" and not any(fits(wanted, node) for node in nodes):
        has = format_amounts(_largest(nodes, wanted))
        return f"on one node (STRICT_PACK), and the largest has {has}"
    if strategy == "STRICT_SPREAD" and (placed := _spread(bundles, nodes)) < len(bundles):
        return f"on different nodes (STRICT_SPREAD), and the nodes can take only {placed} that way"
    return None


def _spread(bundles: Sequence[Resources], nodes: Sequence[Resources]) -> int:
    """Returns the most bundles that can each get a node of their own.

    Bundles of one shape, with all larger ones, have only the nodes that fit that shape.
    """
    shapes = list(map(dict, {frozenset(bundle.items()) for bundle in bundles}))
    unplaced = len(bundles) - sum(any(fits(shape, node) for shape in shapes) for node in nodes)
    for shape in shapes:
        as_large = sum(fits(shape, bundle) for bundle in bundles)
        unplaced = max(unplaced, as_large - sum(fits(shape, node) for node in nodes))
    return len(bundles) - max(unplaced, 0)


def _sum(holders: Sequence[Resources], names: Iterable[str]) -> Resources:
    return {name: sum(holder.get(name, 0) for holder in holders) for name in names}


def _largest(nodes: Sequence[Resources], needed: Resources) -> Resources:
    """Returns the amounts of the ``needed`` resources on the node that comes nearest."""

    def share(node: Resources) -> float:
        return min(node.get(name, 0) / amount for name, amount in needed.items() if amount)

    return _sum([max(nodes, key=share)], needed)


def _room(needed: Resources, nodes: Sequence[Resources]) -> float:
    """How many times ``needed`` fits."""
    amounts = [(name, amount) for name, amount in needed.items() if amount]
    return sum(
        min(((node.get(name, 0) + 1e-6) // amount for name, amount in amounts), default=math.inf)
        for node in nodes
    )


def format_amounts(amounts: Resources) -> str:
    return " and ".join(
        format_amount(name, amount) if amount else f"no {name}" for name, amount in amounts.items()
    )


def format_amount(name: str, amount: float, *, with_name: bool = True) -> str:
    number = format_size(amount) if name.endswith("memory") else f"{amount:g}"
    return f"{number} {name}" if with_name else number
