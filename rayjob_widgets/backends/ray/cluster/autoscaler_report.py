"""Reads the text of ``ray status``: what is reserved on a cluster, and what waits.

Autoscaler v2 has no other report, and no other route tells a placement group's strategy.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rayjob_widgets.spec.cluster.capacity import Resources, Usage

_UNITS = {"": 1, "B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_NUMBER = r"-?\d{1,20}(?:\.\d{1,20})?(?:e[+-]?\d{1,2})?"
_AMOUNT = rf"({_NUMBER}(?:[KMGT]iB|B)?)"
_USAGE = re.compile(
    rf"^ {_AMOUNT}/{_AMOUNT} (\S+)(?: \({_AMOUNT} used of {_AMOUNT} reserved)?", re.MULTILINE
)
_GROUP = re.compile(r"^ (.*) \((\w+)\): \d+\+ pending placement groups", re.MULTILINE)
_BUNDLES = re.compile(r"\{([^{}]*)\} \* (\d{1,9})")
_RESOURCE = re.compile(rf"'([^']+)': ({_NUMBER})")

# How many bundles there are of each shape.
_Shapes = Counter[frozenset[tuple[str, float]]]


@dataclass(frozen=True)
class AutoscalerReport:
    usage: Usage
    has_waiting_tasks: bool
    # The waiting placement groups of all jobs, each with its strategy.
    waiting_groups: list[tuple[str, _Shapes]]

    def strategies_of(self, bundles: Sequence[Resources]) -> list[str]:
        """Returns a waiting group's possible strategies. Autoscaler v2 shows one group of each."""
        shapes = Counter(frozenset(bundle.items()) for bundle in bundles)
        alike = [strategy for strategy, shown in self.waiting_groups if shown == shapes]
        return sorted(set(alike or (strategy for strategy, _ in self.waiting_groups)))


def parse_report(text: str) -> AutoscalerReport | None:
    """Returns None for any other text. Ray has no report in its first seconds."""
    usage = {}
    for used, total, name, used_in_groups, held_by_groups in _USAGE.findall(text):
        # What a group holds is closed to others, whether its tasks use it or not.
        reserved = _amount(used) - _amount(used_in_groups) + _amount(held_by_groups)
        usage[name] = round(max(reserved, 0), 4), _amount(total)
    groups = [(strategy, _shapes(bundles)) for bundles, strategy in _GROUP.findall(text)]
    return AutoscalerReport(usage, "pending tasks/actors" in text, groups) if usage else None


def _amount(text: str) -> float:
    number = text.rstrip("KMGTiB")
    return float(number or 0) * _UNITS[text.removeprefix(number)]


def _shapes(text: str) -> _Shapes:
    shapes: _Shapes = Counter()
    for bundle, count in _BUNDLES.findall(text):
        amounts = frozenset((name, float(amount)) for name, amount in _RESOURCE.findall(bundle))
        shapes[amounts] += int(count)
    return shapes
