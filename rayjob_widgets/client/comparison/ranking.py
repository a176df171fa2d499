"""A table of runs against their metrics, and the best run by one of those."""

import asyncio
import math
import re
from collections.abc import Sequence
from typing import Any

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.comparison.params import params_of
from rayjob_widgets.errors import InvalidInputError, RayJobError
from rayjob_widgets.logs.analysis.figures import Summary
from rayjob_widgets.logs.analysis.vocabulary import is_lower_better
from rayjob_widgets.status import Phase

READS_AT_ONCE = 8


async def summaries(jobs: Sequence[AsyncJob]) -> list[Summary]:
    turns = asyncio.Semaphore(READS_AT_ONCE)

    async def summary(job: AsyncJob) -> Summary:
        async with turns:
            await job.examine()
            return await job.measured.summary()

    return await asyncio.gather(*map(summary, jobs))


async def result_rows(jobs: Sequence[AsyncJob]) -> list[dict[str, Any]]:
    """All rows have the same keys. A parameter keeps its name, whatever else has it too."""
    found = await summaries(jobs)
    names = dict.fromkeys(name for summary in found for name in summary.metrics)
    rows = []
    for job, summary in zip(jobs, found, strict=True):
        status = job.status
        params = {name: _as_number(value) for name, value in params_of(status).items()}
        row: dict[str, Any] = {"job_id": status.job_id, "phase": status.phase, **params}
        for name in (each for each in names if each not in params):
            figures = summary.metrics.get(name)
            row[name] = figures and figures.last
            row[f"best_{name}"] = figures and figures.best(is_lower_better=is_lower_better(name))
        duration = None if status.duration is None else status.duration.total_seconds()
        reason = f"{status.reason} {summary.note}".strip()
        rows.append(
            row | {k: v for k, v in [("seconds", duration), ("reason", reason)] if k not in row}
        )
    return rows


def _as_number(value: Any) -> Any:
    """A typed 1e-3 stays text for its command, and belongs with the other numbers in a table."""
    is_number = isinstance(value, str) and re.fullmatch(r"\d+(?:\.\d+)?e-\d{1,2}", value)
    return float(value) if is_number else value


async def best_of(jobs: Sequence[AsyncJob], metric: str, mode: str | None) -> AsyncJob:
    if mode not in {None, "min", "max"}:
        raise InvalidInputError('mode takes "min" or "max".', "mode")
    is_lower = mode == "min" if mode else is_lower_better(metric)
    found = await summaries(jobs)
    values = {
        job: figures.best(is_lower_better=is_lower) * (1 if is_lower else -1)
        for job, summary in zip(jobs, found, strict=True)
        if (figures := summary.metrics.get(metric)) and math.isfinite(figures.least)
    }
    if not values:
        names = ", ".join(dict.fromkeys(name for each in found for name in each.metrics))
        hint = (
            f"They have reported: {names}." if names else "Print it, as in loss=0.31, or return it."
        )
        raise RayJobError(f"No trial has a finite value of {metric!r}. {hint}")
    return min(values, key=lambda job: (job.status.phase is Phase.FAILED, values[job]))
