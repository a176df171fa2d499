"""What this process knows of a namespace's RayJobs that the API server cannot tell again."""

from dataclasses import dataclass, field

from rayjob_widgets.backends.kuberay.deferred_upload import DeferredUpload
from rayjob_widgets.state import JobState


@dataclass(repr=False)
class NamespaceMemory:
    """All identities share it, and all keys are uids."""

    # An account that may create Secrets, and not read them, has only these.
    secrets: dict[str, list[str]] = field(default_factory=dict)
    # How the RayJobs ended that we had to delete, which would otherwise seem lost.
    endings: dict[str, JobState] = field(default_factory=dict)
    uploads: dict[str, DeferredUpload] = field(default_factory=dict)
