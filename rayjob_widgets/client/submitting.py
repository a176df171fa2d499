"""Takes a request to a cluster, and sees that it is on record before it leaves."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rayjob_widgets.backends.base import Backend, OnSending, Progress, Submission, ignore_progress
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.packing import scan_files
from rayjob_widgets.client import preflight, result_checks
from rayjob_widgets.client.connection import Connection, connection_to
from rayjob_widgets.client.target import Target, is_on_this_machine
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.errors import UnreachableError
from rayjob_widgets.runs.record import RunRecord, StoredRequest
from rayjob_widgets.runs.request import Request, stored
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec.checks import upload_warnings
from rayjob_widgets.spec.cluster_spec import ClusterSpec
from rayjob_widgets.spec.job_fields import command_of, is_call, job_secrets
from rayjob_widgets.spec.job_files import JobFiles
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.lowering import as_command
from rayjob_widgets.spec.masking import EXPOSURE, mask_text
from rayjob_widgets.spec.upload.source import Source
from rayjob_widgets.spec.wrappers import shown_command
from rayjob_widgets.state import JobState
from rayjob_widgets.status import Phase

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
    spec, placement, progress = request.spec, request.placement, feedback.progress
    base = request.base or Path.cwd()
    is_local = is_on_this_machine(target)
    progress("Checking…")
    warnings = await preflight.refuse_mistakes(spec, placement, base)
    began = loop_time()
    spec = await asyncio.to_thread(as_command, spec, base, is_local=is_local)
    files, on_record = await asyncio.gather(
        scan_files(spec, base, progress), asyncio.to_thread(stored, request, spec)
    )
    reading_seconds = loop_time() - began
    connection = connection_to(await target.connect(progress))
    cluster = placement.cluster if placement else None
    if not isinstance(cluster, ClusterSpec):
        lacks = await preflight.capacity_problems(spec, connection.backend, cluster)
        warnings += preflight.refuse_errors(lacks)
    found = await result_checks.problems(
        request.spec, base, connection.backend, cluster, is_local=is_local
    )
    warnings += preflight.refuse_errors(found)
    if feedback.repeats_checks:
        if isinstance(files.working_dir, Source):
            warnings += upload_warnings(files.working_dir.survey)
        # These hold for a cluster, and need not come with each submit.
        standing = {each.message for each in found if each.field == "pip"}
        exposures = [] if is_local else _exposures(spec)
        for text in [*(each.message for each in warnings), *exposures]:
            if text not in connection.warned_of:
                feedback.warn(text)
        connection.warned_of |= {*standing, *exposures}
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
    return Submitted(connection, watcher, request)


def _exposures(spec: JobSpec) -> list[str]:
    has_results = bool(spec.outputs) or is_call(spec)
    return [EXPOSURE] * bool(job_secrets(spec)) + [result_checks.EXPOSURE] * has_results


async def rerun(connection: Connection[Backend], status: JobState, progress: Progress) -> Submitted:
    """Run a job again as its cluster has it. The new record takes after the old one."""
    store = RunStore()
    record, hashes = store.get(status), await asyncio.to_thread(store.hashes, status)
    name = None if status.name == status.job_id else status.name
    draft = _Draft(name, status.entrypoint, record.request if record else None, hashes)
    watcher = await _send(
        connection, draft, lambda on_sending: connection.backend.rerun(status, progress, on_sending)
    )
    return Submitted(connection, watcher)


async def _send(
    connection: Connection[Backend], draft: _Draft, send: Callable[[OnSending], Awaitable[JobState]]
) -> Watcher:
    store, backend = RunStore(), connection.backend
    unconfirmed: JobState | None = None

    async def record(job_id: str, files: JobFiles | None) -> None:
        nonlocal unconfirmed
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
        store.add(
            RunRecord(status=unconfirmed, request=draft.request, is_ephemeral=is_ephemeral),
            files.hashes if files else draft.hashes,
        )

    try:
        status = await send(record)
    except BaseException as error:
        if unconfirmed and isinstance(error, asyncio.CancelledError | UnreachableError):
            connection.keeper.keep(connection.watcher_for(unconfirmed))
        elif unconfirmed:
            store.remove(unconfirmed)
        raise
    connection.keeper.keep(watcher := connection.watcher_for(status, loop_time()))
    watcher.was_submitted_here = True
    return watcher
