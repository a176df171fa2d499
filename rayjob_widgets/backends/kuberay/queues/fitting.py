"""Finds a smaller cluster that a queue could admit, from a Workload's sets of pods."""

import math
from typing import Any

from rayjob_widgets.backends.kuberay.api.objects import Json, dig, quantity
from rayjob_widgets.formatting import format_count
from rayjob_widgets.model.state import Remedy
from rayjob_widgets.spec.cluster.cluster_spec import MAIN_GROUP
from rayjob_widgets.spec.cluster.quota import Quota, format_quota

_HEAD = "head"
# Amounts are rounded down to these. An accelerator's step is 1.
_STEPS = {"cpu": 0.5, "memory": 512 * 1024**2}


def total_requests(workload: Json) -> Quota:
    total: dict[str, float] = {}
    for count, requests in _pod_sets(workload).values():
        for resource, amount in requests.items():
            total[resource] = total.get(resource, 0) + count * amount
    return total


def fit_to(limits: Quota, workload: Json) -> Remedy | None:
    """Takes fewer workers, and then a smaller one. With no workers, it takes a smaller head."""
    pod_sets = _pod_sets(workload)
    name = MAIN_GROUP if pod_sets.get(MAIN_GROUP, (0,))[0] else _HEAD
    if name not in pod_sets:
        return None
    asked, requests = pod_sets.pop(name)
    count, smaller = asked, {}
    for resource, limit in limits.items():
        room = limit - sum(n * others.get(resource, 0) for n, others in pod_sets.values())
        size, step = requests.get(resource, 0), _STEPS.get(resource, 1)
        if not size or room < (step if resource in _STEPS else 0):
            return None
        if room < size:
            smaller[resource] = math.floor(room / step) * step
        if room >= step:  # Workers that lose their accelerators can all stay.
            count = min(count, max(int(room // size), 1))
    if count == asked and not smaller:
        return None
    settings: dict[str, Any] = {key: smaller[key] for key in smaller.keys() & _STEPS.keys()}
    if smaller.keys() - _STEPS.keys():
        amounts = (requests | smaller).items()
        settings["accelerators"] = {kind: int(n) for kind, n in amounts if "/" in kind}
    amounts_text = format_quota(smaller) or ("no accelerators" if smaller else "")
    if name == _HEAD:
        settings = {f"head_{key}": value for key, value in settings.items()}
        return Remedy(f"Ask for {amounts_text}", settings)
    label = " with ".join(filter(None, [format_count(count, "worker"), amounts_text]))
    return Remedy(f"Ask for {label}", {**settings, "workers": count})


def _pod_sets(workload: Json) -> dict[str, tuple[int, dict[str, float]]]:
    """Returns each set's number of pods, and what one of those asks for."""
    found = {}
    for pod_set in dig(workload, "spec", "podSets") or []:
        requests: dict[str, float] = {}
        for container in dig(pod_set, "template", "spec", "containers") or []:
            for resource, amount in (dig(container, "resources", "requests") or {}).items():
                requests[resource] = requests.get(resource, 0) + quantity(amount)
        found[pod_set["name"]] = pod_set.get("count", 1), requests
    return found
