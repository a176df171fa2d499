"""OpenShift AI's hardware profiles, and what one makes of a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec, groups_of, request_and_limit
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.cluster.quota import format_number_of, format_quota, format_resource

_AMOUNTS = ("cpu", "memory")


@dataclass(frozen=True)
class Bounds:
    default: float
    least: float
    most: float | None = None

    def allows(self, amount: float) -> bool:
        return amount >= self.least and (self.most is None or amount <= self.most)

    def describe(self, resource: str) -> str:
        least = format_number_of(resource, self.least)
        if self.most is None:
            return f"{least} or more"
        most = format_number_of(resource, self.most)
        return f"only {least}" if least == most else f"{least} to {most}"


@dataclass(frozen=True, kw_only=True)
class Profile:
    name: str
    # The name that OpenShift AI's pages show.
    title: str
    amounts: Mapping[str, Bounds] = field(default_factory=dict)
    queue: str | None = None
    priority: str | None = None
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: Sequence[Mapping[str, Any]] = ()

    @property
    def defaults(self) -> dict[str, float]:
        return {resource: bounds.default for resource, bounds in self.amounts.items()}

    @property
    def accelerators(self) -> dict[str, int]:
        counts = self.defaults.items()
        return {kind: int(count) for kind, count in counts if "/" in kind and count}

    @property
    def label(self) -> str:
        return " · ".join(filter(None, [self.title, format_quota(self.defaults)]))


def find_profile(wanted: str, profiles: Sequence[Profile]) -> Profile:
    """A profile is found by its name, or else by its title in any case."""
    found = [profile for profile in profiles if profile.name == wanted] or [
        profile for profile in profiles if profile.title.casefold() == wanted.casefold()
    ]
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(profile.name for profile in found)
        raise InvalidInputError(
            f"Several profiles are called {wanted!r}. Name one: {names}.", "profile"
        )
    fix = (
        f"Choose one of: {', '.join(profile.title for profile in profiles)}."
        if profiles
        else "This cluster has none that you may read, so give CPUs, memory and GPUs instead."
    )
    raise InvalidInputError(
        f"There is no hardware profile {shorten(wanted, 60)!r}, or it is disabled. {fix}", "profile"
    )


def with_profile(placement: Placement, profile: Profile) -> Placement:
    """Returns ``placement`` with what it leaves open filled in, and no profile left to look up."""
    cluster = placement.cluster
    assert isinstance(cluster, ClusterSpec)
    pod = "" if groups_of(cluster) else "head_"
    if pod and (cluster.cpu or cluster.memory):
        raise InvalidInputError(
            "These CPUs and memory are for each worker, and there are no workers. "
            "Ask for a worker, or give head_cpu and head_memory.",
            "cpu" if cluster.cpu else "memory",
        )
    given = {name: getattr(cluster, pod + name) for name in _AMOUNTS}
    accelerators = getattr(cluster, f"{pod}accelerators")
    for resource, amount in {**given, **accelerators}.items():
        if amount:  # Anyone may do without an accelerator.
            _check_amount(profile, resource, *request_and_limit(amount))
    settings: dict[str, Any] = {
        **{name: given[name] or profile.defaults.get(name) for name in _AMOUNTS},
        "accelerators": accelerators or profile.accelerators,
        "node_selector": {**profile.node_selector, **getattr(cluster, f"{pod}node_selector")},
    }
    settings = {pod + name: value for name, value in settings.items()}
    # The head tolerates the same, since a project may have no other nodes.
    for name in ("tolerations", "head_tolerations"):
        own = getattr(cluster, name)
        settings[name] = [*own, *(other for other in profile.tolerations if other not in own)]
    queue = profile.queue if placement.queue is None else placement.queue
    return replace(
        placement,
        cluster=replace(cluster, profile=None, **settings),
        queue=queue,
        priority=placement.priority or (profile.priority if queue == profile.queue else None),
    )


def _check_amount(profile: Profile, resource: str, request: float, limit: float) -> None:
    if (bounds := profile.amounts.get(resource)) is None:
        if resource in _AMOUNTS:
            return
        allowed = "none"
    elif bounds.allows(request) and bounds.allows(limit):
        return
    else:
        allowed = bounds.describe(resource)
    asked = format_resource(resource, limit if bounds and bounds.allows(request) else request)
    raise InvalidInputError(
        f"This asks for {asked}, where the profile {profile.title} allows {allowed}. "
        "Change the amount, or choose another profile.",
        "profile",
    )
