"""The ways to run a job again. ``Job`` and the widgets are thin users of this."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.submit.earlier_runs import read_resumed
from rayjob_widgets.client.submit.preflight import capacity_problems
from rayjob_widgets.client.submit.resubmitting import Files
from rayjob_widgets.client.submit.submitting import Feedback, Submitted
from rayjob_widgets.client.submit.variant import Variant
from rayjob_widgets.model.errors import InvalidInputError, RayJobError
from rayjob_widgets.model.sweep_facts import Retry
from rayjob_widgets.tracing import ignoring


class AsyncRerun:
    def __init__(self, job: AsyncJob) -> None:
        self._job, self._binding = job, job.binding

    async def changed_files(self, feedback: Feedback) -> str:
        changed = await self._binding.resubmitter().changed_files(feedback)
        return str(changed) if changed else ""

    async def changes_to_ask_about(self, feedback: Feedback) -> str:
        """The files that have changed, if ``resubmit`` would by default run the old ones."""
        return "" if self._binding.origin.request else await self.changed_files(feedback)

    async def has_original_files(self, *, resume: bool) -> bool:
        """False if the cluster is known to have lost the files that the job ran with."""
        return await self._binding.resubmitter().has_original_files(resume=resume)

    async def resubmit(
        self,
        files: Files | None,
        feedback: Feedback,
        params: Mapping[str, Any] | None = None,
        *,
        resume: bool = False,
    ) -> AsyncJob:
        again = self._binding.resubmitter()
        if resume:
            resumed = await read_resumed(again.watcher, self._job.results.open(), feedback.warn)
            again = replace(again, resumed=resumed)
        running = again.run_with(params, files, feedback) if params else again.run(files, feedback)
        return self._handle(await running)

    async def retry(self, retry: Retry, files: Files | None, feedback: Feedback) -> AsyncJob:
        """Run only some of a sweep's trials."""
        again = replace(self._binding.resubmitter(), retry=retry)
        return self._handle(await again.run(files or "original", feedback))

    async def is_possible(self, variant: Variant) -> bool:
        """False if that cluster would be refused, as by its profile or for the job's needs."""
        kuberay = self._binding.use().backend.kuberay
        with ignoring(RayJobError):  # The submit will say what is wrong.
            if kuberay and variant.remedy:
                request = await self._job.request()
                try:
                    if placement := variant.of_placement(request.placement):
                        cluster = (await kuberay.review(placement))[0].cluster
                        return not await capacity_problems(request.first_spec, None, cluster)
                except InvalidInputError:
                    return False
        return True

    async def submit_variant(self, variant: Variant, feedback: Feedback) -> AsyncJob:
        """If the job has not ended, the new one takes its place."""
        new = self._handle(await self._binding.resubmitter().run_variant(variant, feedback))
        if not self._job.status.phase.is_final:
            try:
                await self._job.stop()
            except RayJobError as error:
                feedback.warn(f"{self._job.status.job_id} was not stopped. {error}")
        return new

    def _handle(self, submitted: Submitted) -> AsyncJob:
        return AsyncJob.of(submitted, self._binding.origin.local)
