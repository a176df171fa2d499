"""Finds a requirement that would replace the cluster's Ray, which Ray refuses after installing."""

import asyncio
import importlib.metadata
import re
from pathlib import Path

from packaging.version import InvalidVersion

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.model.errors import InvalidInputError, RayJobError
from rayjob_widgets.spec.calls.notebook import Notebook
from rayjob_widgets.spec.checks.environment import ray_requirements
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.cluster.default_image import default_image
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.tracing import ignoring

_TIMEOUT_SECONDS = 3
_VERSION_IN_TAG = re.compile(r"ray[\w-]*:(\d+\.\d+\.\d+)")


async def problems(
    spec: JobSpec,
    base: Path,
    backend: Backend | None,
    cluster: str | ClusterSpec | None,
    *,
    is_local: bool,
) -> list[Problem]:
    pins = []
    with ignoring(InvalidInputError):  # The spec's own checks say this.
        pins = await asyncio.to_thread(list, ray_requirements(spec, base))
    if not pins:
        return []
    is_known = not isinstance(cluster, ClusterSpec)
    version = await _version(backend, cluster, is_local)
    fix = "Remove it, or write ray with no version: a job must keep the cluster's Ray."
    for pin in pins:
        shown = f"ray{pin.specifier}"
        if version is None and "==" in shown:
            return [Problem(f"{shown} fails unless the cluster has just that. {fix}", "pip")]
        try:
            if version and not pin.specifier.contains(version, prereleases=True):
                source = "" if is_known else ", by its image's tag"
                text = f"{shown} differs from the cluster's Ray {version}{source}. {fix}"
                return [Problem(text, "pip", is_error=is_known and not pin.marker)]
        except InvalidVersion:
            continue
    return []


async def cell_problems(
    notebook: Notebook,
    backend: Backend | None,
    cluster: str | ClusterSpec | None,
    *,
    is_local: bool,
) -> list[Problem]:
    """Unlike the job's packages, a cell can change the Ray of all jobs on the node."""
    pins = [pin for pin in notebook.installs() if pin.name.lower() == "ray" and pin.specifier]
    if pins and (version := await _version(backend, cluster, is_local)):
        with ignoring(InvalidVersion):
            pins = [pin for pin in pins if not pin.specifier.contains(version, prereleases=True)]
    if not (pins or notebook.upgrades_ray()):
        return []
    action = f"installs ray{pins[0].specifier}" if pins else "upgrades Ray"
    text = f"A cell {action}, and a job must keep the cluster's Ray. Remove that from the cell."
    return [Problem(text, "entrypoint")]


async def _version(
    backend: Backend | None, cluster: str | ClusterSpec | None, is_local: bool
) -> str | None:
    if isinstance(cluster, ClusterSpec):
        found = _VERSION_IN_TAG.search(cluster.image or default_image())
        return found[1] if found else None
    with ignoring(RayJobError, TimeoutError, importlib.metadata.PackageNotFoundError):
        if backend:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await (await backend.cluster_view(cluster)).ray_version()
        return importlib.metadata.version("ray") if is_local else None
    return None
