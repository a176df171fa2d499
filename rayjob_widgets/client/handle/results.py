"""What a user can get back from one job: its value and its files."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rayjob_widgets.client.handle.binding import Binding
from rayjob_widgets.client.results.checkpoints import require_checkpoints, require_entries
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.results.transfer import DamagedPartError
from rayjob_widgets.client.results.value import PickledValue, fetch_value
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import FilesGoneError, RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.runs.report import OutputFile
from rayjob_widgets.secrets.masking import has_mask
from rayjob_widgets.spec.job_fields import given_fields, is_call, job_secrets
from rayjob_widgets.spec.lowering import with_params
from rayjob_widgets.tracing import ignoring

_CHECKPOINT_TRIES = 3


class JobResults:
    def __init__(
        self, binding: Binding, wait: Callable[[float | None], Awaitable[JobState]]
    ) -> None:
        self._binding, self._wait = binding, wait

    @property
    def may_exist(self) -> bool:
        """Whether a runner has had the chance to leave any."""
        status = self._binding.status
        return status.has_runner and self._binding.watcher.backend.logs.exists(status)

    def open(self) -> Results:
        """The run's report and saved copies, which all its handles share."""
        return self._binding.connection.tracker.results(self._binding.open())

    async def are_expected(self) -> bool:
        with ignoring(RayJobError):
            spec = (await self._binding.resubmitter().request()).spec
            return bool(spec.outputs) or is_call(spec)
        return False

    async def secrets(self) -> list[str] | None:
        """None if the job has any that are no longer known, and so cannot be masked."""
        with ignoring(RayJobError):
            request = await self._binding.resubmitter().request()
            points = request.trials.points if request.trials else [{}]
            if not has_mask([given_fields(request.spec), points]):
                specs = (with_params(request.spec, point) for point in points)
                return list({secret for spec in specs for secret in job_secrets(spec)})
        return None

    async def files(self, warn: Callable[[str], None]) -> list[OutputFile]:
        """``warn`` hears of all that is missing."""
        await self._binding.use().refresh()
        report = await self.open().report()
        for note in report.notes:
            warn(note)
        return [file for file in report.files if file.is_users]

    async def download(
        self, folder: Path, feedback: Feedback, *, overwrite: bool
    ) -> list[OutputFile]:
        with self._showing_transfer(feedback) as results:
            if not (files := await self.files(feedback.warn)):
                warning = "No files came back."
                if self._binding.status.phase is Phase.SUCCEEDED:
                    warning += " Name those that should in outputs=[...]."
                feedback.warn(warning)
            await results.download(files, folder, overwrite=overwrite)
        return files

    async def download_checkpoint(
        self, folder: Path, feedback: Feedback, *, overwrite: bool
    ) -> list[OutputFile]:
        """If the job replaces its checkpoint meanwhile, the folder ends up with the new one."""
        require_checkpoints(await self._binding.use().refresh())
        with self._showing_transfer(feedback) as results:
            checkpoint = require_entries(await results.checkpoint(), self._binding.status)
            for tries_left in reversed(range(_CHECKPOINT_TRIES)):
                try:
                    await results.download(checkpoint.files, folder, overwrite=overwrite)
                    break
                except (FilesGoneError, DamagedPartError):
                    newer = await results.checkpoint()
                    if not tries_left or newer.entries == checkpoint.entries:
                        raise
                    for name in {f.name for f in checkpoint.files} - {f.name for f in newer.files}:
                        (folder / name).unlink(missing_ok=True)
                    checkpoint, overwrite = newer, True
        if checkpoint.warning:
            feedback.warn(checkpoint.warning)
        if checkpoint.links:
            links = shorten(", ".join(checkpoint.links))
            feedback.warn(f"Left out, since they are links, or logs on a volume: {links}.")
        return checkpoint.files

    async def value(self, timeout: float | None, feedback: Feedback) -> PickledValue:
        with self._showing_transfer(feedback) as results:
            return await fetch_value(results, await self._wait(timeout))

    @contextmanager
    def _showing_transfer(self, feedback: Feedback) -> Iterator[Results]:
        results = self.open()
        with results.changed.listening(lambda: feedback.progress(str(results.transfer or ""))):
            yield results
