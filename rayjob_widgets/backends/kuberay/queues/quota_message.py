"""Reads Kueue's message on a Workload that has no quota.

It has a part for each set of pods, which says why each flavor was passed over.
"""

import re
from dataclasses import dataclass, field

from rayjob_widgets.backends.kuberay.api.objects import quantity

_AMOUNT = r"(\d[\d.]*(?:[mkMGTP]|[KMGTP]i|e\d+)?)"
_OF_A_FLAVOR = r"quota for (\S+) in flavor ([\w.-]+), "
_IN_USE = re.compile(rf"{_OF_A_FLAVOR}{_AMOUNT} more needed")
_TOO_LARGE = re.compile(
    rf"{_OF_A_FLAVOR}previously considered podsets requests \({_AMOUNT}\) \+ "
    rf"current podset request \({_AMOUNT}\) > maximum capacity \({_AMOUNT}\)"
)
# Older releases give the sum alone.
_SUM_TOO_LARGE = re.compile(rf"{_OF_A_FLAVOR}request > maximum capacity \({_AMOUNT} > {_AMOUNT}\)")
_UNAVAILABLE = re.compile(r"resource (\S+) unavailable in ClusterQueue")
_UNSUITED = re.compile(
    r"untolerated taint .*? in flavor \S+|flavor \S+ doesn't match node affinity"
)


@dataclass
class QuotaMessage:
    # What has to come free, by resource.
    short: dict[str, float] = field(default_factory=dict)
    # For a job that can never start: the most that the queue allows, and what the job needs.
    limits: dict[str, float] = field(default_factory=dict)
    needs: dict[str, float] = field(default_factory=dict)
    # Whether some pods suit none of the queue's flavors, for their taints or their labels.
    suits_no_flavor: bool = False


def read_quota_message(message: str) -> QuotaMessage:
    found = QuotaMessage()
    for part in message.split("; "):
        found.limits |= dict.fromkeys(_UNAVAILABLE.findall(part), 0.0)
        too_large = [
            (resource, flavor, sum(map(quantity, needs)), quantity(limit))
            for pattern in (_TOO_LARGE, _SUM_TOO_LARGE)
            for resource, flavor, *needs, limit in pattern.findall(part)
        ]
        hopeless = {flavor for _, flavor, _, _ in too_large}
        in_use = [entry for entry in _IN_USE.findall(part) if entry[1] not in hopeless]
        for resource, flavor, amount in in_use:
            # The amounts add up over the sets of pods, so the largest is the whole.
            if flavor == in_use[0][1]:
                found.short[resource] = max(quantity(amount), found.short.get(resource, 0))
        for resource, _, need, limit in () if in_use else too_large:
            found.limits[resource] = max(limit, found.limits.get(resource, 0))
            found.needs[resource] = max(need, found.needs.get(resource, 0))
        found.suits_no_flavor |= bool(_UNSUITED.search(part)) and not (in_use or too_large)
    return found
