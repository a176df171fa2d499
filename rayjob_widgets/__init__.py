"""Submit Ray jobs from a Jupyter form, and watch their status and logs live.

The names in ``__all__`` are the public API. Every submodule is private.
"""

from rayjob_widgets.client.job import Job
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
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.status import JobStatus, Phase
from rayjob_widgets.widgets.console import JobConsole
from rayjob_widgets.widgets.form import SubmitForm
from rayjob_widgets.widgets.logs import LogPane
from rayjob_widgets.widgets.status import StatusPanel

__all__ = [
    "CertificateError",
    "DuplicateJobError",
    "InvalidInputError",
    "Job",
    "JobConsole",
    "JobNotFoundError",
    "JobSpec",
    "JobStatus",
    "LocalCluster",
    "LogPane",
    "Phase",
    "RayJobClient",
    "RayJobError",
    "SignInExpiredError",
    "StatusPanel",
    "SubmitForm",
    "UnauthorizedError",
    "UnreachableError",
    "WaitTimeoutError",
]
