"""Submit Ray jobs from a Jupyter form, and watch their status and logs live.

The names in ``__all__`` are the public API. So is ``rayjob_widgets.codeflare``; every other
submodule is private.
"""

from rayjob_widgets.client.job import Job, history
from rayjob_widgets.client.kuberay_client import KubeRayClient
from rayjob_widgets.client.local_cluster import LocalCluster
from rayjob_widgets.client.ray_client import RayJobClient
from rayjob_widgets.errors import (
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
from rayjob_widgets.spec.cluster_spec import ClusterSpec
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.status import JobStatus, Phase
from rayjob_widgets.widgets.console import JobConsole
from rayjob_widgets.widgets.form import SubmitForm
from rayjob_widgets.widgets.logs import LogPane
from rayjob_widgets.widgets.status import StatusPanel
from rayjob_widgets.widgets.table import JobTable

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
    "UnauthorizedError",
    "UnreachableError",
    "WaitTimeoutError",
    "history",
]


def load_ipython_extension(ipython: object) -> None:
    """Called by ``%load_ext rayjob_widgets``, to add ``%%rayjob``."""
    from rayjob_widgets import magic

    magic.register(ipython)
