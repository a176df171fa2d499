"""Submit Ray jobs from a Jupyter form, and watch their status and logs live.

The names in ``__all__`` are the public API. So is ``rayjob_widgets.codeflare``; every other
submodule is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rayjob_widgets.client.job import Job, history
    from rayjob_widgets.client.kuberay_client import KubeRayClient
    from rayjob_widgets.client.local_cluster import LocalCluster
    from rayjob_widgets.client.ray_client import RayJobClient
    from rayjob_widgets.client.sweep import Sweep
    from rayjob_widgets.model.errors import (
        CertificateError,
        DuplicateJobError,
        InvalidInputError,
        JobNotFoundError,
        RayJobError,
        SignInExpiredError,
        UnauthorizedError,
        UnreachableError,
        WaitTimeoutError,
    )
    from rayjob_widgets.model.status import JobStatus, Phase
    from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
    from rayjob_widgets.spec.job_spec import JobSpec
    from rayjob_widgets.spec.problem import Problem
    from rayjob_widgets.widgets.console import JobConsole
    from rayjob_widgets.widgets.form.submit_form import SubmitForm
    from rayjob_widgets.widgets.log_pane.pane import LogPane
    from rayjob_widgets.widgets.status.panel import StatusPanel
    from rayjob_widgets.widgets.table.job_table import JobTable

__all__ = [
    "CertificateError",
    "ClusterSpec",
    "DuplicateJobError",
    "InvalidInputError",
    "Job",
    "JobConsole",
    "JobNotFoundError",
    "JobSpec",
    "JobStatus",
    "JobTable",
    "KubeRayClient",
    "LocalCluster",
    "LogPane",
    "Phase",
    "Problem",
    "RayJobClient",
    "RayJobError",
    "SignInExpiredError",
    "StatusPanel",
    "SubmitForm",
    "Sweep",
    "UnauthorizedError",
    "UnreachableError",
    "WaitTimeoutError",
    "history",
]

# Each name is imported at its first use, so that scripts do without the widgets, and the
# command's help without the client.
_MODULES = {
    "ClusterSpec": "spec.cluster.cluster_spec",
    "Job": "client.job",
    "JobConsole": "widgets.console",
    "JobSpec": "spec.job_spec",
    "JobStatus": "model.status",
    "JobTable": "widgets.table.job_table",
    "KubeRayClient": "client.kuberay_client",
    "LocalCluster": "client.local_cluster",
    "LogPane": "widgets.log_pane.pane",
    "Phase": "model.status",
    "Problem": "spec.problem",
    "RayJobClient": "client.ray_client",
    "StatusPanel": "widgets.status.panel",
    "SubmitForm": "widgets.form.submit_form",
    "Sweep": "client.sweep",
    "history": "client.job",
} | {name: "model.errors" for name in __all__ if name.endswith("Error")}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(ipython: object) -> None:
    """Called by ``%load_ext rayjob_widgets``, to add ``%%rayjob``."""
    from rayjob_widgets import magic

    magic.register(ipython)
