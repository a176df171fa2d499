"""The addresses at which a RayCluster's dashboard may answer."""

import asyncio
import enum
import logging
from dataclasses import dataclass
from urllib.parse import quote

from yarl import URL

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.login import is_in_a_pod, pod_namespace
from rayjob_widgets.backends.kuberay.api.objects import (
    CLUSTER_LABEL,
    PLATFORM_NAMESPACES,
    Json,
    dig,
    name_of,
)
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.tracing import ignoring

_PROXY_VERBS = ("get", "create", "update")

_logger = logging.getLogger(__name__)


class Access(enum.Enum):
    SERVICE = "its Service"
    ROUTE = "a Route"
    HTTP_ROUTE = "an HTTPRoute"
    INGRESS = "an Ingress"
    API_PROXY = "the API server"


@dataclass(frozen=True)
class DashboardUrl:
    access: Access
    url: str


def in_order(api: KubeApi, cluster: Json, public: list[DashboardUrl]) -> list[DashboardUrl]:
    service = (
        dig(cluster, "status", "head", "serviceName")
        or dig(cluster, "spec", "headGroupSpec", "headService", "metadata", "name")
        or f"{name_of(cluster)}-head-svc"
    )
    # Not from status.endpoints, which has the node's port where there is one.
    ports = (
        dig(cluster, "spec", "headGroupSpec", "template", "spec", "containers", 0, "ports") or []
    )
    port = next(
        (entry["containerPort"] for entry in ports if entry.get("name") == "dashboard"), 8265
    )
    inside = DashboardUrl(Access.SERVICE, f"http://{service}.{api.namespace}.svc:{port}")
    route = f"/api/v1/namespaces/{api.namespace}/services/{service}:{port}/proxy"
    proxied = DashboardUrl(Access.API_PROXY, api.login.server + route)
    return [*([inside] if is_in_a_pod() else []), *public, proxied]


async def has_a_way(api: KubeApi) -> bool:
    """Whether a new cluster's dashboard will be in reach, as far as can be told beforehand."""
    if all(await asyncio.gather(*(api.may(verb, "services/proxy") for verb in _PROXY_VERBS))):
        return True
    if not await api.is_openshift():
        return is_in_a_pod()
    # OpenShift AI closes the Service to other namespaces, and gives each cluster a route.
    rights = [api.may("get", "httproutes", namespace=name) for name in PLATFORM_NAMESPACES]
    has_route = any(await asyncio.gather(api.may("list", "routes"), *rights))
    return has_route or (is_in_a_pod() and pod_namespace() == api.namespace)


async def public(api: KubeApi, cluster: str) -> list[DashboardUrl]:
    """Returns the dashboard's external URLs, from the kinds of object that we may read."""
    found: list[DashboardUrl] = []
    for search in (_routes, _http_routes, _ingresses):
        with ignoring(RayJobError, ValueError):
            found += await search(api, cluster)
    return found


async def _routes(api: KubeApi, cluster: str) -> list[DashboardUrl]:
    names = {f"ray-dashboard-{cluster}", f"{cluster}-head-route"}
    return [
        DashboardUrl(Access.ROUTE, _url(spec["host"], spec.get("path"), is_secure="tls" in spec))
        for route in await api.list("routes")
        if name_of(route) in names and (spec := route["spec"]).get("host")
    ]


async def _http_routes(api: KubeApi, cluster: str) -> list[DashboardUrl]:
    for namespace in (*PLATFORM_NAMESPACES, api.namespace):
        for route in await _http_routes_in(api, namespace, cluster):
            if host := dig(route, "spec", "hostnames", 0) or await _gateway_host(api, route):
                url = _url(host, f"/ray/{api.namespace}/{cluster}", is_secure=True)
                return [DashboardUrl(Access.HTTP_ROUTE, url)]
    return []


async def _http_routes_in(api: KubeApi, namespace: str, cluster: str) -> list[Json]:
    """From OpenShift AI 3.5, users may get the route by its name, and may not list it."""
    labels = {"ray.io/cluster-name": cluster, "ray.io/cluster-namespace": api.namespace}
    route = await _if_readable(api, "httproutes", f"{api.namespace}-{cluster}", namespace)
    # The cluster b-c in a, and the cluster c in a-b, have the same name there.
    if route and labels.items() <= (dig(route, "metadata", "labels") or {}).items():
        return [route]
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    try:
        return await api.list("httproutes", namespace=namespace, labelSelector=selector)
    except RayJobError as error:
        _logger.debug("No HTTPRoutes were listed in %s. %s", namespace, error)
        return []


async def _gateway_host(api: KubeApi, route: Json) -> str | None:
    parent = dig(route, "spec", "parentRefs", 0) or {}
    name, namespace = (
        parent.get("name", ""),
        parent.get("namespace", route["metadata"]["namespace"]),
    )
    gateway = await _if_readable(api, "gateways", name, namespace)
    host: str | None = (
        dig(gateway, "spec", "listeners", 0, "hostname")
        or dig(await _if_readable(api, "routes", name, namespace), "spec", "host")
        or dig(await _if_readable(api, "gatewayconfigs", "default-gateway", ""), "status", "domain")
        or dig(gateway, "status", "addresses", 0, "value")
    )
    return host


async def _if_readable(api: KubeApi, kind: str, name: str, namespace: str) -> Json | None:
    try:
        return await api.get(kind, name, namespace=namespace)
    except RayJobError as error:
        _logger.debug("%s/%s was not read. %s", kind, name, error)
        return None


async def _ingresses(api: KubeApi, cluster: str) -> list[DashboardUrl]:
    found = []
    for ingress in await api.list("ingresses"):
        is_labelled = dig(ingress, "metadata", "labels", CLUSTER_LABEL) == cluster
        rule = dig(ingress, "spec", "rules", 0) or {}
        balancer = dig(ingress, "status", "loadBalancer", "ingress", 0) or {}
        host = rule.get("host") or balancer.get("hostname") or balancer.get("ip")
        if host and (is_labelled or name_of(ingress) == f"ray-dashboard-{cluster}"):
            # KubeRay writes a pattern, such as /name/(.*).
            path = (dig(rule, "http", "paths", 0, "path") or "").partition("(")[0]
            found.append(
                DashboardUrl(Access.INGRESS, _url(host, path, is_secure="tls" in ingress["spec"]))
            )
    return found


def _url(host: str, path: str | None, *, is_secure: bool) -> str:
    origin = URL(f"{'https' if is_secure else 'http'}://{host}").origin()
    return f"{origin}{quote(path or '')}".rstrip("/")
