"""Sends a table's rows as a large part that seldom changes, and a small one of changes.

Both are state, so a reloaded page has them even while the kernel is busy.
"""

import asyncio
import heapq
from collections.abc import Iterable, Mapping
from datetime import datetime
from html import escape

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.state import JobState
from rayjob_widgets.widgets.core.hosted import Hosted
from rayjob_widgets.widgets.core.status_text import phase_html

_MAX_CHANGES = 200
_PLAIN_ROWS = 5

Row = list[object]


class RowSync:
    def __init__(self, host: Hosted) -> None:
        self._host = host
        self._base: dict[str, Row] = {}
        self._changes: dict[str, Row | None] = {}
        host.update(bulk={}, changes={})

    def show(self, rows: dict[str, Row], **state: object) -> bool:
        """Returns whether anything was sent. ``state`` goes with it."""
        changes: dict[str, Row | None] = dict.fromkeys(self._base.keys() - rows.keys())
        changes |= {key: row for key, row in rows.items() if self._base.get(key) != row}
        if len(changes) > _MAX_CHANGES:
            self._base, self._changes = rows, {}
            self._host.update(bulk=rows, changes={}, **state)
        elif changes != self._changes:
            self._changes = changes
            self._host.update(None, changes=changes, **state)
        else:
            return False
        return True

    async def show_jobs(self, statuses: Mapping[str, JobState], now: datetime | None) -> None:
        """``now`` is by the cluster's clock, from which the browser counts durations."""
        rows = await asyncio.to_thread(
            lambda: {key: _row(status) for key, status in statuses.items()}
        )
        if now and not all(status.phase.is_final for status in statuses.values()):
            self._host.set_clock(now)
        self.show(rows)


def _row(status: JobState) -> Row:
    """Returns a job's row. A running job has no duration, since the browser counts that."""
    is_still = status.phase.is_final or status.is_saved_copy or status.connection_error
    seconds = status.duration.total_seconds() if is_still and status.duration is not None else None
    name = "" if status.job_id.startswith(status.name) else shorten(status.name, 100)
    entrypoint = shorten(status.entrypoint, 200)
    started = status.run[0]
    return [
        status.job_id,
        name,
        str(status.phase),
        started,
        seconds,
        entrypoint,
        status.is_saved_copy,
        status.holds_cluster,
        status.sweep.count if status.sweep else 0,
    ]


def plain_table_html(statuses: Iterable[JobState]) -> str:
    """Returns a short list of jobs, for a page where anywidget has not loaded."""
    lines = [
        f"<div>{phase_html(status.phase)} <code>{escape(status.job_id)}</code></div>"
        for status in heapq.nlargest(_PLAIN_ROWS, statuses, key=lambda status: status.run)
    ]
    note = '<div class="rjw-muted">The newest jobs. Reload the page for the whole table.</div>'
    return "".join([*lines, note]) if lines else ""
