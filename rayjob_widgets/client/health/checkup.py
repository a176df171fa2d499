"""Checks the health of one running job, when someone who will read its status asks for it."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import replace

from rayjob_widgets.backends.base import JobBackend
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.client.health import remarks
from rayjob_widgets.logs.storage.merging import peek
from rayjob_widgets.model.errors import NoSuchFileError, RayJobError, UnreadableReportError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.model.vitals import Peak, Quiet, Rank, Vitals, parse_ranks, parse_vitals
from rayjob_widgets.remote.rayjob_runner.protocol import OWN_FOLDER, RANKS, VITALS
from rayjob_widgets.remote.rayjob_runner.vitals.usage import Silence, UsageLog
from rayjob_widgets.runs.checkpoint import MANIFEST, parse_checkpoint
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.tracing import ignoring

FIRST_SECONDS, EVERY_SECONDS = 10.0, 5.0
_TIMEOUT_SECONDS = 4
# What was seen longer ago than this is not stated as a present fact.
_STALE_SECONDS = 60
_MAX_BYTES = 2 * 1024**2


class Checkup:
    def __init__(self) -> None:
        self.vitals = Vitals()
        self.peaks: tuple[Peak, ...] = ()
        self.ranks: list[Rank] = []
        self._remark = ""
        self._asked_at = self._seen_at = self._log_seen_at = -float("inf")
        self._attempt: str | None = None
        # These measure a job that has no runner.
        self._usage = UsageLog()
        self._silence: Silence | None = None
        self._looking = asyncio.Lock()

    @property
    def remark(self) -> str:
        return "" if loop_time() > self._seen_at + _STALE_SECONDS else self._remark

    def recall(self, peaks: tuple[Peak, ...]) -> None:
        self.peaks = self.peaks or peaks

    def note_log(self, size: int, read: Callable[[int, int], bytes]) -> None:
        """Notes the size of a log that has just been read to its end."""
        now = self._log_seen_at = loop_time()
        self._silence = self._silence or Silence(now, size)
        self._silence.note_log(now, size, read)

    def note_vitals(self, vitals: Vitals) -> None:
        """Stores the runner's measurements, and adds ours for nodes that it has not measured."""
        if all(series.is_own for series in vitals.series):
            ours = parse_vitals(json.dumps(self._usage.as_json()).encode()) or Vitals()
            vitals = replace(vitals, series=vitals.series + ours.series, is_cut=ours.is_cut)
        self.vitals, self.peaks = vitals, vitals.peaks or self.peaks

    async def update(
        self, backend: JobBackend, status: JobState, *, is_shown: bool = False
    ) -> None:
        """Checks the job if that is due.

        A new job is checked only if its measurements are shown.
        """
        age = status.duration.total_seconds() if status.duration else 0
        if (
            status.phase is not Phase.RUNNING
            or status.sweep
            or (age < FIRST_SECONDS and not is_shown)
        ):
            return
        async with self._looking:  # A concurrent caller gets the first one's answer.
            if loop_time() >= self._asked_at + EVERY_SECONDS:
                self._asked_at = loop_time()
                if status.attempt != self._attempt:
                    self._attempt, self._usage, self._silence = status.attempt, UsageLog(), None
                with ignoring(RayJobError, TimeoutError):
                    async with asyncio.timeout(_TIMEOUT_SECONDS):
                        await self._look(backend, status, age)

    async def _look(self, backend: JobBackend, status: JobState, age: float) -> None:
        view = await backend.cluster_view(status.cluster)
        vitals = parse_vitals(await live_file(backend, status, VITALS))
        if vitals is None and status.has_runner and age < FIRST_SECONDS:
            return
        vitals = vitals or Vitals(now=age, silence=self._own_quiet())
        # A slow dashboard must not cost us what is known by then.
        silence = remarks.on_silence(vitals.silence)
        node_names: dict[str, str] = {}
        unkept = ""
        try:
            if status.checkpoints and (manifest := await live_file(backend, status, MANIFEST)):
                with ignoring(UnreadableReportError):
                    unkept = parse_checkpoint(manifest).warning
            if all(series.is_own for series in vitals.series):
                self._usage.add(vitals.now, await view.readings(await view.driver(status)))
            if vitals.run and status.ray_job_id:
                self.ranks = parse_ranks(await live_file(backend, status, RANKS))
                node_names = await view.node_names() if self.ranks else {}
            if silence and status.ray_job_id:
                running = await view.tasks(status.ray_job_id, "RUNNING")
                living = await view.actors(status.ray_job_id, "LIVING")
                workers = [*running.workers, *living.workers]
                secrets = await backend.logs.secrets(status) if workers else ()
                silence = mask_text(remarks.on_silence(vitals.silence, workers), secrets or ())
                is_explained = any(worker.needs for worker in workers)
                if not is_explained and (waiting := await view.waiting_tasks(status.ray_job_id)):
                    cause = remarks.on_starved_tasks(waiting, await view.usage(), living.workers)
                    silence = f"{remarks.on_silence(vitals.silence)} {cause}" if cause else silence
        finally:
            self.note_vitals(vitals)
            silence = silence or remarks.on_ranks(self.ranks, node_names) or ""
            found = [unkept, remarks.on_memory(self.vitals), silence, remarks.on_gpus(self.vitals)]
            self._remark, self._seen_at = " ".join(filter(None, found)), loop_time()

    def _own_quiet(self) -> Quiet | None:
        if self._silence and loop_time() < self._log_seen_at + _STALE_SECONDS:
            return Quiet(**self._silence.as_json(self._log_seen_at))
        return None


async def live_file(backend: JobBackend, status: JobState, name: str) -> bytes | None:
    with ignoring(NoSuchFileError):
        if status.has_runner:
            async with backend.logs.runner_file(
                status, name.removeprefix(f"{OWN_FOLDER}/")
            ) as chunks:
                return (await peek(chunks, _MAX_BYTES))[0]
    return None
