"""The task behind a log pane while it shows one worker's own log."""

import asyncio
from collections.abc import Callable

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.health.worker_log import LINES, WorkerLog
from rayjob_widgets.logs.storage.export import export_log
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.workers import Worker
from rayjob_widgets.widgets.core.advice import for_a_form
from rayjob_widgets.widgets.core.hosted import Message
from rayjob_widgets.widgets.core.page_visibility import PageVisibility
from rayjob_widgets.widgets.log_pane.feed import Feed, OnStep

_POLL_SECONDS = 2


class WorkerFeed(Feed):
    def __init__(
        self,
        job: AsyncJob,
        worker: Worker,
        post: Callable[[Message], None],
        visibility: PageVisibility,
    ) -> None:
        super().__init__(post)
        self._job, self._worker, self._visibility = job, worker, visibility
        self._problem = ""

    async def run(self, on_step: OnStep) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._follow())
                while True:
                    self._scan()
                    await self._answer_requests()
                    pauses = [*self._send_what_is_due(), on_step()]
                    if self._is_current:
                        await self._wakeup.wait(min(filter(None, pauses), default=None))
                    await asyncio.sleep(0)
        finally:
            self._document.transcript.close()

    async def _follow(self) -> None:
        log = WorkerLog(self._worker, self._job.inspection.log_of)
        while not self.is_over:
            has_ended = self._job.status.phase.is_final
            try:
                self._document.transcript.add(await log.news(), final=has_ended)
                self._problem = ""
            except RayJobError as error:
                self._problem = for_a_form(error)
            self.is_over = has_ended
            self._wakeup.set()
            await self._visibility.pause(_POLL_SECONDS)

    async def _save(self) -> str:
        rows = self.last_rows(len(self._document.rows))
        content = "".join(f"{plain(row)}\n" for row in rows).encode(errors="replace")
        return await export_log([content], f"{self._job.status.job_id}-{self._worker.pid}")

    def _state(self) -> Message:
        traceback = self._document.first_traceback()
        is_cut = len(self._document.rows) >= LINES * 0.9
        limit = f"At most {LINES:,} earlier lines are read." if is_cut else ""
        return {
            "job": self._job.status.job_id,
            "is_over": self.is_over,
            "notice": self._problem or limit,
            "workers": [],
            "traceback_line": None if traceback is None else traceback + 1,
            "cause_line": None,
        }
