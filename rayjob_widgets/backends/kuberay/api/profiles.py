"""Reads the hardware profiles that OpenShift AI's administrators have made."""

import asyncio
import logging

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchKindError
from rayjob_widgets.backends.kuberay.api.objects import (
    PLATFORM_NAMESPACES,
    Json,
    annotation,
    dig,
    name_of,
    quantity,
)
from rayjob_widgets.model.errors import SignInExpiredError, UnauthorizedError
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.cluster.profile import Bounds, Profile, find_profile, with_profile

# OpenShift AI's page stores this when no priority class is chosen.
_NO_PRIORITY = "None"

_logger = logging.getLogger(__name__)


async def list_profiles(api: KubeApi) -> list[Profile]:
    """A project's own profile takes the place of the platform's of that name."""
    namespaces = (*PLATFORM_NAMESPACES, api.namespace)
    listings = await asyncio.gather(*(_listed_in(api, namespace) for namespace in namespaces))
    enabled = {
        name_of(item): item
        for listing in listings
        for item in listing
        if annotation(item, "opendatahub.io/disabled") != "true"
    }
    profiles = []
    for name, item in enabled.items():
        try:
            profiles.append(_profile(item))
        except (ValueError, LookupError, TypeError) as error:
            _logger.info("The hardware profile %s cannot be read: %r", name, error)
    return sorted(profiles, key=lambda profile: (sum(profile.accelerators.values()), profile.title))


async def resolved(api: KubeApi, placement: Placement) -> Placement:
    if isinstance(placement.cluster, ClusterSpec) and (name := placement.cluster.profile):
        return with_profile(placement, find_profile(name, await list_profiles(api)))
    return placement


async def _listed_in(api: KubeApi, namespace: str) -> list[Json]:
    try:
        return await api.list("hardwareprofiles", namespace=namespace)
    except SignInExpiredError:
        raise
    except (UnauthorizedError, NoSuchKindError) as error:
        _logger.debug("No hardware profiles were listed in %s. %s", namespace, error)
        return []


def _profile(item: Json) -> Profile:
    scheduling = dig(item, "spec", "scheduling")
    priority = dig(scheduling, "kueue", "priorityClass")
    return Profile(
        name=name_of(item),
        title=annotation(item, "opendatahub.io/display-name") or name_of(item),
        amounts={
            entry["identifier"]: _bounds(entry) for entry in dig(item, "spec", "identifiers") or []
        },
        queue=dig(scheduling, "kueue", "localQueueName") or None,
        priority=priority if priority and priority != _NO_PRIORITY else None,
        node_selector=dig(scheduling, "node", "nodeSelector") or {},
        tolerations=dig(scheduling, "node", "tolerations") or [],
    )


def _bounds(entry: Json) -> Bounds:
    most = entry.get("maxCount")
    return Bounds(
        quantity(entry["defaultCount"]),
        quantity(entry.get("minCount") or 0),
        quantity(most) if most else None,
    )
