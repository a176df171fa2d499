"""A job's actors, ranks, and tasks that have failed or run for long."""

import logging
from collections import Counter
from html import escape

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.workers import Roster, Worker
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import is_visible
from rayjob_widgets.widgets.view.polled_page import PolledPage

_NO_WORKERS = "It has no actors or ranks, and no task has failed or run for over 30 seconds."
_MOST_ROWS = 100

_logger = logging.getLogger(__name__)


class WorkersPage(PolledPage):
    def __init__(self) -> None:
        # By the key that each one's Log button sends.
        self.listed: dict[str, Worker] = {}
        self._table, self._note = parts.markup(), parts.markup("rjw-muted")
        super().__init__([self._table, self._note], _dom_classes=["rjw-page"])

    async def _show(self, job: AsyncJob) -> str | None:
        try:
            roster = await job.inspection.roster()
        except RayJobError as error:
            _logger.debug("The workers of %s cannot be listed: %s", job.status.job_id, error)
            self._table.value = parts.warning_html(f"Its workers cannot be listed. {error}")
            return "Workers" if self.listed or job.status.ray_job_id else None
        workers, self._note.value = _to_show(roster)
        self.listed = {_key(worker): worker for worker in workers}
        self._table.value = _table_html(workers) if workers else _NO_WORKERS
        if not workers:
            return "Workers" if is_visible(self) else None
        failed = sum(worker.has_failed for worker in roster.workers)
        count = f"{len(roster.workers):,}{'+' if roster.unlisted else ''}"
        return f"Workers {count}, {failed:,} failed" if failed else f"Workers {count}"

    def clear(self) -> None:
        self.listed, self._table.value, self._note.value = {}, "", ""


def _to_show(roster: Roster) -> tuple[list[Worker], str]:
    """Chooses the rows, with a limit for each state, so that failures hide no live actor."""
    counts, shown = Counter[tuple[str, str]](), []
    for worker in roster.workers:
        counts[worker.kind, worker.state] += 1
        if worker.kind == "Rank" or counts[worker.kind, worker.state] <= _MOST_ROWS:
            shown.append(worker)
    notes = [
        f"Only {_MOST_ROWS} of {count:,} {kind.lower()}s in the state {state} are shown."
        for (kind, state), count in counts.items()
        if count > _MOST_ROWS and kind != "Rank"
    ]
    if roster.unlisted:
        notes.append(f"Ray has {roster.unlisted:,} more actors or tasks, which were not read.")
    return shown, escape(" ".join([*notes, "The dashboard has all."])) if notes else ""


def _key(worker: Worker) -> str:
    return f"{worker.kind}/{worker.node_id}/{worker.label}"


def _table_html(workers: list[Worker]) -> str:
    rows, has_nodes = "", any(worker.node_name for worker in workers)
    for worker in workers:
        log = (
            f'<button type="button" class="rjw-link" data-press="{escape(_key(worker))}" '
            f'aria-label="Show log of {escape(worker.label)}">Show log</button>'
        )
        css_class = "rjw-failed" if worker.has_failed else ""
        state = f'<span class="{css_class}">{escape(worker.state)}</span>'
        cells = [
            escape(worker.name),
            worker.kind,
            state,
            *([escape(worker.node_name or "")] if has_nodes else []),
            worker.pid or "",
            log if worker.pid else "",
            escape(worker.note),
        ]
        rows += f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
    names = ["Name", "Kind", "State", *(["Node"] if has_nodes else []), "PID", "Log", "Note"]
    titles = "".join(f"<th>{name}</th>" for name in names)
    return (
        '<div class="rjw-sheet" tabindex="0" role="region" aria-label="Workers">'
        f"<table><thead><tr>{titles}</tr></thead><tbody>{rows}</tbody></table></div>"
    )
