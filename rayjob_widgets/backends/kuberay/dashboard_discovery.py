"""The addresses at which a RayCluster's dashboard may answer."""

import enum
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from yarl import URL

from rayjob_widgets.backends.kuberay.api import KubeApi
from rayjob_widgets.backends.kuberay.login import is_in_a_pod
from rayjob_widgets.backends.kuberay.objects import CLUSTER_LABEL, Json, dig, name_of
from rayjob_widgets.errors import RayJobError

_PLATFORM_NAMESPACES = ("redhat-ods-applications", "opendatahub")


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
    port = next((each["containerPort"] for each in ports if each.get("name") == "dashboard"), 8265)
    inside = DashboardUrl(Access.SERVICE, f"http://{service}.{api.namespace}.svc:{port}")
    route = f"/api/v1/namespaces/{api.namespace}/services/{service}:{port}/proxy"
    proxied = DashboardUrl(Access.API_PROXY, api.login.server + route)
    return [*([inside] if is_in_a_pod() else []), *public, proxied]


async def public(api: KubeApi, cluster: str) -> list[DashboardUrl]:
    """Those outside the Kubernetes cluster, of the kinds that we may read."""
    found: list[DashboardUrl] = []
    for search in (_routes, _http_routes, _ingresses):
        with suppress(RayJobError, ValueError):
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
    labels = f"ray.io/cluster-name={cluster},ray.io/cluster-namespace={api.namespace}"
    for namespace in (*_PLATFORM_NAMESPACES, api.namespace):
        with suppress(RayJobError):
            for route in await api.list("httproutes", namespace=namespace, labelSelector=labels):
                if host := dig(route, "spec", "hostnames", 0) or await _gateway_host(api, route):
                    url = _url(host, f"/ray/{api.namespace}/{cluster}", is_secure=True)
                    return [DashboardUrl(Access.HTTP_ROUTE, url)]
    return []


async def _gateway_host(api: KubeApi, route: Json) -> str | None:
    parent = dig(route, "spec", "parentRefs", 0) or {}
    name, namespace = (
        parent.get("name", ""),
        parent.get("namespace", route["metadata"]["namespace"]),
    )
    gateway = await api.get("gateways", name, namespace=namespace)
    host = dig(gateway, "spec", "listeners", 0, "hostname")
    if not host:
        with suppress(RayJobError):
            host = dig(await api.get("routes", name, namespace=namespace), "spec", "host")
    return str(host or dig(gateway, "status", "addresses", 0, "value") or "") or None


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
