"""What a job uses, and its workers. Each part asks the cluster only while it is open."""

from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from html import escape

import traitlets

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.health.checkup import EVERY_SECONDS
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.workers import Roster, Worker
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.base import JobWidget
from rayjob_widgets.widgets.core.fields import Section
from rayjob_widgets.widgets.core.hosted import Hosted, Message
from rayjob_widgets.widgets.status import resource_charts

_FIRST_LOOKS_SECONDS = 1.0
_NO_WORKERS = "It has no actors or ranks, and no task has failed or run for over 30 seconds."
_MOST_ROWS = 100


class Inspector(JobWidget):
    def __init__(self, job: Job | None, show_log: Callable[[Worker], None]) -> None:
        super().__init__("rjw-inspector")
        self._show_log = show_log
        self._listed: dict[str, Worker] = {}
        self._charts: Hosted | None = None
        self._peaks, self._table = parts.markup("rjw-whole-row"), parts.markup("rjw-whole-row")
        self._chart_box = parts.box("rjw-whole-row rjw-charts")
        self._usage = Section("Resource use", "", self._peaks, self._chart_box)
        self._workers = Section("Workers", "", self._table)
        self._openers = parts.box("rjw-row", self._usage.opener, self._workers.opener)
        self._lay_out(self._openers, self._usage, self._workers, self._feedback)
        for section in (self._usage, self._workers):
            parts.on_edit(section.opener, self._start)
        self.job = job
        self._on_job(None)

    @traitlets.observe("job")
    @parts.on_loop
    def _on_job(self, _change: object) -> None:
        self._peaks.value = self._table.value = self._usage.hint.value = ""
        if self._charts:
            self._charts.update(charts=[])
        parts.set_visible(self, bool(self.job and not async_job(self.job).status.sweep))
        self._start()

    def _start(self) -> None:
        for section, show in {
            self._usage: self._show_usage,
            self._workers: self._show_workers,
        }.items():
            self._cancel(name := section.opener.description)
            if section.opener.value and self.job and not async_job(self.job).status.sweep:
                self._run(name, partial(self._keep_current, async_job(self.job), show))

    async def _keep_current(
        self, job: AsyncJob, show: Callable[[AsyncJob], Awaitable[bool]]
    ) -> None:
        while True:
            has_ended, has_content = job.status.has_ended, await show(job)
            if has_ended:
                return
            await self._clicks.visibility.pause(
                EVERY_SECONDS if has_content else _FIRST_LOOKS_SECONDS
            )

    async def _show_usage(self, job: AsyncJob) -> bool:
        vitals, peaks = await job.inspection.vitals()
        if self._charts is None:
            self._charts = Hosted("charts/static/charts.js")
            self._chart_box.children = [self._charts]
        self._charts.update(charts=resource_charts.charts(vitals), shows_all=True)
        nothing = "Nothing was measured." if job.status.phase.is_final else "No measurement yet."
        self._peaks.value = resource_charts.peaks_html(peaks) or nothing
        self._usage.hint.value = escape(" ".join(await job.inspection.usage_notes(vitals, peaks)))
        return bool(peaks)

    async def _show_workers(self, job: AsyncJob) -> bool:
        try:
            roster = await job.inspection.roster()
        except RayJobError as error:
            self._table.value = parts.warning_html(f"Its workers cannot be listed. {error}")
            return True
        workers, note = _to_show(roster)
        self._listed = {_key(worker): worker for worker in workers}
        self._table.value = _table_html(workers) if workers else _NO_WORKERS
        self._workers.hint.value = note
        return True

    def _on_browser_message(self, message: Message) -> None:
        if "pressed" not in message:
            super()._on_browser_message(message)
        elif worker := self._listed.get(message["pressed"]):
            self._show_log(worker)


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
            f'aria-label="Log of {escape(worker.label)}">Log</button>'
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
