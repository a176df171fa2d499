"""What a user can ask about one job's processes. Nothing that it returns holds a known secret."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Literal

from rayjob_widgets.backends.base import ClusterView
from rayjob_widgets.client.handle.binding import Binding
from rayjob_widgets.client.health.checkup import live_file
from rayjob_widgets.client.health.remarks import on_peaks, rough_duration
from rayjob_widgets.client.health.stack_groups import stacks_text
from rayjob_widgets.client.logs.head import read_head
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.diagnosis.deaths import summary_of
from rayjob_widgets.diagnosis.node_loss import what_happened
from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError, RayJobError, UnreachableError
from rayjob_widgets.model.nodes import Fate, NodeLoss
from rayjob_widgets.model.status import Phase
from rayjob_widgets.model.vitals import Peak, Rank, Vitals, parse_ranks, parse_vitals
from rayjob_widgets.model.workers import Roster, Stack, StackAnswers, Worker
from rayjob_widgets.remote.rayjob_runner.protocol import RANKS, VITALS
from rayjob_widgets.remote.rayjob_stacks import MAX_PROCESSES
from rayjob_widgets.remote.rayjob_sweep import trial_id
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.secrets.redaction import redacted
from rayjob_widgets.spec.cluster.capacity import Usage, WorkDone
from rayjob_widgets.tracing import ignoring

_LONG_TASK_SECONDS, _FIRST_REPORT_SECONDS = 30, 8
_NO_RUNNER = "This job has no runner, so only its nodes are measured, and only while it is watched."
_ONE_NODE = (
    "The job's own figures are of its driver's node. Workers on other nodes count from its "
    "30th second, for as long as the dashboard answers."
)
_NO_STACKS = (
    "No process of this job can give its stacks. That takes Python on Linux, with the PYTHONPATH "
    "that the runner set: write PYTHONPATH=src:$PYTHONPATH, or set it among the job's variables."
)

_logger = logging.getLogger(__name__)


class Inspection:
    def __init__(self, binding: Binding) -> None:
        self._binding = binding

    @property
    def _watcher(self) -> Watcher:
        return self._binding.watcher

    @property
    def _results(self) -> Results:
        return self._binding.connection.tracker.results(self._watcher)

    async def stacks_text(self) -> str:
        await self._refresh()
        if self._watcher.status.connection_error and not self._watcher.status.has_ended:
            raise UnreachableError(self._watcher.status.connection_error)
        return stacks_text(*await self.stacks())

    async def usage(self, warn: Callable[[str], None]) -> Vitals:
        """Returns the measurements, and calls ``warn`` for each part that is missing."""
        await self._refresh()
        vitals, peaks = await self.vitals()
        problem = None if self._watcher.status.has_ended else self._watcher.status.connection_error
        if problem and not vitals.series:
            raise UnreachableError(problem)
        if problem:
            warn(f"These are the last measurements that were seen. {problem}")
        for note in await self.usage_notes(vitals, peaks):
            warn(note)
        if not vitals.series and (highest := on_peaks(peaks)):
            warn(highest)
        return vitals

    async def _refresh(self) -> None:
        if (status := await self._binding.open().refresh()).sweep:
            raise InvalidInputError(
                f"{status.job_id} only coordinates a sweep. Ask one of its trials, such as "
                f"{trial_id(status.job_id, 1)}."
            )

    async def activity(self) -> tuple[WorkDone | None, Usage]:
        """How far a running job has got, and how busy its cluster is."""
        watcher = self._binding.use()
        status, work = watcher.status, None
        view = await watcher.backend.cluster_view(status.cluster)
        if status.has_runner:
            with ignoring(RayJobError):
                head = await read_head(watcher.backend.logs, status, with_tail=False)
                work = head.progress if head else None
        if status.ray_job_id and not work:
            work = await view.work_done(status.ray_job_id)
        return work, await view.usage()

    async def vitals(self) -> tuple[Vitals, tuple[Peak, ...]]:
        """Returns the measurements and their peaks, which may be all that a lost node leaves."""
        status = (watcher := self._binding.open()).status
        await watcher.checkup.update(watcher.backend, status, is_shown=True)
        with ignoring(RayJobError):
            if status.phase.is_final and status.has_runner:
                report = await self._results.report()
                last = report.vitals or parse_vitals(
                    await live_file(watcher.backend, status, VITALS)
                )
                if last:
                    watcher.checkup.note_vitals(last)
        return watcher.checkup.vitals, watcher.checkup.peaks

    async def usage_notes(self, vitals: Vitals, peaks: tuple[Peak, ...]) -> list[str]:
        """Returns a sentence for each thing that the measurements leave out."""
        status, notes = self._watcher.status, []
        if not status.has_runner:
            notes.append(_NO_RUNNER)
        elif vitals.series and not vitals.counts_other_nodes and await self._may_have_spread():
            notes.append(_ONE_NODE)
        if vitals.is_cut:
            notes.append("Some of its nodes and GPUs are left out, as there are too many.")
        if peaks and not vitals.series:
            notes.append("Its samples are gone with its node. Only their peaks are on record.")
        return notes

    async def _may_have_spread(self) -> bool:
        """Whether the job may have workers on other nodes than its driver's."""
        if self._watcher.is_ephemeral:
            return False
        try:
            view = await self._view()
            driver = await view.driver(self._watcher.status)
            return bool(driver.ray_job_id) and len(await view.node_records()) > 1
        except RayJobError as error:
            _logger.debug("The job's nodes are not known: %s", error)
            return True

    async def roster(self) -> Roster:
        """Returns the job's workers, with failures first and normal ends last."""
        status, ranks = self._binding.open().status, []
        with ignoring(RayJobError):
            if status.has_runner:
                ranks = parse_ranks(await self._results.own_file(RANKS))
        if ranks:  # The actors and tasks of ranks are only our own.
            return Roster(await self._with_losses(await self._rank_workers(ranks)))
        if not (status.ray_job_id or (status.is_rayjob and status.ray_state)):
            return Roster([])
        view = await self._view()
        if not (job := (await view.driver(status)).ray_job_id):
            return Roster([])
        living, dead = await view.actors(job, "LIVING"), await view.actors(job, "DEAD")
        failed, secrets = await view.tasks(job, "FAILED"), await self._secrets()
        running = Roster([]) if status.phase.is_final else await view.tasks(job, "RUNNING")
        calls = {task.actor_id: task for task in running.workers if task.actor_id}
        workers = [_with_call(actor, calls.get(actor.actor_id or "")) for actor in living.workers]
        workers += [*dead.workers, *failed.workers]
        workers += [
            replace(task, note=f"For {rough_duration(task.seconds or 0)}")
            for task in running.workers
            if not task.actor_id and (task.seconds or 0) >= _LONG_TASK_SECONDS
        ]
        shown = await self._with_losses([_shown(worker, secrets) for worker in workers])
        shown.sort(
            key=lambda worker: (not worker.has_failed, worker.state == "Ended", worker.label)
        )
        return Roster(shown, sum(roster.unlisted for roster in (living, dead, failed, running)))

    async def _rank_workers(self, ranks: list[Rank]) -> list[Worker]:
        names: dict[str, str] = {}
        try:
            names = await (await self._view()).node_names()
        except RayJobError as error:
            _logger.debug("The ranks' nodes cannot be named: %s", error)
        has_ended = self._watcher.status.phase.is_final
        return [replace(_of_rank(r, has_ended), node_name=names.get(r.node_id)) for r in ranks]

    async def _with_losses(self, workers: list[Worker]) -> list[Worker]:
        """Marks the workers lost with a node. Ray may call their end normal, if it noticed late."""
        fates = {}
        if any(worker.was_lost for worker in workers):
            nodes = await (await self._view()).node_records()
            fates = {node.id: node.fate for node in nodes.values()}
        loss = self._watcher.diagnosis.lost_node if self._watcher.diagnosis else None

        def explained(worker: Worker) -> Worker:
            if loss and loss.node_id in {None, worker.node_id} and _is_named_in(loss, worker):
                note = what_happened(loss.node_name, loss.fate)
            elif worker.was_lost:
                fate = fates.get(worker.node_id or "") or Fate.UNKNOWN
                note = what_happened(worker.node_name, fate)
            else:
                return worker
            return replace(worker, state="Lost", note=note, has_failed=True)

        return list(map(explained, workers))

    async def log_of(self, worker: Worker, stream: Literal["out", "err"], lines: int) -> bytes:
        self._binding.open()
        secrets = await self._secrets()
        content = await (await self._view()).worker_log(worker, stream, lines)
        has_ended = self._watcher.status.phase.is_final or worker.has_failed
        return b"".join(
            [chunk async for chunk in redacted(_once(content), secrets, has_ended=has_ended)]
        )

    async def stacks(self) -> tuple[list[Stack], list[str]]:
        """The stacks, and a sentence for all that is missing."""
        self._binding.open()
        self._require_running()
        if not self._watcher.status.has_runner:
            raise RayJobError("Only a job with the runner has stacks. Use submit(JobSpec(...)).")
        secrets, view = await self._secrets(), await self._view()
        answers = await view.stacks(await self._run_tag())
        names, notes = await view.node_names(), []
        if silent := _nodes_named(answers.silent_nodes, names):
            notes.append(f"There was no answer from {silent}.")
        if crowded := _nodes_named(answers.crowded_nodes, names):
            notes.append(f"Only {MAX_PROCESSES} processes were asked on {crowded}.")
        masked = [
            replace(s, command=mask_text(s.command, secrets), text=mask_text(s.text, secrets))
            for s in answers.stacks
        ]
        if masked:
            return masked, notes + await self._without_stack(answers)
        await self._watcher.refresh()
        self._require_running()  # A dead node can hold up the question until the job has failed.
        return [], notes or [_NO_STACKS]

    def _require_running(self) -> None:
        if (phase := self._watcher.status.phase) is not Phase.RUNNING:
            raise RayJobError(f"Only a running job has stacks, and this one is {phase}.")

    async def await_cleanup(self) -> None:
        """Waits until the jobs that read stacks are deleted, before this process exits."""
        await (await self._view()).await_cleanup()

    async def _run_tag(self) -> str:
        """Returns the run's tag, which the runner reports a second or so after the start."""
        watcher = self._watcher
        for _ in range(_FIRST_REPORT_SECONDS):
            if vitals := parse_vitals(await live_file(watcher.backend, watcher.status, VITALS)):
                return vitals.run
            await asyncio.sleep(1)
        raise RayJobError("The job's runner has not reported. If it has just begun, try again.")

    async def _without_stack(self, answers: StackAnswers) -> list[str]:
        try:
            workers = (await self.roster()).workers
        except RayJobError as error:
            return [f"Its workers cannot be listed, so some may be missing here. {error}"]
        answered = {(stack.node_id, stack.pid) for stack in answers.stacks}
        unasked = {*answers.silent_nodes, *answers.crowded_nodes}
        names = [
            worker.label
            for worker in workers
            if worker.kind != "Rank"
            and worker.state in {"Alive", "Running"}
            and not unasked & {worker.node_id, None}
            and not answered & {(worker.node_id, worker.pid), (None, worker.pid)}
        ]
        return [f"These have no hook for stacks: {shorten(', '.join(names))}."] if names else []

    async def _view(self) -> ClusterView:
        return await self._watcher.backend.cluster_view(self._watcher.status.cluster)

    async def _secrets(self) -> list[str]:
        if (secrets := await self._watcher.backend.logs.secrets(self._watcher.status)) is None:
            raise RayJobError("You may not read this job's Secret, so this could not be masked.")
        return secrets


def _nodes_named(node_ids: list[str | None], names: dict[str, str]) -> str:
    return shorten(", ".join(names.get(node_id or "", "the job's node") for node_id in node_ids))


def _is_named_in(loss: NodeLoss, worker: Worker) -> bool:
    if worker.kind == "Rank":
        return worker.name in {f"Rank {rank}" for rank in loss.ranks}
    return worker.kind == "Actor" and worker.name in loss.names


def _of_rank(rank: Rank, has_ended: bool) -> Worker:
    worker = Worker("Rank", f"Rank {rank.rank}", "Running", rank.pid, rank.node_id)
    if rank.exit_code:
        return replace(worker, state="Failed", note=f"Exit code {rank.exit_code}", has_failed=True)
    if has_ended or rank.exit_code == 0:
        return replace(worker, state="Ended")
    if rank.silence.seconds >= _LONG_TASK_SECONDS:
        return replace(worker, note=f"No output for {rough_duration(rank.silence.seconds)}")
    return worker


def _with_call(actor: Worker, call: Worker | None) -> Worker:
    if actor.needs:
        return replace(actor, note=f"Needs {actor.needs}")
    if call is None or actor.state != "Alive":
        return actor
    is_long = (call.seconds or 0) >= _LONG_TASK_SECONDS
    duration = f" for {rough_duration(call.seconds or 0)}" if is_long else ""
    return replace(actor, note=f"In {call.name}{duration}")


def _shown(worker: Worker, secrets: list[str]) -> Worker:
    note = mask_text(worker.note, secrets)
    name = shorten(mask_text(worker.name, secrets), 100)
    return replace(worker, name=name, note=summary_of(note) if worker.has_failed else note)


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content
