"""Checks that a job's ``output_volume`` lies on a volume that its cluster can write to."""

import asyncio
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.job_fields import PathLike
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.tracing import ignoring

_FIELD = "output_volume"
_TIMEOUT_SECONDS = 3

_Mount = Mapping[str, Any]


async def problems(
    folder: PathLike, backend: Backend | None, cluster: str | ClusterSpec | None
) -> list[Problem]:
    """Finds none where the mounts are not known, as behind a plain dashboard."""
    if isinstance(cluster, ClusterSpec):
        text = f"No volume is mounted at {folder}, so it goes with the cluster. Mount one there."
        return _among(cluster.volume_mounts, folder, Problem(text, _FIELD, is_error=True))
    if cluster and backend and backend.kuberay:
        text = (
            f"The cluster {cluster} has no volume at {folder}, so what is kept there goes with "
            "its node. Give a folder on one of its volumes, or none."
        )
        with ignoring(RayJobError, TimeoutError):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return _among(await backend.kuberay.mounts(cluster), folder, Problem(text, _FIELD))
    return []


def _among(mounts: Iterable[_Mount], folder: PathLike, if_unmounted: Problem) -> list[Problem]:
    by_path = {PurePosixPath(mount.get("mountPath") or "/dev/null"): mount for mount in mounts}
    innermost = max(filter(PurePosixPath(folder).is_relative_to, by_path), default=None)
    if innermost is None:
        return [if_unmounted]
    if by_path[innermost].get("readOnly"):
        text = f"{innermost} is mounted read-only, so nothing can be kept there."
        return [Problem(f"{text} Mount it for writing, or give another folder.", _FIELD)]
    return []
