"""Gets a run's stacks through a short job, which is the only way to act on a node."""

import asyncio
import inspect
import logging
import re
import shlex
from dataclasses import replace

from pydantic import TypeAdapter

from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.backends.ray.helper_jobs import HelperJobs
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.workers import Stack, StackAnswers
from rayjob_widgets.remote import rayjob_stacks

_TIMEOUT_SECONDS, _POLL_SECONDS = 120, 0.3
_ANSWERS = TypeAdapter(list[list[Stack] | None])

_logger = logging.getLogger(__name__)


class StackJobs:
    def __init__(self, dashboard: Dashboard) -> None:
        self._api = JobsApi(dashboard)
        self._helpers = HelperJobs(self._api)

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
        await self._helpers.await_removals()

    async def _run(self, command: list[str]) -> list[list[Stack] | None]:
        helper = self._helpers.running("stacks", {"entrypoint": shlex.join(command)})
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS), helper as job_id:
                while not (info := await self._api.info(job_id)).get("end_time"):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
                log = await self._api.log_text(job_id)
            for error in sorted({*re.findall(rf"{rayjob_stacks.ERROR_MARK}(\w.*)", log)}):
                _logger.debug("The job that reads stacks went on after %s", error)
            answer = log.rpartition(f"\n{rayjob_stacks.MARK}")[2].partition("\n")[0]
            return _ANSWERS.validate_json(answer)
        except TimeoutError:
            raise RayJobError("The cluster did not get to reading the stacks. Try again.") from None
        except ValueError:
            cause = shorten(str(info.get("message")).strip().rpartition("\n")[2])
            raise RayJobError(f"The job that reads the stacks failed: {cause}") from None
