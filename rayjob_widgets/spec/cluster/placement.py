"""The cluster, the queue and the limits with which KubeRay runs a job."""

from dataclasses import dataclass, field, fields
from typing import Any

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.spec.cluster import kube_names
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.quantities import parse_seconds, parse_whole

# The choices that a namespace has for each argument of ClusterSpec, as form text by label.
Offers = dict[str, dict[str, str]]

_ONLY_FOR_A_NEW_CLUSTER = ("queue", "priority", "ttl_seconds", "retries")
_NOT_FOR_A_WARM_CLUSTER = {
    "ttl_seconds": "Leave it out: the cluster stays until it has been idle for its time.",
    "retries": "Leave it out: a job's restarts cover a lost node.",
}


@dataclass(frozen=True)
class Placement:
    """A ``queue`` of None asks for the namespace's default, and "" for none."""

    cluster: str | ClusterSpec = field(default_factory=ClusterSpec)
    queue: str | None = None
    priority: str | None = None
    ttl_seconds: int | None = None
    deadline_seconds: int | None = None
    retries: int | None = None

    def __post_init__(self) -> None:
        for name in (spec_field.name for spec_field in fields(self)):
            object.__setattr__(self, name, clean_placement_field(name, getattr(self, name)))
        for name in _ONLY_FOR_A_NEW_CLUSTER:
            if self.existing_cluster and getattr(self, name):
                raise InvalidInputError(
                    f"{name} applies only to a cluster that is made for the job. "
                    "Leave it out, or give cluster=ClusterSpec(...).",
                    name,
                )
            if self.keeps_warm and name in _NOT_FOR_A_WARM_CLUSTER and getattr(self, name):
                raise InvalidInputError(
                    f"{name} does not apply to a warm cluster. {_NOT_FOR_A_WARM_CLUSTER[name]}",
                    name,
                )

    @property
    def keeps_warm(self) -> bool:
        return isinstance(self.cluster, ClusterSpec) and self.cluster.idle_minutes is not None

    @property
    def existing_cluster(self) -> str | None:
        return self.cluster if isinstance(self.cluster, str) else None


def clean_placement_field(name: str, value: Any) -> Any:
    match name:
        case "cluster" if value is None or isinstance(value, ClusterSpec):
            return value or ClusterSpec()
        case "queue" if value == "":
            return value
        case _ if value is None or value == "":
            return None if name != "cluster" else ClusterSpec()
        case "cluster" if isinstance(value, str) and " " in value.strip():
            raise InvalidInputError(
                "A cluster's name has no spaces. For a hardware profile, give "
                "ClusterSpec(profile=...).",
                name,
            )
        case "cluster":
            return kube_names.object_name(value, name)
        case "queue" | "priority":
            return kube_names.label_value(kube_names.object_name(value, name), name)
        case "retries":
            return parse_whole(value, name)
        case _:
            return parse_seconds(value, name, least=1 if name == "deadline_seconds" else 0)


@dataclass(frozen=True)
class Queues:
    """A namespace's queues. ``names`` is None if unknown, and ``note`` says why it is empty."""

    names: list[str] | None
    default: str | None = None
    note: str = ""
    # Kueue puts every job that names no queue into the one named default.
    is_required: bool = False


def placement_of(status: JobState) -> Placement | None:
    """Returns the place of a job that did not have a cluster of its own."""
    facts = status.rayjob
    cluster = facts.existing_cluster or (status.cluster if status.is_direct else None)
    return Placement(cluster, deadline_seconds=facts.deadline_seconds) if cluster else None
