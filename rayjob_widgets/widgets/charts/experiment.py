"""Live charts of a job's metrics. Several runs also get a leaderboard, and two a diff."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
from html import escape

from rayjob_widgets.client.comparison.difference import differences
from rayjob_widgets.client.comparison.live import LiveRuns, Run
from rayjob_widgets.client.comparison.ranking import incomplete_runs
from rayjob_widgets.client.comparison.standings import Standings
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.formatting import format_number, shorten
from rayjob_widgets.metrics.charts import ChartSet, Curves
from rayjob_widgets.metrics.series import LINE
from rayjob_widgets.widgets.charts import leaderboard
from rayjob_widgets.widgets.charts.static_chart import charts_html
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.base import JobPart
from rayjob_widgets.widgets.core.hosted import Hosted, Message
from rayjob_widgets.widgets.core.page_visibility import PageVisibility
from rayjob_widgets.widgets.core.table_rows import RowSync

MAX_DRAWN = 40
_PLAIN_METRICS, _PROMPT_REDRAWS, _LONGEST_LINE = 12, 5, 500
# A redraw that costs more is followed by a longer pause, so that cells keep their speed.
_REDRAW_SECONDS, _PAUSE_PER_CPU_SECOND = 0.7, 30


class Experiment(JobPart):
    """``on_label`` gets what a tab for it should say, or None while it has nothing."""

    def __init__(
        self,
        open_job: Callable[[Job], None],
        visibility: PageVisibility,
        on_label: Callable[[str | None], None] = lambda _label: None,
    ) -> None:
        super().__init__("rjw-charts")
        self._open_job, self._visibility, self._on_label = open_job, visibility, on_label
        self._jobs: Sequence[Job] = ()
        self._wakeup, self._asked = Wakeup(), Wakeup()
        self._prompt_redraws = 0
        self._ticked: set[str] = set()
        self._directions: dict[str, bool] = {}
        self._colours: dict[str, int] = {}
        self._standings, self._chart_set = Standings([], {}), ChartSet([])
        self._drawings: list[Message] = []
        self._notes: list[str] = []
        self._compared: object = None
        self._plain = parts.markup("rjw-plain rjw-muted")
        self._difference = parts.markup()
        self._board = Hosted("charts/static/leaderboard.js", self._on_request)
        self._rows = RowSync(self._board)
        self._rich = Hosted("charts/static/charts.js", self._on_request)
        self.children = [self._plain, self._board, self._difference, self._rich, self._feedback]

    def show(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        if "charts" not in self._tasks:
            self._run("charts", self._keep_current)
        self._answer_soon()

    def _answer_soon(self) -> None:
        """Redraws without pacing after a user's request, whose data may take a few redraws."""
        self._prompt_redraws = _PROMPT_REDRAWS
        self._asked.set()
        self._wakeup.set()

    def _picture(self) -> str:
        table = leaderboard.static_html(self._standings) if len(self._standings.runs) > 1 else ""
        notes = "".join(f"<div>{escape(note)}</div>" for note in self._notes)
        return table + charts_html(self._drawings) + notes

    def _on_request(self, request: Message) -> None:
        match request["type"]:
            case "tick":
                self._ticked = set(request["keys"])
            case "direction":
                self._directions = request["is_lower_better"]
            case "zoom":
                lines = self._chart_set.detail(request["name"], *request["range"])
                self._rich.post({**request, "lines": lines})
                return
            case "point":
                self._run("point", partial(self._trace, request))
                return
            case "open":
                for run in self._standings.runs:
                    if run.key == request["key"] and run.job:
                        self._act(partial(asyncio.to_thread, self._open_job, Job(run.job)))
        self._answer_soon()

    async def _trace(self, request: Message) -> None:
        """Says where the value at a point was read."""
        if not (point := self._chart_set.point(request["name"], request["colour"], request["x"])):
            return
        series, index = point
        job = next((run.job for run in self._standings.runs if series in run.series), None)
        answer: Message = {
            "note": f"{series.name} is {series.values[index]!r} there, in {series.origin}."
        }
        if job and LINE in series.counters:
            line = await job.measured.text_of(series, index)
            is_own = [job] == [async_job(shown) for shown in self._jobs]
            answer = {"note": shorten(line, _LONGEST_LINE), "is_line": True, "is_in_pane": is_own}
        self._rich.post({**request, **answer})

    async def _keep_current(self) -> None:
        live, visibility = LiveRuns(self._wakeup.set), self._visibility
        try:
            with visibility.changed.listening(lambda: live.stand_by(not visibility.is_present)):
                while True:
                    began = time.thread_time()
                    subjects = [async_job(job) for job in self._jobs]
                    self._standings = Standings(await live.runs(subjects), self._directions)
                    drawn = self._choose_drawn()
                    live.draw({run.key for run in drawn})
                    await self._draw(drawn, live.notes)
                    await self._asked.wait(self._pause_after(time.thread_time() - began))
                    await self._wakeup.wait(live.pause)
        finally:
            live.close()

    def _pause_after(self, cost: float) -> float:
        self._prompt_redraws -= 1
        if self._prompt_redraws > 0 or not (self._drawings or len(self._standings.runs) > 1):
            return max(_REDRAW_SECONDS / 4, cost)
        return max(_REDRAW_SECONDS, min(cost, 0.5) * _PAUSE_PER_CPU_SECOND)

    def _choose_drawn(self) -> list[Run]:
        """Chooses the runs to draw. Each keeps its colour for as long as it is drawn."""
        runs = self._standings.runs
        wanted = [run for run in runs if run.key in self._ticked] or runs
        drawn = wanted[:MAX_DRAWN]
        self._colours = {r.key: self._colours[r.key] for r in drawn if r.key in self._colours}
        free = (colour for colour in itertools.count() if colour not in self._colours.values())
        for run in drawn:
            if run.key not in self._colours:
                self._colours[run.key] = next(free)
        if len(runs) == 1:
            self._notes = list(filter(None, [runs[0].summary.note]))
        else:
            self._notes = incomplete_runs((leaderboard.short_name(r), r.summary) for r in runs)
        if len(wanted) > len(drawn):
            metric = next(iter(self._standings.metrics), None)
            which = f"best {MAX_DRAWN} by {metric}" if metric else f"first {MAX_DRAWN}"
            self._notes.append(f"Of {len(wanted):,} runs, the {which} are drawn. Tick to choose.")
        return drawn

    async def _draw(self, drawn: list[Run], left_out: list[str]) -> None:
        standings, drawings = self._standings, []
        is_alone = len(standings.runs) == 1
        self._chart_set = ChartSet(
            [
                Curves("" if is_alone else standings.labels[r.key], self._colours[r.key], r.series)
                for r in sorted(drawn, key=lambda run: self._colours[run.key])
            ]
        )
        for drawing in self._chart_set.drawn():
            drawings.append(drawing)
            await asyncio.sleep(0)
        self._drawings = drawings
        self._notes += [*left_out, *self._chart_set.notes]
        notes = self._notes if drawings or not is_alone else left_out
        self._rich.update(charts=drawings, notes=notes)
        columns = leaderboard.columns(standings)
        rows = {} if is_alone else leaderboard.rows(standings, self._colours)
        if not self._rows.show(rows, **columns):
            self._board.update(None, **columns)
        self._plain.value = self._plain_html()
        self._compare(drawn)
        self._on_label(self._label(bool(notes)))

    def _label(self, has_notes: bool) -> str | None:
        if (runs := len(self._standings.runs)) > 1:
            return f"Trials {runs:,}"
        return (
            f"Charts {len(self._drawings):,}" if self._drawings else "Charts" if has_notes else None
        )

    def _plain_html(self) -> str:
        if len(runs := self._standings.runs) != 1:
            return leaderboard.static_html(self._standings) if runs else ""
        latest = itertools.islice(runs[0].summary.metrics.items(), _PLAIN_METRICS)
        return " · ".join(
            f"{escape(name)} {format_number(figures.last)}" for name, figures in latest
        )

    def _compare(self, drawn: list[Run]) -> None:
        pair = sorted(drawn, key=lambda run: self._colours[run.key]) if len(drawn) == 2 else []
        jobs = [run.job for run in pair if run.job]

        async def show() -> None:
            ids = [job.status.job_id for job in jobs]
            self._difference.value = leaderboard.difference_html(ids, await differences(*jobs))

        if self._compared != (state := [(run.key, run.phase.is_final) for run in pair]):
            self._compared, self._difference.value = state, ""
            self._cancel("difference")
            if len(jobs) == 2:
                self._run("difference", show)
