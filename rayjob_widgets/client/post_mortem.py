"""Reads the end of a failed job's log, to find out why it failed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Literal

from rayjob_widgets.backends.base import JobBackend, LogRoutes
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.health.checkup import Checkup, live_file
from rayjob_widgets.client.health.remarks import on_peaks
from rayjob_widgets.client.left_out import with_local_files
from rayjob_widgets.errors import RayJobError
from rayjob_widgets.logs.analysis import deaths
from rayjob_widgets.logs.analysis.deaths import Death
from rayjob_widgets.logs.analysis.diagnosis import Diagnosis, Evidence, diagnose
from rayjob_widgets.logs.storage.redaction import redacted
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.remote.rayjob_runner.protocol import VITALS
from rayjob_widgets.spec.masking import mask_text
from rayjob_widgets.state import JobState, RayState
from rayjob_widgets.vitals import parse_vitals
from rayjob_widgets.workers import Worker

_LINES, _WORKER_LINES = 400, 200
_STREAMS: tuple[Literal["out", "err"], ...] = ("out", "err")
_BYTES = 256 * 1024
_TIMEOUT_SECONDS = 5
_AT_ONCE = 4


class PostMortem:
    """For one cluster, whose jobs may all fail together."""

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def examine(
        self, backend: JobBackend, status: JobState, checkup: Checkup
    ) -> Diagnosis | None:
        # Other failures are Kubernetes's own, and already have their reason.
        if status.ray_state is not RayState.FAILED:
            return None
        output = ""
        # Ray's message holds only the last ten lines, which often cuts a traceback.
        if status.exit_code is not None and backend.logs.exists(status):
            async with self._turn():
                output = await _log_end(backend.logs, status)
        evidence = await asyncio.to_thread(Evidence.of, output or status.message, status.exit_code)
        if death := evidence.death:
            reason = await self._cause_of(death, evidence, backend, status)
            landmark = evidence.chain.root.line if evidence.chain else None
            found: Diagnosis | None = Diagnosis(reason, landmark)
        else:
            found = await asyncio.to_thread(diagnose, evidence)
            found = await asyncio.to_thread(with_local_files, found, evidence, status)
        if found and (death.may_be_for_memory if death else evidence.signal == "SIGKILL"):
            async with self._turn():
                if vitals := parse_vitals(await live_file(backend, status, VITALS)):
                    checkup.note_vitals(vitals)
            found = replace(found, reason=f"{found.reason} {on_peaks(checkup.peaks)}".rstrip())
        return found

    async def _cause_of(
        self, death: Death, evidence: Evidence, backend: JobBackend, status: JobState
    ) -> str:
        """Ray forwards a worker's lines late, and drops some, so its own files come first."""
        output, errors = deaths.forwarded_lines(evidence.output, death.pid), ""
        async with self._turn():
            view = await backend.cluster_view(status.cluster)
            secrets = await backend.logs.secrets(status)
            if status.ray_job_id and not (death.actor_id or death.name):
                failed = (await view.tasks(status.ray_job_id, "FAILED")).workers
                death = _of_its_task(death, failed, secrets or [])
            worker = Worker("Actor", "", "", death.pid, death.node_id, death.actor_id)
            if (death.actor_id or (death.pid and death.node_id)) and secrets is not None:
                output, errors = [
                    _masked(await view.worker_log(worker, stream, _WORKER_LINES), secrets)
                    for stream in _STREAMS
                ]
        return deaths.describe(death, output, errors)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """For evidence that a diagnosis can do without."""
        with suppress(RayJobError, TimeoutError):
            async with asyncio.timeout(None) as limit, self._turns:
                limit.reschedule(loop_time() + _TIMEOUT_SECONDS)
                yield


def _of_its_task(death: Death, failed: list[Worker], secrets: list[str]) -> Death:
    """Ray has no pid for a task that died in its first second."""
    dead = [each for each in failed if deaths.is_of_a_death(each.note)]
    dead = [each for each in dead if not death.pid or each.pid in {death.pid, None}]
    if len({each.name for each in dead}) != 1:
        return death
    task = dead[0]
    return Death(
        mask_text(f"{death.account}\n{task.note}", secrets),
        mask_text(f"The task {task.name}", secrets),
        death.pid or task.pid,
        node_id=death.node_id or task.node_id,
    )


async def _log_end(logs: LogRoutes, status: JobState) -> str:
    if (secrets := await logs.secrets(status)) is None:
        return ""  # A reason is stored and shown, so it must not quote what cannot be masked.
    try:
        async with logs.read(status, _LINES) as chunks:
            return await _text(chunks, secrets)
    except RayJobError:
        async with logs.fallback(status, follow=False) as fallback:
            return await _text(fallback.chunks, secrets)


async def _text(chunks: AsyncIterator[bytes], secrets: list[str]) -> str:
    end = b""
    async for chunk in redacted(chunks, secrets, has_ended=True):
        end = (end + chunk)[-_BYTES:]
    return _masked(end, secrets)


def _masked(content: bytes, secrets: list[str]) -> str:
    lines = [line.strip() for secret in secrets for line in secret.splitlines()]
    return mask_text(plain(content.decode(errors="replace")), [*secrets, *lines])
