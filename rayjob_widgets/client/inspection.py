"""What a user can ask about one job's processes. Nothing that it returns holds a known secret."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from rayjob_widgets.backends.base import ClusterView
from rayjob_widgets.client.health.checkup import live_file
from rayjob_widgets.client.health.remarks import rough_duration
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.errors import RayJobError
from rayjob_widgets.formatting import shorten
from rayjob_widgets.logs.analysis.deaths import summary_of
from rayjob_widgets.logs.storage.redaction import redacted
from rayjob_widgets.remote.rayjob_runner.protocol import RANKS, VITALS
from rayjob_widgets.spec.masking import mask_text
from rayjob_widgets.status import Phase
from rayjob_widgets.vitals import Peak, Rank, Vitals, parse_ranks, parse_vitals
from rayjob_widgets.workers import Roster, Stack, Worker

_LONG_TASK_SECONDS = 30
_NO_STACKS = (
    "No process of this job can give its stacks. That takes Python on Linux, with the PYTHONPATH "
    "that the runner set: write PYTHONPATH=src:$PYTHONPATH, or set it among the job's variables."
)


class Inspection:
    def __init__(self, watcher: Watcher, results: Results) -> None:
        self._watcher, self._results = watcher, results

    async def vitals(self) -> tuple[Vitals, tuple[Peak, ...]]:
        """The peaks may be all that is left of a job whose node is gone."""
        watcher, status = self._watcher, self._watcher.status
        await watcher.checkup.update(watcher.backend, status, is_shown=True)
        with suppress(RayJobError):
            if status.phase.is_final and status.has_runner:
                report = await self._results.report()
                last = report.vitals or parse_vitals(
                    await live_file(watcher.backend, status, VITALS)
                )
                if last:
                    watcher.checkup.note_vitals(last)
        return watcher.checkup.vitals, watcher.checkup.peaks

    async def roster(self) -> Roster:
        """Failures come first."""
        status, ranks = self._watcher.status, []
        with suppress(RayJobError):
            if status.has_runner:
                ranks = parse_ranks(await self._results.own_file(RANKS))
        if ranks or not status.ray_job_id:  # The actors and tasks of ranks are only our own.
            return Roster([_of_rank(each, status.phase.is_final) for each in ranks])
        view, job, secrets = await self._view(), status.ray_job_id, await self._secrets()
        actors, failed = await view.actors(job), await view.tasks(job, "FAILED")
        running = Roster([]) if status.phase.is_final else await view.tasks(job, "RUNNING")
        calls = {each.actor_id: each for each in running.workers if each.actor_id}
        workers = [_with_call(each, calls.get(each.actor_id or "")) for each in actors.workers]
        workers += failed.workers
        workers += [
            replace(each, note=f"For {rough_duration(each.seconds or 0)}")
            for each in running.workers
            if not each.actor_id and (each.seconds or 0) >= _LONG_TASK_SECONDS
        ]
        workers.sort(key=lambda each: (not each.has_failed, each.state == "Ended", each.label))
        return Roster(
            [_shown(each, secrets) for each in workers],
            any(each.is_cut for each in (actors, failed, running)),
        )

    async def log_of(self, worker: Worker, stream: Literal["out", "err"], lines: int) -> bytes:
        secrets = await self._secrets()
        content = await (await self._view()).worker_log(worker, stream, lines)
        has_ended = self._watcher.status.phase.is_final or worker.has_failed
        return b"".join(
            [each async for each in redacted(_once(content), secrets, has_ended=has_ended)]
        )

    async def stacks(self) -> tuple[list[Stack], list[str]]:
        watcher, secrets = self._watcher, await self._secrets()
        if watcher.status.phase is not Phase.RUNNING:
            raise RayJobError("Only a running job has stacks.")
        vitals = parse_vitals(await live_file(watcher.backend, watcher.status, VITALS))
        if vitals is None:
            raise RayJobError("The job's runner has not reported. If it has just begun, try again.")
        stacks, notes = await (await self._view()).stacks(vitals.run)
        masked = [
            replace(s, command=mask_text(s.command, secrets), text=mask_text(s.text, secrets))
            for s in stacks
        ]
        return masked, notes + await self._without_stack(stacks) if stacks else [*notes, _NO_STACKS]

    async def _without_stack(self, stacks: list[Stack]) -> list[str]:
        with suppress(RayJobError):
            answered, workers = {each.pid for each in stacks}, (await self.roster()).workers
            alive = [
                each
                for each in workers
                if each.kind != "Rank" and each.state in {"Alive", "Running"}
            ]
            if names := [each.label for each in alive if each.pid not in answered]:
                return [f"These have no hook for stacks: {shorten(', '.join(names))}."]
        return []

    async def _view(self) -> ClusterView:
        return await self._watcher.backend.cluster_view(self._watcher.status.cluster)

    async def _secrets(self) -> list[str]:
        if (secrets := await self._watcher.backend.logs.secrets(self._watcher.status)) is None:
            raise RayJobError("You may not read this job's Secret, so this could not be masked.")
        return secrets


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
    return replace(
        actor, note=f"In {call.name}" + f" for {rough_duration(call.seconds or 0)}" * is_long
    )


def _shown(worker: Worker, secrets: list[str]) -> Worker:
    note = mask_text(worker.note, secrets)
    name = shorten(mask_text(worker.name, secrets), 100)
    return replace(worker, name=name, note=summary_of(note) if worker.has_failed else note)


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content
