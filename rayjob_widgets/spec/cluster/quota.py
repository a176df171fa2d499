"""Amounts as Kubernetes and Kueue count them, by names such as ``nvidia.com/gpu``."""

from collections import defaultdict
from collections.abc import Mapping

from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec, groups_of, request_and_limit

Quota = Mapping[str, float]

USUAL_GPU = "nvidia.com/gpu"
_UNITS = {"cpu": "CPU", USUAL_GPU: "GPU"}


def requests_of(cluster: ClusterSpec) -> Quota:
    """Returns what all the pods of a cluster ask for at its start."""
    pods = [(1, cluster.head_cpu, cluster.head_memory, cluster.head_accelerators)]
    pods += [(g.workers, g.cpu, g.memory, g.accelerators) for g in groups_of(cluster).values()]
    total: dict[str, float] = defaultdict(float)
    for count, cpu, memory, accelerators in pods:
        amounts = {"cpu": request_and_limit(cpu)[0], "memory": request_and_limit(memory)[0]}
        for resource, amount in {**amounts, **accelerators}.items():
            total[resource] += count * amount
    return dict(total)


def format_number_of(resource: str, amount: float) -> str:
    if resource != "memory":
        return f"{amount:g}"
    size, unit = (1024**3, "Gi") if amount >= 1024**3 else (1024**2, "Mi")
    return f"{round(amount / size, 2):g}{unit}"


def format_resource(resource: str, amount: float | None = None) -> str:
    """Returns text such as "2 GPUs" or "4Gi of memory", or with no amount "GPUs" or "memory"."""
    unit = _UNITS.get(resource)
    noun = resource if unit is None else unit if amount == 1 else f"{unit}s"
    if amount is None:
        return noun
    return f"{format_number_of(resource, amount)} {noun if unit else f'of {noun}'}"


def format_quota(amounts: Quota) -> str:
    """Accelerators come first, since people choose by those."""
    ordered = sorted(amounts.items(), key=lambda pair: (pair[0] in {"cpu", "memory"}, pair[0]))
    return ", ".join(format_resource(resource, amount) for resource, amount in ordered if amount)
