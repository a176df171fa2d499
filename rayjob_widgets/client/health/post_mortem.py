"""Reads the end of a failed job's log, to find out why it failed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Literal

from rayjob_widgets.backends.base import JobBackend, LogRoutes
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.ray.job_info import failure_reason
from rayjob_widgets.client.health.checkup import Checkup, live_file
from rayjob_widgets.client.health.lost_nodes import VERDICT_DELAY, LossInquiry
from rayjob_widgets.client.health.missing_files import with_local_files
from rayjob_widgets.client.health.remarks import had_spare_memory, on_peaks
from rayjob_widgets.diagnosis import deaths
from rayjob_widgets.diagnosis.deaths import Death
from rayjob_widgets.diagnosis.diagnose import Diagnosis, Evidence, diagnose
from rayjob_widgets.diagnosis.node_loss import describe_loss
from rayjob_widgets.diagnosis.notices import last_attempt
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.model.command_echo import without_echo
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.nodes import Node, NodeLoss
from rayjob_widgets.model.state import JobState, RayState
from rayjob_widgets.model.vitals import Rank, parse_ranks, parse_vitals
from rayjob_widgets.model.workers import Worker
from rayjob_widgets.remote.rayjob_runner.protocol import RANKS, VITALS
from rayjob_widgets.remote.rayjob_sweep import TALLY
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.secrets.redaction import redacted

_LINES, _WORKER_LINES = 400, 200
_STREAMS: tuple[Literal["out", "err"], ...] = ("out", "err")
_BYTES = 256 * 1024
_TIMEOUT_SECONDS, _INQUIRY_SECONDS, _VERDICT_POLL_SECONDS = 5, 15, 2
_AT_ONCE = 4

_logger = logging.getLogger(__name__)


class PostMortem:
    """Diagnoses the failed jobs of one cluster, a few at a time, as all may fail together."""

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def examine(
        self, backend: JobBackend, status: JobState, checkup: Checkup, *, probes: bool = True
    ) -> Diagnosis | None:
        """With ``probes``, a node that does not answer makes a provisional diagnosis."""
        # Other failures are Kubernetes's own, and already have their reason.
        if status.ray_state is not RayState.FAILED:
            return None
        output = ""
        # Ray's message holds only the last ten lines, which often cuts a traceback.
        if status.exit_code is not None and backend.logs.exists(status):
            async with self._optional_evidence():
                output = await _log_end(backend.logs, status)
        output, ending = last_attempt(without_echo(output or status.message, status.entrypoint))
        if ending:
            return ending
        evidence = await asyncio.to_thread(Evidence.of, output, status.exit_code)
        landmark = evidence.chain.root.line if evidence.chain else None
        if loss := await self._lost_node(evidence, backend, status, probes=probes):
            return Diagnosis(describe_loss(loss), landmark, lost_node=loss)
        if status.sweep and status.exit_code == 1 and TALLY in evidence.end:
            which = "Every trial that was run again" if status.sweep.retry else "Every trial"
            return Diagnosis(f"{which} has failed. Open one to see why.")
        death = evidence.death
        if may_be_for_memory := death.may_be_for_memory if death else evidence.signal == "SIGKILL":
            async with self._optional_evidence():
                if vitals := parse_vitals(await live_file(backend, status, VITALS)):
                    checkup.note_vitals(vitals)
            evidence = replace(evidence, had_spare_memory=had_spare_memory(checkup.peaks))
        if death:
            reason = await self._cause_of(death, evidence, backend, status)
            found: Diagnosis | None = Diagnosis(reason, landmark)
        else:
            found = await asyncio.to_thread(diagnose, evidence)
            found = await asyncio.to_thread(with_local_files, found, evidence, status)
        if found and may_be_for_memory:
            found = replace(found, reason=f"{found.reason} {on_peaks(checkup.peaks)}".rstrip())
        return found

    async def revise(
        self, backend: JobBackend, status: JobState, checkup: Checkup, provisional: Diagnosis
    ) -> Diagnosis:
        """Wait until Ray declares the silent node dead, or it answers again."""
        node_id = provisional.lost_node and provisional.lost_node.node_id
        give_up_at = (status.ended_at or status.seen_at) + VERDICT_DELAY
        try:
            while node_id:
                view = await backend.cluster_view(status.cluster)
                if (node := (await view.node_records()).get(node_id)) is None:
                    break
                if node.fate or await view.is_responsive(node_id):
                    found = await self.examine(backend, status, checkup, probes=False)
                    plainly = failure_reason(status.message, status.exit_code, status.entrypoint)
                    return found or Diagnosis(plainly)
                if backend.clock.now() > give_up_at:
                    break
                await asyncio.sleep(_VERDICT_POLL_SECONDS)
        except RayJobError as error:
            _logger.debug("Ray has not said what became of %s's node: %s", status.job_id, error)
        return provisional

    async def _lost_node(
        self, evidence: Evidence, backend: JobBackend, status: JobState, *, probes: bool
    ) -> NodeLoss | None:
        """Finds a lost node from the cluster's records, or else from the job's own error."""
        signs = await asyncio.to_thread(lambda: evidence.signs_of_a_lost_node)
        stated = signs.stated_loss if signs else None
        async with self._optional_evidence(_INQUIRY_SECONDS):
            view = await backend.cluster_view(status.cluster)
            nodes = await view.node_records()
            if len(nodes) > 1 and (signs or any(node.fate for node in nodes.values())):
                ended_at = status.ended_at or status.seen_at
                inquiry = LossInquiry(
                    view,
                    await view.driver(status),
                    await _ranks(backend, status),
                    signs,
                    status.started_at or ended_at,
                    ended_at,
                )
                is_recent = backend.clock.now() < ended_at + VERDICT_DELAY
                if loss := await inquiry.find(nodes, probes=probes and is_recent):
                    return _with_masked_names(loss, await backend.logs.secrets(status))
            # Ray keeps only its latest dead nodes, and the launcher gives no node's id.
            return stated if stated and stated.node_id not in nodes else None
        return stated

    async def _cause_of(
        self, death: Death, evidence: Evidence, backend: JobBackend, status: JobState
    ) -> str:
        """Describes a death from the worker's own logs, since Ray forwards lines late or never."""
        driver_ip, streams = None, None
        async with self._optional_evidence():
            view = await backend.cluster_view(status.cluster)
            secrets, driver = await backend.logs.secrets(status), await view.driver(status)
            if driver.ray_job_id and not (death.actor_id or death.name):
                failed = (await view.tasks(driver.ray_job_id, "FAILED")).workers
                death = _of_its_task(death, failed, secrets or [])
            if await view.node_names():
                nodes = await view.node_records()
                death = _with_its_node(death, nodes)
                driver_ip = nodes[driver.node_id].ip if driver.node_id in nodes else None
            worker = Worker("Actor", "", "", death.pid, death.node_id, death.actor_id)
            if (death.actor_id or (death.pid and death.node_id)) and secrets is not None:
                streams = [
                    _masked(await view.worker_log(worker, stream, _WORKER_LINES), secrets)
                    for stream in _STREAMS
                ]
        output, errors = streams or [deaths.forwarded_lines(evidence.output, death, driver_ip), ""]
        return deaths.describe(death, output, errors)

    @asynccontextmanager
    async def _optional_evidence(self, seconds: float = _TIMEOUT_SECONDS) -> AsyncIterator[None]:
        """Limits the time and concurrency of a read that a diagnosis can do without."""
        try:
            async with asyncio.timeout(None) as limit, self._turns:
                limit.reschedule(loop_time() + seconds)
                yield
        except (RayJobError, TimeoutError) as error:
            _logger.debug("A diagnosis goes without some of its evidence: %r", error)


async def _ranks(backend: JobBackend, status: JobState) -> list[Rank]:
    """Returns the ranks, which are on the driver's node if the job has an exit code."""
    if status.exit_code is None:
        return []
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return parse_ranks(await live_file(backend, status, RANKS))
    except (RayJobError, TimeoutError) as error:
        _logger.debug("The ranks of %s are not known: %r", status.job_id, error)
        return []


def _with_masked_names(loss: NodeLoss, secrets: list[str] | None) -> NodeLoss:
    names = () if secrets is None else tuple(mask_text(name, secrets) for name in loss.names)
    return replace(loss, names=names)


def _with_its_node(death: Death, nodes: Mapping[str, Node]) -> Death:
    """Adds the death's node, unless several nodes have had its address."""
    at_its_address = [node for node in nodes.values() if node.ip == death.ip]
    node = nodes.get(death.node_id or "") or (
        at_its_address[0] if len(at_its_address) == 1 else None
    )
    return replace(death, ip=node.ip, node_name=node.name) if node else death


def _of_its_task(death: Death, failed: list[Worker], secrets: list[str]) -> Death:
    """Adds the failed task's details, since Ray has no pid for one that died at once."""
    dead = [
        task
        for task in failed
        if deaths.reports_a_death(task.note)
        and (not death.pid or task.pid in {death.pid, None})
        and (not death.node_id or task.node_id in {death.node_id, None})
    ]
    if len({task.name for task in dead}) != 1:
        return death
    task = dead[0]
    return Death(
        mask_text(f"{death.account}\n{task.note}", secrets),
        mask_text(f"The task {task.name}", secrets),
        death.pid or task.pid,
        node_id=death.node_id or task.node_id,
        ip=death.ip,
    )


async def _log_end(logs: LogRoutes, status: JobState) -> str:
    if (secrets := await logs.secrets(status)) is None:
        return ""  # A reason is stored and shown, so it must not quote what cannot be masked.
    try:
        async with logs.read(status, _LINES) as chunks:
            return await _text(chunks, secrets)
    except RayJobError as error:
        _logger.debug("The log is read from its second copy: %s", error)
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
