"""The live table of a cluster's jobs."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import traitlets

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.client_arguments import ClientOrCluster, client_and_cluster
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.client.job_client import JobClient, async_client
from rayjob_widgets.client.job_list import GivenJobs, JobList, Listing
from rayjob_widgets.client.kuberay_client import KubeRayClient
from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.formatting import format_count
from rayjob_widgets.model.errors import RayJobError, UnauthorizedError
from rayjob_widgets.widgets.charts.experiment import Experiment
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.base import JobWidget
from rayjob_widgets.widgets.core.console_parts import ConsoleParts
from rayjob_widgets.widgets.core.deferred import is_visible, set_visible
from rayjob_widgets.widgets.core.hosted import Hosted, Message
from rayjob_widgets.widgets.core.sign_in import TokenRow
from rayjob_widgets.widgets.core.table_rows import RowSync, plain_table_html
from rayjob_widgets.widgets.view.job_view import ViewInTable

_REFRESH_SECONDS = 2.0
_AT_ONCE = 4
_MAX_COMPARED = 1000


class JobTable(JobWidget):
    """A cluster's jobs, live, over the status, charts and log of the one that is open.

    ``selected`` holds the ticked jobs, up to 1,000. Setting it opens their comparison.

    Args:
        client: Whose jobs to list. For codeflare-sdk's ``Cluster``, they are its namespace's.
            Or a list of jobs from any clusters, such as ``history()``.

    Raises:
        InvalidInputError: ``client`` is neither a client nor a list of jobs.

    Example:
        >>> JobTable(RayJobClient("http://ray-head.example.com:8265"))
    """

    selected = traitlets.List(traitlets.Instance(Job))
    _console: ConsoleParts | None = None

    def __init__(self, client: ClientOrCluster | Sequence[Job]) -> None:
        is_list = isinstance(client, list | tuple) and all(isinstance(j, Job) for j in client)
        source = (
            cast(Sequence[Job], client) if is_list else client_and_cluster(client, "JobTable")[0]
        )
        super().__init__("rjw-jobs")
        self._wakeup = Wakeup()
        self._rich = Hosted("table/static/table.js", self._on_request)
        self._plain = parts.markup("rjw-plain")
        self._problem = parts.markup()
        # Each of these gets its content when it is first needed.
        self._comparison_box, self._view_box = (
            parts.box("rjw-comparison"),
            parts.box("rjw-open-job"),
        )
        self._comparison: Experiment | None = None
        self._ticked: list[Job] = []
        set_visible(self._comparison_box, False)
        self._token_row = self._console.token_row if self._console else TokenRow()
        self._token_row.signed_in.connect(self._on_sign_in)
        own_row = [] if self._console else [self._token_row]
        self._lay_out(
            self._problem,
            self._plain,
            self._rich,
            self._feedback,
            *own_row,
            self._comparison_box,
            self._view_box,
        )
        self._show_jobs_of(source)

    def _picture(self) -> str:
        """The open job's comes first, since it continues the lines that name that job."""
        view, comparison = (
            "".join(part._picture() for part in box.children)  # noqa: SLF001
            for box in (self._view_box, self._comparison_box)
        )
        heading = "<hr><div><strong>The selected jobs, compared</strong></div>"
        return view + (heading + comparison if comparison else "")

    def _on_sign_in(self) -> None:
        self._clear_error()
        self._wakeup.set()

    @parts.on_loop
    def _show_jobs_of(self, source: JobClient | Sequence[Job]) -> None:
        self._client = async_client(source) if isinstance(source, JobClient) else None
        self._list: Listing = (
            JobList(async_client(source)) if isinstance(source, JobClient) else GivenJobs(source)
        )
        self._clear_error()
        self._rows = RowSync(self._rich)
        self._rich.update(
            removes_clusters=isinstance(source, KubeRayClient), is_in_console=bool(self._console)
        )
        if self.selected:
            self._run("select", partial(self._set_off_loop, "selected", []))
        if self.job:
            self._list.remember(self.job)
        self._run("list", partial(self._keep_current, self._list, self._rows))

    async def _keep_current(self, jobs: Listing, rows: RowSync) -> None:
        is_first, max_age = True, 0.0
        while True:
            began = time.monotonic()
            statuses = await jobs.refresh(max_age)
            await rows.show_jobs(statuses, jobs.now())
            self._plain.value = plain_table_html(statuses.values())
            self._problem.value = self._problem_html(jobs.problem, has_rows=bool(statuses))
            is_refused = isinstance(jobs.problem, UnauthorizedError)
            self._token_row.want(self._problem, self._client if is_refused else None)
            await self._drop_deleted()
            if is_first and self.job is None and (key := jobs.followed_earlier()):
                await self._open(key)
            is_first = False
            if jobs.is_partial:
                continue
            # A long list is asked for less often.
            pause = max(_REFRESH_SECONDS, min(5 * (time.monotonic() - began), 30))
            # Unless something has happened, a list that another view has just fetched will do.
            max_age = 0 if await self._wakeup.wait(pause) else pause * 0.9
            await self._clicks.visibility.arrival()

    async def _drop_deleted(self) -> None:
        kept = [job for job in self.selected if not async_job(job).is_deleted]
        if len(kept) < len(self.selected):
            self._ticked = kept
            await self._set_off_loop("selected", kept)

    def _problem_html(self, problem: RayJobError | None, *, has_rows: bool) -> str:
        is_shown_above = self._console and self._console.shows_failure()
        cause = str(problem) if problem and not is_shown_above else ""
        text = f"These jobs are as last seen. {cause}" if problem and has_rows else cause
        return parts.warning_html(text) if text else ""

    @traitlets.observe("job")
    def _open_view(self, change: Any) -> None:
        if view := self._new_view(change.new):
            traitlets.link((self, "job"), (view, "job"))

    @parts.on_loop
    def _new_view(self, job: Job | None) -> ViewInTable | None:
        if job is None or self._view_box.children or self._is_closed:
            return None
        self._view_box.children = [view := ViewInTable(job, self._console)]
        return view

    @traitlets.observe("job")
    @parts.on_loop
    def _on_job(self, change: Any) -> None:
        set_visible(self._view_box, change.new is not None)
        self._rich.update(open=self._list.remember(change.new) if change.new else None)
        self._cancel("phase")
        if change.new:
            self._run("phase", partial(self._refresh_at_each_phase, async_job(change.new)))

    async def _refresh_at_each_phase(self, job: AsyncJob) -> None:
        """Refreshes the table at each change of phase, so that the row does not lag the panel."""
        changed, shown = Wakeup(), None
        with job.listening(changed.set):
            while True:
                if shown != (state := (job.status.phase, job.is_deleted)):
                    shown = state
                    self._wakeup.set()
                await changed.wait()

    @traitlets.observe("selected")
    def _on_selected(self, change: Any) -> None:
        self._show_selected(change.new)
        if change.new and self.job is None:
            self.job = change.new[0]

    @parts.on_loop
    def _show_selected(self, jobs: list[Job]) -> None:
        self._rich.update(selected=[self._list.remember(job) for job in jobs])
        # Ticks may be meant for Stop or Delete, but code that selects jobs means to compare them.
        self._compare(bool(jobs) and (is_visible(self._comparison_box) or jobs != self._ticked))

    def _compare(self, is_wanted: bool) -> None:
        if is_wanted and self._comparison is None:
            self._comparison = Experiment(partial(setattr, self, "job"), self._clicks.visibility)
            self._comparison_box.children = [self._comparison]
        if self._comparison:
            self._comparison.show(self.selected[:_MAX_COMPARED] if is_wanted else [])
        set_visible(self._comparison_box, is_wanted)
        self._rich.update(is_comparing=is_wanted)

    def _on_request(self, request: Message) -> None:
        keys = request["keys"]
        match request["type"]:
            case "open":
                self._run("open", partial(self._open, keys[0]))
            case "select":
                self._clear_error()
                self._run("select", partial(self._select, keys[:_MAX_COMPARED]))
            case "compare" | "uncompare" as action:
                self._compare(action == "compare")
            case "stop" | "delete" as action:
                self._act(partial(self._apply, action, keys))
        self._rich.post({"type": "received"})

    async def _open(self, key: str) -> None:
        if job := await self._list.job(key):
            await self._set_off_loop("job", job)

    async def _select(self, keys: list[str]) -> None:
        self._ticked = [job for key in keys if (job := await self._list.job(key))]
        await self._set_off_loop("selected", self._ticked)

    async def _apply(self, action: str, keys: list[str]) -> None:
        turns, failures, listing = asyncio.Semaphore(_AT_ONCE), [], self._list

        async def find(key: str) -> Job | None:
            async with turns:
                return await listing.job(key)

        async def apply(job: AsyncJob) -> None:
            async with turns:
                try:
                    await (job.stop() if action == "stop" else job.delete())
                except RayJobError as error:
                    failures.append(error)

        self._show_progress(f"Asking to {action} {format_count(len(keys), 'job')}…")
        jobs = [async_job(job) for job in await asyncio.gather(*map(find, keys)) if job]
        await asyncio.gather(*(apply(job) for job in jobs if not job.status.sweep))
        # Newest first, since a sweep cannot be deleted before its retry.
        sweeps = [job for job in jobs if job.status.sweep]
        for sweep in sorted(sweeps, key=lambda job: job.status.run, reverse=True):
            await apply(sweep)
        self._feedback.value = ""
        self._wakeup.set()
        is_refused = any(isinstance(error, UnauthorizedError) for error in failures)
        self._token_row.want(self, self._client if is_refused else None)
        if failures:
            raise RayJobError(f"Could not {action} {len(failures)} of {len(keys)}. {failures[0]}")
