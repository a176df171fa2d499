"""Takes a request to a cluster, and sees that it is on record before it leaves."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rayjob_widgets.backends.base import Backend, OnSending, Progress, Submission, ignore_progress
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.packing import resubmission, scan_files, scan_inputs
from rayjob_widgets.client.clusters.target import Target, is_on_this_machine
from rayjob_widgets.client.connection import Connection, connection_to
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.submit import earlier_runs, preflight, result_checks
from rayjob_widgets.client.sweeps.plan import lowered
from rayjob_widgets.model.errors import DiskError, DuplicateJobError, RayJobError, UploadGoneError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.model.sweep_facts import Retry, SweepFacts
from rayjob_widgets.remote.rayjob_runner.protocol import RESUME_KEY
from rayjob_widgets.runs.record import RunRecord, StoredRequest
from rayjob_widgets.runs.request import Request, stored
from rayjob_widgets.runs.store import RunStore, warn_not_recorded
from rayjob_widgets.secrets.masking import EXPOSURE, mask_text
from rayjob_widgets.spec.calls.package import packages_in_use
from rayjob_widgets.spec.checks.job import upload_warnings
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.cluster.placement import placement_of
from rayjob_widgets.spec.inputs.input import Input
from rayjob_widgets.spec.job_fields import command_of, is_call, job_secrets, setting
from rayjob_widgets.spec.job_files import RESUMED, JobFiles
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import refuse_errors
from rayjob_widgets.spec.upload.source import Source
from rayjob_widgets.spec.wrappers import shown_command
from rayjob_widgets.tracing import ignoring

_logger = logging.getLogger(__name__)


def _log_warning(warning: str) -> None:
    _logger.warning("%s", warning)


@dataclass(frozen=True)
class Feedback:
    """Where a submit's steps and warnings go."""

    progress: Progress = ignore_progress
    warn: Callable[[str], None] = _log_warning
    # False if the caller has shown what the checks find, or the job has run before.
    repeats_checks: bool = True


@dataclass(frozen=True, repr=False)
class Submitted:
    connection: Connection[Backend]
    watcher: Watcher
    # None if the cluster's own copy of an earlier job was run.
    request: Request | None = None


@dataclass(frozen=True)
class _Draft:
    """What is recorded of a job while it has no more than an id."""

    name: str | None
    entrypoint: str
    request: StoredRequest | None
    hashes: Mapping[str, str] | None


async def submit(target: Target[Backend], request: Request, feedback: Feedback) -> Submitted:
    with packages_in_use(setting(request.spec, "py_modules")):
        return await _submit(target, request, feedback)


async def _submit(target: Target[Backend], request: Request, feedback: Feedback) -> Submitted:
    given, placement, progress = request.first_spec, request.placement, feedback.progress
    base = request.base or Path.cwd()
    is_local = is_on_this_machine(target)
    progress("Checking…")
    warnings = await preflight.refuse_mistakes(given, placement, base)
    preflight.refuse_masked_trials(request.trials)
    began = loop_time()
    spec, work = await asyncio.to_thread(lowered, request, base, is_local=is_local)
    files, on_record = await asyncio.gather(
        scan_files(spec, base, progress), asyncio.to_thread(stored, request, work)
    )
    inputs = await scan_inputs(spec, base, progress)
    reading_seconds = loop_time() - began
    connection = connection_to(await target.connect(progress))
    if placement and (kuberay := connection.backend.kuberay):
        placement, of_the_place = await kuberay.review(placement)
        # The back end refuses the errors, unless a warm cluster is running in spite of them.
        warnings += [problem for problem in of_the_place if not problem.is_error]
    cluster = placement.cluster if placement else None
    if not isinstance(cluster, ClusterSpec):
        lacks = await preflight.capacity_problems(work, connection.backend, cluster)
        warnings += refuse_errors(lacks)
    found, of_the_head = await asyncio.gather(
        result_checks.problems(given, base, connection.backend, cluster, is_local=is_local),
        preflight.head_warning(work, connection, cluster),
    )
    warnings += refuse_errors(found) + of_the_head
    if feedback.repeats_checks:
        if isinstance(files.working_dir, Source):
            warnings += upload_warnings(files.working_dir.survey)
        # These hold for a cluster, and need not come with each submit.
        standing = {problem.message for problem in found if result_checks.is_standing(problem)}
        exposures = [] if is_local else _exposures(work)
        for text in [*(problem.message for problem in warnings), *exposures]:
            if text not in connection.warned_of:
                feedback.warn(text)
        connection.warned_of |= {*standing, *exposures}
    connection.warned_of |= {problem.message for problem in of_the_head}  # A form shows it too.
    inputs |= await earlier_runs.read_outputs(spec.inputs, connection, feedback.warn)
    spec, files = _with_inputs(spec, files, inputs, request.resumed)
    command = mask_text(shown_command(command_of(spec)), job_secrets(spec))
    draft = _Draft(spec.name, command, on_record, None)
    began = loop_time()
    watcher = await _send(
        connection,
        draft,
        lambda on_sending: connection.backend.submit(
            Submission(spec, files, placement, progress, on_sending)
        ),
    )
    watcher.timeline.upload_seconds = reading_seconds + loop_time() - began
    return Submitted(connection, watcher, replace(request, resumed=None))


def _with_inputs(
    spec: JobSpec, files: JobFiles, inputs: dict[str, Input], resumed: Input | str | None
) -> tuple[JobSpec, JobFiles]:
    """From here on the spec names each input by its hash."""
    if not (inputs or resumed):
        return spec, files
    uris = {name: inputs[name].uri if name in inputs else uri for name, uri in spec.inputs.items()}
    spec = replace(spec, inputs=uris)
    if isinstance(resumed, Input):
        inputs, resumed = {**inputs, RESUMED: resumed}, resumed.uri
    if resumed:
        spec = replace(spec, metadata={**spec.metadata, RESUME_KEY: resumed})
    return spec, replace(files, inputs=inputs)


def _exposures(spec: JobSpec) -> list[str]:
    exposures = [EXPOSURE] if job_secrets(spec) else []
    if spec.outputs or is_call(spec):
        exposures.append(result_checks.EXPOSURE)
    return exposures


async def rerun(
    connection: Connection[Backend], status: JobState, progress: Progress, retry: Retry | None
) -> Submitted:
    """Run a job again as its cluster has it. The new record takes after the old one."""
    store, backend = RunStore(is_strict=True), connection.backend
    name = None if status.name == status.job_id else status.name
    hashes = await asyncio.to_thread(store.hashes, status)

    async def send(on_sending: OnSending) -> JobState:
        if not (retry and status.sweep):
            return await backend.rerun(status.on_ray(), progress, on_sending)
        if status.is_rayjob:
            raise UploadGoneError("A RayJob can be copied only whole.")
        label = status.entrypoint.removeprefix(SweepFacts.LABEL)
        command = replace(status.sweep, retry=retry).command(label)
        spec = replace(await backend.spec_of(status), entrypoint=command)
        return await backend.submit(
            await resubmission(spec, placement_of(status), progress, on_sending)
        )

    draft = _Draft(name, status.entrypoint, store.request(status), hashes)
    return Submitted(connection, await _send(connection, draft, send))


async def _send(
    connection: Connection[Backend], draft: _Draft, send: Callable[[OnSending], Awaitable[JobState]]
) -> Watcher:
    store, backend = RunStore(), connection.backend
    unconfirmed: JobState | None = None
    unwritten: Callable[[], None] | None = None

    async def record(job_id: str, files: JobFiles | None) -> None:
        nonlocal unconfirmed, unwritten
        unconfirmed = JobState(
            job_id=job_id,
            name=draft.name or job_id,
            address=backend.endpoint.address,
            entrypoint=draft.entrypoint,
            phase=Phase.UNKNOWN,
            reason="The job was sent, and the cluster has not confirmed it.",
            seen_at=backend.clock.now(),
            is_saved_copy=True,
        )
        is_ephemeral = backend.endpoint.is_ephemeral
        as_sent = RunRecord(status=unconfirmed, request=draft.request, is_ephemeral=is_ephemeral)
        add = partial(store.add, as_sent, files.hashes if files else draft.hashes)
        try:
            add()
        except DiskError as error:
            warn_not_recorded(error)
            unwritten = add

    try:
        status = await send(record)
    except BaseException as error:
        if unconfirmed and _left_no_job(error):
            with ignoring(DiskError):  # A later kernel removes it, as a submit that never arrived.
                store.remove(unconfirmed)
        elif unconfirmed:
            _name_the_job(error, unconfirmed.job_id)
            connection.tracker.keep(connection.watcher_for(unconfirmed), unwritten)
        raise
    connection.tracker.keep(watcher := connection.watcher_for(status, loop_time()), unwritten)
    watcher.note_submit()
    return watcher


def _left_no_job(error: BaseException) -> bool:
    return isinstance(error, DuplicateJobError) or (
        isinstance(error, RayJobError) and error.left_no_job
    )


def _name_the_job(error: BaseException, job_id: str) -> None:
    note = f"Job {job_id!r} may have been created, and is in rw.history()."
    if isinstance(error, RayJobError):
        if repr(job_id) not in str(error):
            error.args = (f"{error} {note}",)
    elif isinstance(error, Exception):  # A bug's own text is not shown.
        _logger.warning("%s", note)
