"""The checks that every submit passes, whichever way it comes."""

import asyncio
from contextlib import suppress
from pathlib import Path

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.errors import InvalidInputError, RayJobError
from rayjob_widgets.spec.capacity import fixed_size_shortage, reservation, shortage
from rayjob_widgets.spec.checks import find_problems
from rayjob_widgets.spec.cluster_spec import ClusterSpec
from rayjob_widgets.spec.job_fields import given_fields
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.masking import MASK, texts_in
from rayjob_widgets.spec.placement import Placement
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.spec.sweep import Trials

_TIMEOUT_SECONDS = 3


async def refuse_mistakes(spec: JobSpec, placement: Placement | None, base: Path) -> list[Problem]:
    """Raises at the first error, and returns the warnings. It does not walk the folder."""
    fields = given_fields(spec)
    if placement and isinstance(placement.cluster, ClusterSpec):
        groups = placement.cluster.worker_groups
        fields["cluster"] = placement.cluster.env
        fields |= {f"worker group {group['name']}": group.get("env") for group in groups}
    for name, value in fields.items():
        if any(MASK in text for text in texts_in(value)):
            keys = (
                [key for key in value if MASK in str(value[key])] if isinstance(value, dict) else []
            )
            raise InvalidInputError(
                f"A secret in {name}{f' ({keys[0]})' if keys else ''} is masked, because secrets "
                "are never stored. Give it again, or set the environment variable of its name.",
                name,
            )
    return refuse_errors(await asyncio.to_thread(find_problems, spec, base, walks_folder=False))


def refuse_masked_trials(trials: Trials | None) -> None:
    if trials and any(MASK in text for text in texts_in(trials.points)):
        raise InvalidInputError(
            "A secret among the sweep's values is masked, because secrets are never stored. "
            "Submit the sweep again from its code.",
            "params",
        )


def refuse_errors(problems: list[Problem]) -> list[Problem]:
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
                nodes = await (await backend.cluster_view(cluster)).nodes()
            if nodes and (lack := shortage(spec, nodes)):
                if backend.endpoint.is_ephemeral:
                    fix = "This machine cannot grow: ask for less, or run it on another cluster."
                    return [Problem(f"{lack.text} {fix}", lack.field, is_error=True)]
                return [Problem(f"{lack.text} It will wait unless the cluster grows.", lack.field)]
    return []
