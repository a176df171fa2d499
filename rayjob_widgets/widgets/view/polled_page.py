"""A tab's page whose content must be asked of the cluster."""

from collections.abc import Callable

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.health.checkup import EVERY_SECONDS
from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.widgets.core.deferred import Box, is_visible
from rayjob_widgets.widgets.core.page_visibility import PageVisibility

_FIRST_SECONDS, _LONGEST_SECONDS = 1.0, 30.0


class PolledPage(Box):
    """While it is not selected, it asks ever more rarely, and only for its tab's label."""

    async def follow(
        self, job: AsyncJob, visibility: PageVisibility, offer: Callable[[str | None], None]
    ) -> None:
        wakeup, pause = Wakeup(), _FIRST_SECONDS

        def on_status() -> None:
            if stage != _stage_of(job):
                wakeup.set()

        with job.listening(on_status):
            while True:
                stage, has_ended = _stage_of(job), job.status.has_ended
                offer(await self._show(job))
                if has_ended:
                    return
                longest = EVERY_SECONDS if is_visible(self) else _LONGEST_SECONDS
                pause = _FIRST_SECONDS if await wakeup.wait(pause) else min(2 * pause, longest)
                await visibility.arrival()

    async def _show(self, job: AsyncJob) -> str | None:
        """Brings the page up to date. Returns its tab's label, or None if it has nothing."""
        raise NotImplementedError


def _stage_of(job: AsyncJob) -> object:
    return job.status.phase, job.status.ray_job_id
