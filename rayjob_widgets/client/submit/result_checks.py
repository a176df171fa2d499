"""What a job's code, packages and outputs have to do with the cluster that it is to run on."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.client.submit import ray_pin, volume_checks
from rayjob_widgets.model.errors import InvalidInputError, RayJobError
from rayjob_widgets.spec.calls.capture import capture
from rayjob_widgets.spec.calls.imports import follow_imports
from rayjob_widgets.spec.calls.notebook import Notebook, notebook_of
from rayjob_widgets.spec.checks.job import listed_packages, missing_libraries
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.job_fields import is_call
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.tracing import ignoring

EXPOSURE = "Anyone who can reach the cluster's dashboard can read a job's outputs and result."
_KEEP_RUNNING = (
    "The job's cluster is removed at its end. Outputs and a result of over 1 MB in all come back "
    "only if this kernel is running then. To be safe, mount a volume and give it as output_volume."
)
_WARM_NEEDS_KERNEL = (
    "Outputs and a result come back only if a kernel of yours is running before the warm cluster "
    "ends. To be safe, mount a volume and give it as output_volume."
)
_NO_VOLUME = (
    "With no volume, the checkpoints are kept on the cluster's head. They outlive a worker, but a "
    "preemption removes the head, and the job then starts from the beginning. At its end they are "
    "saved only if this kernel is running. To keep them, mount a volume and "
    "give it as output_volume."
)
_INPUTS_NEED_KERNEL = (
    "The inputs are sent once the new cluster is up, and again after a preemption. Keep this "
    "kernel running until then."
)
_WITH_A_KERNEL = ("ipython", "ipykernel", "nbformat", "traitlets")
_TIMEOUT_SECONDS, _NAMED_CLAIMS = 3, 5


async def problems(
    spec: JobSpec,
    base: Path,
    backend: Backend | None,
    cluster: str | ClusterSpec | None,
    *,
    is_local: bool,
) -> list[Problem]:
    """Returns the problems, errors first. A local cluster has this kernel's packages."""
    found = await ray_pin.problems(spec, base, backend, cluster, is_local=is_local)
    if spec.output_volume:
        found += await volume_checks.problems(spec.output_volume, backend, cluster)
    if isinstance(cluster, ClusterSpec):
        found += _own_cluster_problems(spec, cluster)
        if spec.checkpoints and not spec.output_volume:
            found.append(
                Problem(f"{_NO_VOLUME} {await _claims_of(backend)}".strip(), "checkpoints")
            )
        if spec.inputs and not cluster.idle_minutes:
            found.append(Problem(_INPUTS_NEED_KERNEL, "inputs"))
    with ignoring(InvalidInputError):  # The spec's own checks say this.
        if path := notebook_of(spec, base):
            notebook = await asyncio.to_thread(Notebook, path, {})
            found += await asyncio.to_thread(_notebook_problems, notebook, spec, base, is_local)
            found += await ray_pin.cell_problems(notebook, backend, cluster, is_local=is_local)
    if callable(spec.entrypoint) and not is_local:
        with ignoring(InvalidInputError):
            call = await asyncio.to_thread(capture, spec.entrypoint, spec.params)
            listed = await asyncio.to_thread(listed_packages, spec, base)
            found += await asyncio.to_thread(_package_problems, "function", call.modules, listed)
            has_own_python = spec.runtime_env.keys() & {"conda", "py_executable"}
            if backend and call.python and not (has_own_python or isinstance(cluster, ClusterSpec)):
                found += _python_problems(call.python, await _python_of(backend, cluster))
    return sorted(found, key=lambda problem: not problem.is_error)


def is_standing(problem: Problem) -> bool:
    return problem.field == "pip" or problem.message == _WARM_NEEDS_KERNEL


def _own_cluster_problems(spec: JobSpec, cluster: ClusterSpec) -> Iterator[Problem]:
    if not spec.output_volume and (spec.outputs or is_call(spec)):
        text = _WARM_NEEDS_KERNEL if cluster.idle_minutes else _KEEP_RUNNING
        yield Problem(text, "outputs" if spec.outputs else "entrypoint")


async def _claims_of(backend: Backend | None) -> str:
    with ignoring(RayJobError, TimeoutError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            if backend and backend.kuberay and (claims := await backend.kuberay.claims()):
                return f"This project has the claims {'; '.join(claims[:_NAMED_CLAIMS])}."
    return ""


def _notebook_problems(
    notebook: Notebook, spec: JobSpec, base: Path, is_local: bool
) -> list[Problem]:
    libraries = missing_libraries(spec, base, is_local=is_local)
    step = "its conda environment needs" if spec.runtime_env.get("conda") else "its packages get"
    text = f"To run the notebook, {step} {' and '.join(libraries)}."
    found = [Problem(text, "pip")] if libraries else []
    if not is_local:
        installed = {canonicalize_name(requirement.name) for requirement in notebook.installs()}
        listed = {*listed_packages(spec, base), *installed, *_WITH_A_KERNEL}
        found += _package_problems("notebook", notebook.modules(), listed)
    return found


def _package_problems(kind: str, modules: set[str], listed: set[str]) -> list[Problem]:
    wanted = [
        f"{name}=={version.partition('+')[0]}"
        for name, version in follow_imports(modules).requirements().items()
        if canonicalize_name(name) not in listed
    ]
    text = f"The {kind} needs packages. Add those that the cluster lacks: pip={sorted(wanted)}"
    return [Problem(text, "pip")] if wanted else []


async def _python_of(backend: Backend, cluster: str | None) -> str | None:
    with ignoring(RayJobError, TimeoutError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await (await backend.cluster_view(cluster)).python_version()
    return None


def _python_problems(ours: str, theirs: str | None) -> Iterator[Problem]:
    if theirs and not f"{theirs}.".startswith(f"{ours}."):
        yield Problem(
            f"This kernel has Python {ours} and the cluster has {theirs}, and a function's code "
            "loads only on its own version. Use a matching kernel, or move it into a .py file.",
            "entrypoint",
            is_error=True,
        )
