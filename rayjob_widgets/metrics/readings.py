"""All the reports of one log, kept compactly, and handed out as rows or as series."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rayjob_widgets.metrics.attempts import ATTEMPT, has_begun_anew, lasting_names, without_repeats
from rayjob_widgets.metrics.series import LINE, Series, SeriesPart
from rayjob_widgets.metrics.vocabulary import COUNTERS, LINE_OWNERS, POSITION, RANKS, names_a_split
from rayjob_widgets.remote.rayjob_runner.protocol import NEW_ATTEMPT, RESTORED

Row = dict[str, float | str]

_RECURRING = 3


class MetricReport(NamedTuple):
    """The numbers that one line gives, or several like lines in turn, and who printed them.

    One with no names stands for a line of the runner's, whose kind is its ``label``.
    """

    names: tuple[str, ...]
    numbers: list[float]
    worker: str | None
    label: str = ""
    is_tentative: bool = False
    # The number of its first line in the log, counted from 0, and whether that is drawn over.
    line: int | None = None
    is_redrawn: bool = False

    @property
    def values(self) -> dict[str, float]:
        return {k: v for k, v in zip(self.names, self.numbers, strict=True) if k != POSITION}


@dataclass
class _Table:
    """The reports that have the same names, label and worker."""

    names: tuple[str, ...]
    worker: str | None
    label: str
    is_tentative: bool
    attempt: int
    # Row after row, and each row's place among all reports.
    numbers: "array[float]" = field(default_factory=lambda: array("d"))
    order: "array[int]" = field(default_factory=lambda: array("q"))
    lines: "array[float]" = field(default_factory=lambda: array("d"))
    is_redrawn: bool = False

    def column(self, index: int) -> "array[float]":
        return self.numbers[index :: len(self.names)]

    @property
    def rank(self) -> str | None:
        return _owner_in(self.names, self.numbers)

    def clashes_with(self, other: "_Table") -> bool:
        """Whether the two are kinds of line that report at the same steps, and so other things."""
        if self.is_redrawn or other.is_redrawn or min(len(self.order), len(other.order)) < 2:
            return False
        ours, theirs = set(self.names), set(other.names)
        counters = sorted(name for name in ours | theirs if name.lower() in COUNTERS)
        if not counters:  # One line may just have an optional field.
            return not (ours <= theirs or theirs <= ours)
        if not ours & theirs >= set(counters):
            return False
        first, second = (table.first_positions(counters) for table in (self, other))
        return len(first & second) >= 2

    def first_positions(self, counters: list[str]) -> set[tuple[float, ...]]:
        width = len(self.names)
        columns = (self.numbers[self.names.index(name) : 500 * width : width] for name in counters)
        return set(zip(*columns, strict=True))

    def is_believed(self) -> bool:
        """Whether the lines are metrics. Prose has counts, but seldom fractions that change."""
        if self.is_tentative and len(self.order) >= _RECURRING:
            fractions = {number for number in self.numbers[-100:] if not number.is_integer()}
            self.is_tentative = len(fractions) < 2
        return not self.is_tentative


class Readings:
    def __init__(self, reports: Iterable[MetricReport] = ()) -> None:
        self.count = 0
        self._attempt = 1
        # The attempts that have found a checkpoint.
        self._restored: list[int] = []
        self._tables: dict[tuple[object, ...], _Table] = {}
        self.add(reports)

    def add(self, reports: Iterable[MetricReport]) -> None:
        for names, numbers, worker, label, is_tentative, line, is_redrawn in reports:
            if not names:
                self._attempt += label == NEW_ATTEMPT
                self._restored += [self._attempt] if label == RESTORED else []
                continue
            key = names, worker, label, _owner_in(names, numbers), self._attempt
            if (table := self._tables.get(key)) is None:
                table = self._tables[key] = _Table(
                    names, worker, label, is_tentative, self._attempt
                )
            table.numbers.extend(numbers)
            table.order.extend(range(self.count, end := self.count + len(numbers) // len(names)))
            if line is not None:
                table.lines.extend(range(line, line + end - self.count))
            table.is_redrawn |= is_redrawn
            self.count = end

    def rows(self) -> list[Row]:
        rows: list[Row] = [{}] * self.count
        for table, names in self._named():
            columns: dict[str, Iterable[float | str]] = {
                name: table.column(index) for index, name in enumerate(names) if name != POSITION
            }
            if table.worker:
                columns["worker"] = [table.worker] * len(table.order)
            if self._attempt > 1:
                columns.setdefault(ATTEMPT, [table.attempt] * len(table.order))
            pairs = (zip(itertools.repeat(name), values) for name, values in columns.items())
            for place, row in zip(table.order, map(dict, zip(*pairs, strict=True)), strict=True):
                rows[place] = row
        return list(filter(None, rows))

    def series(self) -> Iterator[Series]:
        """Yields a series for each metric and worker, in the order of their first reports."""
        return map(without_repeats, self._series()) if self._attempt > 1 else self._series()

    def attempts_begun_anew(self) -> list[int]:
        """Those that had a checkpoint, and yet started from the beginning."""
        curves = list(self._series()) if self._restored else []
        return [attempt for attempt in self._restored if has_begun_anew(curves, attempt)]

    def _series(self) -> Iterator[Series]:
        tables = self._named()
        workers = ((table.attempt, table.worker) for table, _ in tables if table.worker)
        lasting = lasting_names(workers) if self._attempt > 1 else {}
        ranks = {table.worker: table.rank for table, _ in tables if table.worker and table.rank}
        # By metric and worker, and then by whether the lines name the rank.
        parts: dict[tuple[str, str], dict[bool, list[SeriesPart]]] = defaultdict(dict)
        for table, names in tables:
            columns = {name: table.column(index) for index, name in enumerate(names)}
            counters = {name.lower(): c for name, c in columns.items() if name.lower() in COUNTERS}
            if self._attempt > 1 or self._restored:
                counters[ATTEMPT] = array("d", [table.attempt]) * len(table.order)
            if table.lines:
                counters[LINE] = table.lines[:]
            process = table.worker or ""
            worker = (
                table.rank or ranks.get(process) or lasting.get((table.attempt, process), process)
            )
            for name, values in columns.items():
                if name.lower() not in COUNTERS | RANKS:
                    same = parts[name, worker].setdefault(bool(table.rank), [])
                    same.append(SeriesPart(table.order, values, counters))
        # A loop may print what it also reports to Ray Train. The longer of the two is drawn.
        return (
            Series.joined(*key, max(by_rank.values(), key=_size)) for key, by_rank in parts.items()
        )

    def _named(self) -> list[tuple[_Table, list[str]]]:
        """A name gets its line's label only where lines with other labels use it too."""
        believed = {(t.names, t.label) for t in self._tables.values() if t.is_believed()}
        tables = [
            table
            for table in self._tables.values()
            if table.is_believed() or (self._attempt > 1 and (table.names, table.label) in believed)
        ]
        # Plain dicts, which the garbage collector need not walk.
        uses: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for table in tables:
            for name in table.names:
                uses[name][table.label] = uses[name].get(table.label, 0) + len(table.order)
        recurring = {name: sum(n > 1 for n in labels.values()) for name, labels in uses.items()}

        def qualified(name: str, label: str) -> str:
            is_main = uses[name][label] > 1 and recurring[name] == 1
            is_clear = name.lower() in COUNTERS | RANKS or names_a_split(name)
            return (
                name if is_main or is_clear or len(uses[name]) == 1 else f"{label} {name}".strip()
            )

        named = [
            (table, [qualified(name, table.label) for name in table.names]) for table in tables
        ]
        _rename_clashes(named)
        return named


def _owner_in(names: tuple[str, ...], numbers: Sequence[float]) -> str | None:
    """Returns text such as "rank 1", if a report says whose it is."""
    if LINE_OWNERS.isdisjoint(names):
        return None
    return " ".join(f"{n} {numbers[at]:g}" for at, n in enumerate(names) if n in LINE_OWNERS)


def _rename_clashes(named: list[tuple[_Table, list[str]]]) -> None:
    """Where two kinds of line still share a name, the later is known by another of its metrics."""
    firsts: dict[tuple[object, ...], _Table] = {}
    for table, names in named:
        verdicts: dict[int, bool] = {}
        for index, name in enumerate(names if table.lines else ()):
            first = firsts.setdefault((name, table.worker, table.rank, table.attempt), table)
            if first is table or name.lower() in COUNTERS | RANKS:
                continue
            if id(first) not in verdicts:
                verdicts[id(first)] = table.clashes_with(first)
            if verdicts[id(first)]:
                other = next((n for n in table.names if n not in first.names), None)
                names[index] = f"{name} (with {other})" if other else f"{name} (2)"


def _size(parts: list[SeriesPart]) -> int:
    return sum(len(part.values) for part in parts)
