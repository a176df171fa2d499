"""Describes the trials of a sweep."""

import itertools
import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, Self

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.model.sweep_facts import MAX_TRIALS, Retry
from rayjob_widgets.spec.params import clean_params, described
from rayjob_widgets.spec.quantities import parse_whole

Grid = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]

_EXAMPLE = 'a grid such as {"lr": [0.1, 0.01]}, or a list of dicts such as [{"lr": 0.1}]'


@dataclass(frozen=True, repr=False)
class Trials:
    """For each trial, the parameters that it changes."""

    points: list[dict[str, Any]]
    max_parallel: int | None = None
    retry: Retry | None = None

    @classmethod
    def of(cls, grid: Grid, max_parallel: object) -> Self:
        limit = None if max_parallel is None else parse_whole(max_parallel, "max_parallel", least=1)
        points = _product(grid) if isinstance(grid, Mapping) else _listed(grid, "A sweep")
        if not all(isinstance(point, Mapping) for point in points):
            raise InvalidInputError(f"A sweep takes {_EXAMPLE}.", "params")
        return cls([dict(clean_params(point)) for point in points], limit)

    def as_grid(self) -> dict[str, list[Any]] | None:
        """Returns the grid whose combinations are the points, or None if there is no such grid."""
        shown = [described(point) for point in self.points]
        if any(point.keys() != shown[0].keys() for point in shown):
            return None
        pairs = list(zip(shown, self.points, strict=True))
        grid = {name: {repr(s[name]): point[name] for s, point in pairs} for name in shown[0]}
        is_full = math.prod(map(len, grid.values())) == len({*map(repr, shown)}) == len(shown)
        return {name: list(values.values()) for name, values in grid.items()} if is_full else None


def _product(grid: Mapping[str, Any]) -> list[dict[str, Any]]:
    columns = [_listed(values, f"The parameter {name}") for name, values in grid.items()]
    if not columns:
        raise InvalidInputError(f"The sweep has no parameters. Give {_EXAMPLE}.", "params")
    if (count := math.prod(map(len, columns))) > MAX_TRIALS:
        raise _too_many(f"This grid has {count:,} trials,")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*columns)]


def _listed(values: object, subject: str) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InvalidInputError(f"{subject} needs a list. A sweep takes {_EXAMPLE}.", "params")
    items = list(itertools.islice(values, MAX_TRIALS + 1))
    if len(items) > MAX_TRIALS:
        raise _too_many(f"{subject} has a list that is")
    if not items:
        raise InvalidInputError(f"{subject} has an empty list. Give {_EXAMPLE}.", "params")
    return sorted(items, key=repr) if isinstance(values, Set) else items


def _too_many(subject: str) -> InvalidInputError:
    return InvalidInputError(
        f"{subject} over the limit of {MAX_TRIALS:,} trials. Split it into several sweeps, or "
        "search with Ray Tune inside one job.",
        "params",
    )
