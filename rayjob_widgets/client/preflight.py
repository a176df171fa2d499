"""The checks that every submit passes, whichever way it comes."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.errors import InvalidInputError, RayJobError
from rayjob_widgets.spec.capacity import fixed_size_shortage, reservation, shortage
from rayjob_widgets.spec.checks import find_problems
from rayjob_widgets.spec.cluster_spec import ClusterSpec
from rayjob_widgets.spec.job_spec import JobSpec, job_secrets
from rayjob_widgets.spec.problem import Problem

EXPOSURE = (
    "Ray shows a job's variables, secrets included, to anyone who can reach its dashboard. "
    "On a shared cluster, prefer a Kubernetes Secret or a short-lived token."
)
_TIMEOUT_SECONDS = 3

_logger = logging.getLogger(__name__)
_has_warned_of_exposure = False


async def refuse_mistakes(spec: JobSpec, base: Path) -> list[Problem]:
    """Raises at the first error, and returns the warnings."""
    problems = await asyncio.to_thread(find_problems, spec, base)
    if problems and problems[0].is_error:
        raise InvalidInputError(problems[0].message, problems[0].field)
    return problems


async def capacity_problems(
    spec: JobSpec, backend: Backend | None, cluster: str | ClusterSpec | None
) -> list[Problem]:
    if isinstance(cluster, ClusterSpec):
        lack = fixed_size_shortage(spec, cluster)
        return [Problem(lack.text, lack.field, is_error=True)] if lack else []
    if backend and reservation(spec):
        with suppress(RayJobError, TimeoutError):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                nodes = await (await backend.ray(cluster)).state.nodes()
            if nodes and (lack := shortage(spec, nodes)):
                return [Problem(f"{lack.text} It will wait unless the cluster grows.", lack.field)]
    return []


def log_warnings(spec: JobSpec, backend: Backend, problems: list[Problem]) -> None:
    global _has_warned_of_exposure
    for problem in problems:
        _logger.warning("%s", problem.message)
    if job_secrets(spec) and not backend.is_ephemeral and not _has_warned_of_exposure:
        _has_warned_of_exposure = True
        _logger.warning(EXPOSURE)
