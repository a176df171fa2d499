"""Reads a run of lines of one shape at once, which is what most of a trainer's log is."""

import itertools
import operator
import re
from functools import lru_cache
from typing import NamedTuple

from rayjob_widgets.metrics.readings import MetricReport
from rayjob_widgets.metrics.shapes import SLOT, shape_of

_NUMBER = r"-?(?>\d{1,30}(?:\.\d{1,30})?(?:[eE][-+]?\d{1,3})?)"
# With other numbers these could be read otherwise: a sign as part of one, or the line as a bar.
_AMBIGUOUS = re.compile(r"(?<![\0\w])[-+.]\0|\[\0(?::\0)+[<,]")


class Template(NamedTuple):
    """A line that has just been read, as the pattern for the lines that follow."""

    prefix: str
    skeleton: str
    report: MetricReport

    def read_on(self, text: str, start: int) -> tuple[MetricReport | None, int]:
        """One report for all like lines that follow from ``start``, and where those end."""
        if (pattern := _pattern(self.prefix, self.skeleton)) is None:
            return None, start
        has_numbers = operator.attrgetter("lastindex")
        if not (lines := [*itertools.takewhile(has_numbers, pattern.finditer(text, start))]):
            return None, start
        rows = map(re.Match.groups, lines)
        if len(self.report.names) > pattern.groups:  # The epoch that an earlier line announced.
            rows = map((str(self.report.numbers[0]),).__add__, rows)
        numbers = [*map(float, itertools.chain.from_iterable(rows))]
        return self.report._replace(numbers=numbers), lines[-1].end()


@lru_cache(maxsize=400)
def _pattern(prefix: str, skeleton: str) -> re.Pattern[str] | None:
    """Returns a pattern for lines of this shape, which matches empty text at any other line."""
    if _AMBIGUOUS.search(skeleton):
        return None
    first, *rest = map(re.escape, (prefix + skeleton).split(SLOT))
    slots = shape_of(skeleton).slots
    parts = (f"({_NUMBER}){t}" if n in slots else _NUMBER + t for n, t in enumerate(rest))
    return re.compile(f"{first}{''.join(parts)}\n|")
