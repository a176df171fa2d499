"""Puts a file's exact values in the place of what the log says of the same quantity."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rayjob_widgets.metrics.attempts import ATTEMPT
from rayjob_widgets.metrics.readings import Row
from rayjob_widgets.metrics.series import Series
from rayjob_widgets.metrics.vocabulary import COUNTERS, RANKS, split_of, without_split

_COMPARED_VALUES, _SEARCHED_STEPS = 20, 100_000
# Names that have nothing in common mean one quantity only if this many values agree.
_LEAST_FOR_STRANGERS = 3
_NO_METRICS = COUNTERS | RANKS | {"worker", ATTEMPT}


@dataclass(frozen=True)
class Merged:
    from_log: list[Series]
    from_files: list[Series]

    @property
    def series(self) -> list[Series]:
        return [*self.from_files, *self.from_log]

    def rows(self, printed: list[Row]) -> list[Row]:
        """Returns the log's rows without what the files have, and then the files' own."""
        replaced = {series.name for series in self.from_files}
        rows = []
        for row in printed:
            kept = {name: value for name, value in row.items() if name not in replaced}
            if len(kept) == len(row) or any(name.lower() not in _NO_METRICS for name in kept):
                rows.append(kept)
        return rows + _rows_of(self.from_files)


def merged(printed: Sequence[Series], recorded: Sequence[Series], *, has_ended: bool) -> Merged:
    """A quantity keeps the log's name and unit, so that runs with and without a file compare."""
    names: dict[str, str] = {}
    dropped, as_percent = set(), set()
    for guess, exact in _twins(printed, recorded):
        if _is_more_complete(guess, exact, has_ended=has_ended):
            dropped.add(exact.name)
        elif _agreeing_values(guess, exact, [100]) and not _agreeing_values(guess, exact, [1]):
            as_percent.add(exact.name)
        names[exact.name] = guess.name
    recorded = [
        replace(series, values=array("d", (100 * value for value in series.values)))
        if series.name in as_percent
        else series
        for series in recorded
    ]
    aliases = {printed_name: name for name, printed_name in names.items() if name != printed_name}
    from_files = [
        replace(series, name=names[series.name], alias=aliases.get(names[series.name]))
        if series.name in names
        else series
        for series in recorded
        if series.name not in dropped
    ]
    taken = {series.name for series in from_files}
    from_log = [
        replace(series, alias=aliases[series.name]) if series.name in aliases else series
        for series in printed
        if series.name not in taken
    ]
    return Merged(from_log, from_files)


def _twins(
    printed: Sequence[Series], recorded: Sequence[Series]
) -> Iterator[tuple[Series, Series]]:
    guesses = {series.name: series for series in reversed(printed)}
    exacts = {series.name: series for series in reversed(recorded)}
    for name in guesses.keys() & exacts.keys():
        yield guesses.pop(name), exacts.pop(name)
    by_family: dict[str, list[Series]] = defaultdict(list)
    for series in guesses.values():
        by_family[without_split(series.name)].append(series)
    for exact in list(exacts.values()):
        split, family = split_of(exact.name), by_family[without_split(exact.name)]
        for guess in sorted(family, key=lambda guess: split_of(guess.name) != split):
            splits = {split, split_of(guess.name)}
            if len(splits) == 1 or (None in splits and _agreeing_values(guess, exact)):
                family.remove(guess)
                yield guesses.pop(guess.name), exacts.pop(exact.name)
                break
    for exact in exacts.values() if len(exacts) * len(guesses) < 10_000 else ():
        for guess in guesses.values():
            if _agreeing_values(guess, exact) >= _LEAST_FOR_STRANGERS:
                yield guesses.pop(guess.name), exact
                break


def _agreeing_values(guess: Series, exact: Series, scales: Sequence[int] = (1, 100)) -> int:
    """Counts the log's first distinct values if all are the file's, rounded or as percentages."""
    shown = guess.values[:_COMPARED_VALUES]
    pairings = [list(zip(shown, exact.values, strict=False))]
    if "step" in guess.axes and "step" in exact.axes:
        at = dict(zip(exact.axes["step"][:_SEARCHED_STEPS], exact.values, strict=False))
        steps = zip(guess.axes["step"], shown, strict=False)
        pairings.append([(value, at[step]) for step, value in steps if step in at])
    for pairs in pairings:
        if any(all(_is_rounding(a, scale * b) for a, b in pairs) for scale in scales) and pairs:
            return len({value for value, _ in pairs})
    return 0


def _is_rounding(shown: float, exact: float) -> bool:
    if not math.isfinite(shown + exact):
        return repr(shown) == repr(exact)
    digits, _, exponent = repr(shown).partition("e")
    unit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    return math.isclose(shown, exact, rel_tol=1e-6, abs_tol=unit * 0.501)


def _is_more_complete(guess: Series, exact: Series, *, has_ended: bool) -> bool:
    """The file may lack an earlier cluster's attempt, or what a killed job had not flushed."""
    attempts, is_longer = guess.counters.get(ATTEMPT, [0]), len(guess.values) > len(exact.values)
    if attempts[0] != attempts[-1] and ATTEMPT not in exact.counters:
        has_steps = "step" in guess.axes and "step" in exact.axes
        return exact.axes["step"][0] > guess.axes["step"][0] if has_steps else is_longer
    return has_ended and is_longer and _agreeing_values(guess, exact) > 1


def _rows_of(recorded: Sequence[Series]) -> list[Row]:
    rows: dict[tuple[object, ...], Row] = {}
    for series in recorded:
        counters = {name: column for name, column in series.counters.items() if name in COUNTERS}
        owner: Row = {"file": series.origin, **({"worker": series.worker} if series.worker else {})}
        seen = Counter[tuple[float, ...]]()
        for value, position in zip(
            series.values, zip(*counters.values(), strict=True), strict=True
        ):
            seen[position] += 1
            key = series.origin, series.worker, *counters, position, seen[position]
            if (row := rows.get(key)) is None:
                row = rows[key] = {**dict(zip(counters, position, strict=True)), **owner}
            row[series.name] = value
    return list(rows.values())
