"""Reads a warm cluster's idle timer, and has it wait."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pydantic import TypeAdapter

from rayjob_widgets.backends.kuberay.warm.warm_rayjob import WarmRayJob
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.backends.ray.helper_jobs import HelperJobs
from rayjob_widgets.model.errors import JobNotFoundError, RayJobError, UnreachableError
from rayjob_widgets.remote.rayjob_runner.protocol import HOLD, TIMER_MARK
from rayjob_widgets.tracing import ignoring

# A cluster that is held has at least the first left, and is then given the second.
_MARGIN_SECONDS, _HOLD_SECONDS = 10, 20
_RENEWAL_SECONDS, _POLL_SECONDS, _ANSWER_SECONDS = 3, 0.25, 30

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TimerState:
    # None while a job runs. Times are seconds by the cluster's clock.
    ends_at: float | None
    held_until: float
    jobs: tuple[str, ...]
    job_count: int


_STATE = TypeAdapter(TimerState)


class Timer:
    """The timer never ends before the time that it has printed, so no submit can race its end.

    Its methods raise ``UnreachableError`` if it has ended or does not answer.
    """

    def __init__(self, ray: RayBackend, warm: WarmRayJob) -> None:
        self._ray, self._warm = ray, warm

    async def read(self) -> TimerState:
        return await self._await(lambda _: True)

    def earliest_end(self, state: TimerState) -> float:
        after_a_job = self._now() + int(self._warm.settings["idle_seconds"])
        return max(state.ends_at or after_a_job, state.held_until)

    async def hold_until(self, moment: float) -> None:
        until = math.ceil(moment)
        async with HelperJobs(self._ray.api).running(f"{HOLD}{until}", {"entrypoint": "true"}):
            await self._await(lambda state: state.held_until >= until)

    @asynccontextmanager
    async def holding(self) -> AsyncIterator[None]:
        """Inside this block, and for some seconds after it, the cluster is not ended as idle."""
        await self._keep_margin()
        renewing = asyncio.create_task(self._keep_renewing())
        try:
            yield
        finally:
            renewing.cancel()

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            try:
                await self._keep_margin()
            except RayJobError as error:
                _logger.info("The warm cluster %s may end too soon. %s", self._warm.name, error)

    async def _keep_margin(self) -> None:
        if self.earliest_end(await self.read()) < self._now() + _MARGIN_SECONDS:
            await self.hold_until(self._now() + _HOLD_SECONDS)

    async def _await(self, is_wanted: Callable[[TimerState], bool]) -> TimerState:
        api, job_id = self._ray.api, self._warm.timer_id
        with ignoring(TimeoutError, JobNotFoundError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                while True:
                    if (state := last_state(await api.log_text(job_id))) and is_wanted(state):
                        return state
                    if (await api.info(job_id)).get("end_time"):
                        break
                    await asyncio.sleep(_POLL_SECONDS)
        raise UnreachableError(f"The warm cluster {self._warm.name} is ending, or does not answer.")

    def _now(self) -> float:
        return self._ray.clock.now().timestamp()


def last_state(log: str) -> TimerState | None:
    """The last line may be half written."""
    lines = [line for line in log.split("\n")[:-1] if line.startswith(TIMER_MARK)]
    with ignoring(ValueError):
        return _STATE.validate_json(lines[-1].removeprefix(TIMER_MARK)) if lines else None
    return None
