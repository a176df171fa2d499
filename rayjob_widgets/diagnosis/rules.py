"""The result of a diagnosis, and rules that map a pattern in the output to a reason."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.nodes import Fate, NodeLoss


@dataclass(frozen=True)
class Diagnosis:
    reason: str
    # Text by which to find the failure in the log.
    landmark: str | None = None
    missing_package: str | None = None
    # A path in the job's folder that a rule kept out of the upload.
    left_out: str | None = None
    lost_node: NodeLoss | None = None

    @property
    def is_provisional(self) -> bool:
        """Whether Ray has yet to say what became of a node."""
        return bool(self.lost_node and self.lost_node.fate is Fate.UNRESPONSIVE)


@dataclass(frozen=True)
class Rule:
    """``{0}``, ``{1}`` and so on in ``reason`` are those of the pattern's groups that matched."""

    pattern: str
    reason: str


def first_reason(rules: Iterable[Rule], text: str) -> str | None:
    for rule in rules:
        if match := re.search(rule.pattern, text, re.MULTILINE):
            return rule.reason.format(*(shorten(group, 100) for group in match.groups() if group))
    return None
