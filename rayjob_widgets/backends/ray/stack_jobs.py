"""Gets a run's stacks through a short job, which is the only way to act on a node."""

import asyncio
import inspect
import logging
import re
import secrets
import shlex
from dataclasses import replace

from pydantic import TypeAdapter

from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.job_info import HELPER_KEY
from rayjob_widgets.backends.ray.jobs_api import JobsApi, job_route
from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import JobActiveError, RayJobError
from rayjob_widgets.model.workers import Stack, StackAnswers
from rayjob_widgets.remote import rayjob_stacks
from rayjob_widgets.tracing import ignoring

_TIMEOUT_SECONDS, _POLL_SECONDS = 120, 0.3
# Ray watches a job for a moment after its end, and would bring it back if deleted sooner.
_SETTLING_SECONDS, _REMOVAL_SECONDS = 3, 10
_ANSWERS = TypeAdapter(list[list[Stack] | None])

_logger = logging.getLogger(__name__)


class StackJobs:
    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard, self._api = dashboard, JobsApi(dashboard)
        self._removals: set[asyncio.Task[None]] = set()

    async def collect(self, run: str, nodes: list[str]) -> StackAnswers:
        """Reads the run's stacks on ``nodes``, or on the head if that is empty."""
        found = await self._run(["python", "-c", inspect.getsource(rayjob_stacks), run, *nodes])
        places: list[str | None] = [*nodes] or [None]
        answers = dict(zip(places, found, strict=False))
        most = rayjob_stacks.MAX_PROCESSES
        return StackAnswers(
            [replace(stack, node_id=node) for node in answers for stack in answers[node] or ()],
            silent_nodes=[node for node in places if answers.get(node) is None],
            crowded_nodes=[node for node in answers if len(answers[node] or ()) >= most],
        )

    async def await_removals(self) -> None:
        if self._removals:
            await asyncio.wait(self._removals, timeout=_REMOVAL_SECONDS)

    async def _run(self, command: list[str]) -> list[list[Stack] | None]:
        job_id = f"rayjob-widgets-stacks-{secrets.token_hex(4)}"
        request = {"entrypoint": shlex.join(command), "metadata": {HELPER_KEY: "stacks"}}
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await self._api.create({**request, "submission_id": job_id})
                while not (info := await self._api.info(job_id)).get("end_time"):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
            log = (await self._dashboard.call("GET", f"{job_route(job_id)}/logs"))["logs"]
            for error in sorted({*re.findall(rf"{rayjob_stacks.ERROR_MARK}(\w.*)", log)}):
                _logger.debug("The job that reads stacks went on after %s", error)
            answer = log.rpartition(f"\n{rayjob_stacks.MARK}")[2].partition("\n")[0]
            return _ANSWERS.validate_json(answer)
        except TimeoutError:
            raise RayJobError("The cluster did not get to reading the stacks. Try again.") from None
        except ValueError:
            cause = shorten(str(info.get("message")).strip().rpartition("\n")[2])
            raise RayJobError(f"The job that reads the stacks failed: {cause}") from None
        finally:
            self._removals.add(removal := asyncio.create_task(self._remove(job_id)))
            removal.add_done_callback(self._removals.discard)

    async def _remove(self, job_id: str) -> None:
        try:
            await self._api.stop(job_id)
            for _ in range(_TIMEOUT_SECONDS // _SETTLING_SECONDS):
                await asyncio.sleep(_SETTLING_SECONDS)
                with ignoring(JobActiveError):
                    await self._api.delete(job_id)
                    return
        except RayJobError as error:
            _logger.debug("The job %s, which read stacks, stays on its cluster: %s", job_id, error)
