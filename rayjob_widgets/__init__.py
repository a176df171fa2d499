"""Submit Ray jobs from a Jupyter form, and watch their status and logs live.

The names in ``__all__`` are the public API. So is ``rayjob_widgets.codeflare``; every other
submodule is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from rayjob_widgets.client import client_arguments as _client_arguments
from rayjob_widgets.client import job as _job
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
from rayjob_widgets.spec import job_spec as _job_spec
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import Problem

if TYPE_CHECKING:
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

# Widgets are imported at their first use, so that scripts and the command line do without them.
_WIDGET_MODULES = {
    "JobConsole": "console",
    "JobTable": "table.job_table",
    "LogPane": "log_pane.pane",
    "StatusPanel": "status.panel",
    "SubmitForm": "form.submit_form",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _WIDGET_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(f"{__name__}.widgets.{_WIDGET_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_job_spec.compare_capacity_with(_client_arguments.capacity_problems)
_job.show_jobs_with(lambda job: _import_module(f"{__name__}.widgets.job_view").show(job))


def load_ipython_extension(ipython: object) -> None:
    """Called by ``%load_ext rayjob_widgets``, to add ``%%rayjob``."""
    from rayjob_widgets import magic

    magic.register(ipython)
