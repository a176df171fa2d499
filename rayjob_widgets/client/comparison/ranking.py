"""A table of runs against their metrics, and the best run by one of those."""

import asyncio
import logging
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.comparison.params import params_of
from rayjob_widgets.metrics.figures import Direction, Summary, direction_of
from rayjob_widgets.metrics.vocabulary import is_loss_or_score
from rayjob_widgets.model.errors import InvalidInputError, RayJobError
from rayjob_widgets.model.status import Phase

READS_AT_ONCE = 8
_NAMED_RUNS, _NAMED_CAUSES = 5, 3

_logger = logging.getLogger(__name__)


def incomplete_runs(named: Iterable[tuple[str, Summary]]) -> list[str]:
    """A sentence for each cause by which runs' metrics may be missing, which names those runs."""
    by_cause: dict[str, list[str]] = {}
    for name, summary in named:
        if summary.note:
            by_cause.setdefault(summary.note, []).append(name)
    groups = list(by_cause.items())
    if others := [name for _, names in groups[_NAMED_CAUSES:] for name in names]:
        groups[_NAMED_CAUSES:] = [("There are further causes.", others)]
    return [
        f"The metrics of {_some_of(names)} may be incomplete, and so may the ranking. {cause}"
        for cause, names in groups
    ]


def _some_of(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_RUNS
    return ", ".join(names[:_NAMED_RUNS]) + (f" and {more:,} more" if more > 0 else "")


async def summaries(jobs: Sequence[AsyncJob]) -> list[Summary]:
    """Returns each job's summary, and logs a warning for those that were not read whole."""
    turns = asyncio.Semaphore(READS_AT_ONCE)

    async def summary(job: AsyncJob) -> Summary:
        async with turns:
            await job.examine()
            return await job.measured.summary()

    found = await asyncio.gather(*map(summary, jobs))
    for sentence in incomplete_runs(zip([job.status.job_id for job in jobs], found, strict=True)):
        _logger.warning("%s", sentence)
    return found


async def result_rows(jobs: Sequence[AsyncJob]) -> list[dict[str, Any]]:
    """Returns a row for each job, all with the same keys. A parameter wins a clash of names."""
    found = await summaries(jobs)
    names = dict.fromkeys(name for summary in found for name in summary.metrics)
    is_lower = {name: direction_of(name, found).is_lower_better for name in names}
    rows = []
    for job, summary in zip(jobs, found, strict=True):
        status = job.status
        params = {name: _as_number(value) for name, value in params_of(status).items()}
        row: dict[str, Any] = {"job_id": status.job_id, "phase": status.phase, **params}
        for name in names:
            if name in params and not is_loss_or_score(name):
                continue
            figures = summary.metrics.get(name)
            row.setdefault(name, figures and figures.last)
            row[f"best_{name}"] = figures and figures.best(is_lower_better=is_lower[name])
        duration = None if status.duration is None else status.duration.total_seconds()
        reason = f"{status.reason} {summary.note}".strip()
        rows.append(
            row | {k: v for k, v in [("seconds", duration), ("reason", reason)] if k not in row}
        )
    return rows


def _as_number(value: Any) -> Any:
    """Converts text such as "1e-3", which a command keeps as typed, to a number for a table."""
    is_number = isinstance(value, str) and re.fullmatch(r"\d+(?:\.\d+)?e-\d{1,2}", value)
    return float(value) if is_number else value


async def best_of(jobs: Sequence[AsyncJob], metric: str, mode: str | None) -> AsyncJob:
    if mode not in {None, "min", "max"}:
        raise InvalidInputError('mode takes "min" or "max".', "mode")
    found = await summaries(jobs)
    is_lower, guess = Direction(mode == "min") if mode else direction_of(metric, found)
    values = {
        job: figures.best(is_lower_better=is_lower) * (1 if is_lower else -1)
        for job, summary in zip(jobs, found, strict=True)
        if (figures := summary.find(metric)) and math.isfinite(figures.least)
    }
    if not values:
        names = ", ".join(dict.fromkeys(name for summary in found for name in summary.metrics))
        hint = (
            f"They have reported: {names}." if names else "Print it, as in loss=0.31, or return it."
        )
        if unread := [summary.note for summary in found if summary.note]:
            hint = f"{len(unread)} of {len(jobs)} could not be read whole. {unread[0]}"
        raise RayJobError(f"No trial has a finite value of {metric!r}. {hint}")
    if guess:
        _logger.warning('%s Pass mode="min" or mode="max" to be sure.', guess)
    return min(values, key=lambda job: (job.status.phase is Phase.FAILED, values[job]))
