"""Everything that can be done with one job. ``Job`` and the widgets are thin users of this."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from rayjob_widgets.backends.base import Backend, Endpoint, JobBackend
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.clusters import signing_in
from rayjob_widgets.client.clusters.target import Target
from rayjob_widgets.client.connection import Connection, connection_to
from rayjob_widgets.client.health.remarks import on_peaks
from rayjob_widgets.client.health.stack_groups import stacks_text
from rayjob_widgets.client.inspection import Inspection
from rayjob_widgets.client.logs import text
from rayjob_widgets.client.logs.follower import Reader
from rayjob_widgets.client.logs.head import read_head
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.results.value import PickledValue, fetch_value
from rayjob_widgets.client.status.watcher import Interest, Watcher
from rayjob_widgets.client.submit.resubmitting import Files, Resubmitter
from rayjob_widgets.client.submit.submitting import Feedback, Submitted
from rayjob_widgets.client.submit.variant import Variant
from rayjob_widgets.client.sweeps.board import Board
from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.client.tracking.job_metrics import JobMetrics
from rayjob_widgets.diagnosis.diagnose import Diagnosis
from rayjob_widgets.metrics.readings import Row
from rayjob_widgets.model.errors import (
    InvalidInputError,
    JobNotFoundError,
    RayJobError,
    UnreachableError,
    WaitTimeoutError,
)
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.model.sweep_facts import Retry
from rayjob_widgets.model.vitals import Vitals
from rayjob_widgets.remote.rayjob_sweep import trial_id
from rayjob_widgets.runs.report import OutputFile
from rayjob_widgets.runs.request import Request, portable_spec
from rayjob_widgets.secrets.masking import MASK, texts_in
from rayjob_widgets.spec.cluster.capacity import Usage, WorkDone
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_fields import given_fields, is_call, job_secrets
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.sweep import Trials
from rayjob_widgets.tracing import ignoring

_SAVE_SECONDS = 30

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Origin:
    """How a handle finds its cluster."""

    # Called on the loop, at the first need.
    endpoint: Callable[[], Endpoint[Backend]]
    # For a job of a local cluster: where it can run again.
    local: Target[Backend] | None = None
    # Known if the job was submitted through this handle.
    request: Request | None = None
    # False for a job that was only listed.
    is_opened: bool = True
    # For a handle with no client of its own: what to try in place of credentials that do not work.
    renewal: Callable[[], Endpoint[Backend] | None] | None = None


class AsyncJob:
    """``status`` may be read from any thread. All else belongs to the running loop."""

    def __init__(self, status: JobState, origin: Origin) -> None:
        self._first_status = status
        self._origin = origin
        self._bound: tuple[Connection[Backend], Watcher] | None = None

    @classmethod
    def on(cls, connection: Connection[Backend], watcher: Watcher, origin: Origin) -> "AsyncJob":
        job = cls(watcher.status, origin)
        job._bound = connection, watcher
        return job

    @classmethod
    def of(cls, submitted: Submitted, local: Target[Backend] | None) -> "AsyncJob":
        connection, watcher = submitted.connection, submitted.watcher
        origin = Origin(lambda: watcher.backend.endpoint, local, submitted.request)
        return cls.on(connection, watcher, origin)

    @property
    def status(self) -> JobState:
        """The last known one."""
        return self._bound[1].status if self._bound else self._first_status

    @property
    def address(self) -> str:
        return self.status.address

    @property
    def is_refused(self) -> bool:
        """Whether the cluster turned down the credentials when it was last asked."""
        return self._watcher.is_refused

    @property
    def diagnosis(self) -> Diagnosis | None:
        return self._watcher.diagnosis

    @property
    def is_deleted(self) -> bool:
        return self._watcher.is_deleted

    @property
    def is_local(self) -> bool:
        return self._watcher.is_ephemeral

    @property
    def url(self) -> str | None:
        """Its page on the dashboard."""
        is_gone = self.is_deleted or self.status.is_saved_copy or self.status.phase is Phase.LOST
        return None if is_gone else self._backend.job_url(self.status)

    @property
    def stop_warning(self) -> str:
        return self._backend.stop_warning(self.status)

    @property
    def can_suspend(self) -> bool:
        return self._backend.can_suspend(self.status)

    @property
    def reattach_code(self) -> str:
        method = "sweep" if self.status.sweep else "job"
        return f"{self._backend.endpoint.client_code()}.{method}({self.status.job_id!r})"

    def now(self) -> datetime:
        """By the cluster's clock."""
        return self._backend.clock.now()

    def live_status(self) -> JobState:
        """The last known status, whose duration runs on while the cluster answers."""
        status = self._watcher.status
        is_still = status.phase.is_final or status.connection_error or status.is_saved_copy
        return status if is_still else replace(status, seen_at=self.now())

    def stages(self) -> list[tuple[str, float]]:
        return self._watcher.timeline.stages(self.live_status())

    def listening(self, listener: Callable[[], None]) -> AbstractContextManager[None]:
        """Inside this block, ``listener`` hears of each new status."""
        return self._watcher.changed.listening(listener)

    def shown(self) -> AbstractContextManager[None]:
        """Inside this block, the status and its reason are kept fresh."""
        return self._opened().watched(Interest.SHOWN)

    def open(self) -> None:
        """Have the job recorded, and followed slowly to its end."""
        self._opened()

    def follow_log(self, *, wants_preview: bool = False) -> AbstractContextManager[Reader]:
        return self._connection.followers.follow(self._opened(), wants_preview=wants_preview)

    async def refresh(self) -> JobState:
        return await self._watcher.refresh()

    async def sign_in(self, token: str) -> None:
        await signing_in.sign_in(self._backend.endpoint, token)

    async def examine(self) -> None:
        """Find out why a failed job failed, unless that is known."""
        await self._watcher.examine()

    async def wait(self, timeout: float | None = None) -> JobState:
        watcher, wakeup, warned_of = self._opened(), Wakeup(), None
        try:
            async with asyncio.timeout(timeout) as limit:
                if watcher.status.phase is Phase.LOST:
                    await watcher.refresh()
                with watcher.watched(Interest.WAITING), self.listening(wakeup.set):
                    while not (status := watcher.status).phase.is_final:
                        if (problem := status.connection_error) and problem != warned_of:
                            _logger.warning("Still waiting for job %s: %s", status.job_id, problem)
                            warned_of = problem
                        await wakeup.wait()
        except TimeoutError:
            if not (status := watcher.status).phase.is_final:
                raise WaitTimeoutError(
                    f"Job {status.job_id!r} is still {status.phase} after {timeout} s. "
                    f"{status.connection_error or status.reason} Wait again, or stop it."
                ) from None
        await watcher.examine()
        with ignoring(TimeoutError):  # The reason then says that a node has stopped answering.
            async with asyncio.timeout_at(limit.when()):
                await watcher.await_verdict()
        await self._connection.tracker.grace(watcher)
        return watcher.status

    async def logs(self) -> str:
        await self._opened().refresh()
        async with self._connection.followers.caught_up(self._watcher) as (follower, gap):
            return text.whole(follower, gap)

    async def tail(self) -> AsyncGenerator[str, None]:
        if self._opened().status.phase is Phase.LOST:
            await self.refresh()
        with self.follow_log() as reader:
            async with aclosing(text.tail(reader)) as pieces:
                async for piece in pieces:
                    yield piece

    async def metrics(self) -> list[Row]:
        await self._opened().refresh()
        log = await self.measured.read()
        if notes := " ".join(log.notes):
            _logger.warning("These metrics may be incomplete. The log says: %s", notes)
        return await asyncio.to_thread(log.rows) if self.status.has_ended else log.rows()

    async def stacks(self) -> str:
        await self._refresh_to_inspect()
        if self.status.connection_error and not self.status.has_ended:
            raise UnreachableError(self.status.connection_error)
        return stacks_text(*await self.inspection.stacks())

    async def usage(self, warn: Callable[[str], None]) -> Vitals:
        """``warn`` hears of all that is missing."""
        await self._refresh_to_inspect()
        vitals, peaks = await self.inspection.vitals()
        problem = None if self.status.has_ended else self.status.connection_error
        if problem and not vitals.series:
            raise UnreachableError(problem)
        if problem:
            warn(f"These are the last measurements that were seen. {problem}")
        for note in await self.inspection.usage_notes(vitals, peaks):
            warn(note)
        if not vitals.series and (highest := on_peaks(peaks)):
            warn(highest)
        return vitals

    async def _refresh_to_inspect(self) -> None:
        if (await self._opened().refresh()).sweep:
            raise InvalidInputError(
                f"{self.status.job_id} only coordinates a sweep. Ask one of its trials, such as "
                f"{trial_id(self.status.job_id, 1)}."
            )

    @property
    def measured(self) -> JobMetrics:
        return self._connection.metrics(self._watcher)

    @property
    def board(self) -> Board:
        """Of a sweep."""
        return self._connection.trials(self._opened()).board

    def trials(self) -> list["AsyncJob"]:
        """Those that this sweep's job runs."""
        connection, request = self._connection, self._origin.request

        def handle(watcher: Watcher) -> AsyncJob:
            trial = watcher.status.trial
            own = request.of_trial(trial.number) if request and trial else None
            return self.on(connection, watcher, replace(self._origin, request=own, is_opened=False))

        return list(map(handle, connection.trials(self._opened()).watchers()))

    async def neighbour(self, job_id: str) -> "AsyncJob":
        """Another job of the same cluster."""
        watcher = await self._connection.open(job_id)
        return self.on(self._connection, watcher, replace(self._origin, request=None))

    async def activity(self) -> tuple[WorkDone | None, Usage]:
        """How far a running job has got, and how busy its cluster is."""
        status, work = self.status, None
        view = await self._backend.cluster_view(status.cluster)
        if status.has_runner:
            with ignoring(RayJobError):
                head = await read_head(self._backend.logs, status, with_tail=False)
                work = head.progress if head else None
        if status.ray_job_id and not work:
            work = await view.work_done(status.ray_job_id)
        return work, await view.usage()

    @property
    def has_results(self) -> bool:
        """Whether a runner has had the chance to leave any."""
        return self.status.has_runner and self._backend.logs.exists(self.status)

    async def secrets(self) -> list[str] | None:
        """None if the job has any that are no longer known, and so cannot be masked."""
        with ignoring(RayJobError):
            spec = (await self._resubmitter.request()).spec
            if not any(MASK in text for text in texts_in(given_fields(spec))):
                return job_secrets(spec)
        return None

    async def expects_results(self) -> bool:
        with ignoring(RayJobError):
            spec = (await self._resubmitter.request()).spec
            return bool(spec.outputs) or is_call(spec)
        return False

    @property
    def results(self) -> Results:
        return self._connection.tracker.results(self._opened())

    @property
    def inspection(self) -> Inspection:
        return Inspection(self._watcher, self.results)

    async def files(self, warn: Callable[[str], None]) -> list[OutputFile]:
        """``warn`` hears of all that is missing."""
        await self.refresh()
        report = await self.results.report()
        for note in report.notes:
            warn(note)
        return [each for each in report.files if each.is_users]

    async def download(self, folder: Path, feedback: Feedback, *, overwrite: bool) -> None:
        with self._showing_transfer(feedback) as results:
            if not (files := await self.files(feedback.warn)):
                fix = " Name those that should in outputs=[...]."
                feedback.warn("No files came back." + fix * (self.status.phase is Phase.SUCCEEDED))
            await results.download(files, folder, overwrite=overwrite)

    async def value(self, timeout: float | None, feedback: Feedback) -> PickledValue:
        with self._showing_transfer(feedback) as results:
            return await fetch_value(results, await self.wait(timeout))

    @contextmanager
    def _showing_transfer(self, feedback: Feedback) -> Iterator[Results]:
        results = self.results
        with results.changed.listening(lambda: feedback.progress(str(results.transfer or ""))):
            yield results

    async def held_cluster(self) -> str | None:
        """Describes an ended job's own cluster, if that is still there."""
        return None if self.is_deleted else await self._backend.held_cluster(self.status)

    async def stop(self) -> bool:
        """False means that there was nothing to stop."""
        watcher = self._opened()
        if (status := await watcher.refresh()).phase.is_final:
            if status.rayjob.may_still_run and not watcher.is_deleted:
                with ignoring(JobNotFoundError):
                    await self._backend.stop(status)
            return False
        await self._save_log()
        if pending := await self._backend.stop(watcher.status):
            watcher.observe_stop(pending)
        await watcher.refresh()
        return pending is not None

    async def set_suspended(self, is_suspended: bool) -> JobState:
        status = await self._opened().refresh()
        if status.phase.is_final:
            raise RayJobError(f"Job {status.job_id!r} has ended. resubmit() runs it again.")
        if not self.can_suspend:
            raise RayJobError(
                "Only a RayJob with its own cluster, outside a queue and with at most 1 MB of "
                "files, can be suspended and resumed. Stop it, and submit it again later."
            )
        if is_suspended:
            await self._save_log()
        await self._backend.set_suspended(status, is_suspended)
        return await self.refresh()

    async def forget(self) -> None:
        await self._connection.forget(self._watcher, Phase.LOST)

    async def delete(self) -> None:
        watcher, asked_at = self._watcher, loop_time()
        try:
            # Never delete a later job that has taken the id.
            status = await self._backend.status(self.status.job_id, self.status)
            if watcher.is_about(status):
                watcher.observe_listed(status, asked_at)
                if status.sweep:
                    await self._connection.trials(watcher).delete()
                # An end is final, even if a queue has since taken the RayJob back.
                await self._backend.delete(watcher.status if watcher.status.has_ended else status)
        except RayJobError as error:
            if not watcher.means_gone(error):
                raise
            watcher.observe_failure(error, asked_at)
        await self._connection.forget(watcher, Phase.STOPPED)

    async def spec(self) -> JobSpec:
        return portable_spec(await self._resubmitter.request())

    async def params(self) -> dict[str, Any]:
        return await self._resubmitter.params()

    async def planned_trials(self) -> Trials | None:
        return (await self._resubmitter.request()).trials

    async def placement(self) -> Placement | None:
        """None for a job on a dashboard, and for a RayJob whose own cluster is not on record."""
        return (await self._resubmitter.request()).placement

    async def changes_to_ask_about(self, feedback: Feedback) -> str:
        """The files that have changed, if ``resubmit`` would by default run the old ones."""
        return "" if self._origin.request else await self.changed_files(feedback)

    async def resubmit(
        self, files: Files | None, feedback: Feedback, params: Mapping[str, Any] | None = None
    ) -> "AsyncJob":
        again = self._resubmitter
        running = again.run_with(params, files, feedback) if params else again.run(files, feedback)
        return self.of(await running, self._origin.local)

    async def retry(self, retry: Retry, files: Files | None, feedback: Feedback) -> "AsyncJob":
        again = replace(self._resubmitter, retry=retry)
        return self.of(await again.run(files or "original", feedback), self._origin.local)

    async def changed_files(self, feedback: Feedback) -> str:
        changed = await self._resubmitter.changed_files(feedback)
        return str(changed) if changed else ""

    async def submit_variant(self, variant: Variant, feedback: Feedback) -> "AsyncJob":
        """If this job has not ended, the new one takes its place."""
        job = self.of(await self._resubmitter.run_variant(variant, feedback), self._origin.local)
        if not self.status.phase.is_final:
            try:
                await self.stop()
            except RayJobError as error:
                feedback.warn(f"{self.status.job_id} was not stopped. {error}")
        return job

    @property
    def _resubmitter(self) -> Resubmitter:
        return Resubmitter(self._watcher, self._origin.request, self._origin.local)

    @property
    def _connection(self) -> Connection[Backend]:
        return self._binding()[0]

    @property
    def _watcher(self) -> Watcher:
        return self._binding()[1]

    @property
    def _backend(self) -> JobBackend:
        return self._watcher.backend

    def _binding(self) -> tuple[Connection[Backend], Watcher]:
        """A handle from the history is bound at its first use, and any is bound anew by a fork."""
        if self._bound is None or self._bound[0].loop is not asyncio.get_running_loop():
            endpoint = self._bound[1].backend.endpoint if self._bound else self._origin.endpoint()
            connection = connection_to(endpoint)
            self._bound = connection, connection.watcher_for(self.status)
            if self._origin.is_opened:
                connection.tracker.keep(self._bound[1])
        watcher, renewal = self._bound[1], self._origin.renewal
        is_unproven = watcher.is_refused or watcher.status.is_saved_copy
        if renewal and is_unproven and not watcher.was_submitted_here and (latest := renewal()):
            self._bound[0].use_credentials(watcher, connection_to(latest).backend)
        return self._bound

    def _opened(self) -> Watcher:
        self._connection.tracker.keep(self._watcher)
        return self._watcher

    async def _save_log(self) -> None:
        if self._backend.stop_may_remove_log:
            # A log that cannot be had must not keep a job running.
            with ignoring(RayJobError, TimeoutError):
                async with (
                    asyncio.timeout(_SAVE_SECONDS),
                    self._connection.followers.caught_up(self._watcher) as (follower, gap),
                ):
                    if not gap:
                        follower.note_read_before_stop()
