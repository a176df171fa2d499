"""Finds a URL and credentials with which a RayCluster's dashboard answers."""

import asyncio
import base64
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.http.credentials import Credentials, Token
from rayjob_widgets.backends.http.network import Verify
from rayjob_widgets.backends.http.retrying import retry
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import Json
from rayjob_widgets.backends.kuberay.dashboards import dashboard_discovery
from rayjob_widgets.backends.kuberay.dashboards.dashboard_discovery import Access, DashboardUrl
from rayjob_widgets.backends.kuberay.manifest.submitter_pod import (
    ray_token_secret,
    takes_kubernetes_tokens,
)
from rayjob_widgets.backends.kuberay.status import cluster_health
from rayjob_widgets.backends.ray.backend import RayBackend, RayEndpoint
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.model.errors import (
    JobNotFoundError,
    RayJobError,
    UnauthorizedError,
    UnreachableError,
)
from rayjob_widgets.spec.cluster import kube_names
from rayjob_widgets.tracing import ignoring

_PROBE_SECONDS = 5
_START_SECONDS, _START_POLL_SECONDS = 1800, 2
# A search makes many requests, so a failed one is not repeated at once.
_FAILURE_MEMORY_SECONDS = 5.0

_logger = logging.getLogger(__name__)


class NoSuchClusterError(RayJobError):
    """The RayCluster does not exist, or no longer does."""


@dataclass
class _DashboardSearch:
    task: "asyncio.Task[RayBackend]"
    ended_at: float | None = None


class Dashboards:
    def __init__(self, api: KubeApi, verify: Verify) -> None:
        self._api, self._verify = api, verify
        self._searches: dict[str, _DashboardSearch] = {}
        # For each cluster that has one, the address at which a browser finds it.
        self.links: dict[str, str] = {}

    async def find(self, cluster: str | None, *, afresh: bool = False) -> RayBackend:
        """With ``afresh``, a search that has just failed is made again."""
        if cluster is None:
            raise NoSuchClusterError("This job has no cluster now.")
        search = self._searches.get(kube_names.object_name(cluster, "cluster"))
        if search is None or _is_stale(search, 0 if afresh else _FAILURE_MEMORY_SECONDS):
            search = self._searches[cluster] = _DashboardSearch(
                asyncio.create_task(self._search(cluster))
            )
            search.task.add_done_callback(lambda task: _note_end(search))
        return await asyncio.shield(search.task)

    async def await_start(self, name: str, progress: Progress) -> RayBackend:
        """As ``find``, but it waits for a cluster that is in its queue or starting."""
        give_up_at, has_waited = loop_time() + _START_SECONDS, False
        while True:
            try:
                return await self.find(name, afresh=True)
            except UnreachableError:
                cluster = await cluster_health.find_cluster(self._api, name)
                if not (is_starting := cluster_health.is_starting(cluster)) and not has_waited:
                    raise
                trouble = cluster_health.trouble(cluster, name) or ""
                if loop_time() > give_up_at:
                    raise UnreachableError(
                        f"The cluster {name} has not started. {trouble} Submit again once it has."
                    ) from None
            if has_waited and not is_starting:  # Its Service and its route lag behind its head.
                return await retry(partial(self.find, name, afresh=True), progress)
            progress(f"Waiting for the cluster {name} to start… {trouble}".strip())
            has_waited = True
            await asyncio.sleep(_START_POLL_SECONDS)

    @asynccontextmanager
    async def using(self, cluster: str | None) -> AsyncIterator[RayBackend]:
        """Yields the dashboard. If it fails inside this block, the next use searches again."""
        ray = await self.find(cluster)
        try:
            yield ray
        except JobNotFoundError:
            raise
        except RayJobError:
            self.forget(cluster or "")
            raise

    def forget(self, cluster: str) -> None:
        """Search again next time, since the URL that was found has failed."""
        search = self._searches.get(cluster)
        if search and search.task.done() and not _has_failed(search):
            del self._searches[cluster]

    def note_removal(self, cluster: str) -> None:
        self.links.pop(cluster, None)
        self.forget(cluster)

    async def is_gone(self, cluster: str | None) -> bool:
        """Whether the cluster is removed. Its proxy may go on answering, often with a refusal."""
        try:
            return not cluster_health.is_up(
                await cluster_health.find_cluster(self._api, cluster or "")
            )
        except RayJobError as error:
            _logger.debug("Whether %s is still there is unknown. %s", cluster, error)
            return False

    async def _search(self, name: str) -> RayBackend:
        try:
            cluster = await self._api.get("rayclusters", name)
        except NoSuchObjectError:
            self.note_removal(name)
            raise NoSuchClusterError(
                f"The namespace {self._api.namespace} has no RayCluster {name!r}."
            ) from None
        ray_token = await self._ray_token(cluster)
        public = await dashboard_discovery.public(self._api, name)
        if public:
            self.links[name] = public[0].url
        attempts = []
        for candidate in dashboard_discovery.in_order(self._api, cluster, public):
            is_api_server = candidate.access is Access.API_PROXY
            # The API server removes the usual header, in which Ray would find the user's token.
            wants_ours = is_api_server and takes_kubernetes_tokens(cluster)
            token = (lambda: self._api.login.token or "") if wants_ours else ray_token
            try:
                return RayBackend(RayEndpoint(await self._connect(candidate, token)))
            except RayJobError as error:
                attempts.append(f"Through {candidate.access.value}: {error}")
        raise UnreachableError(f"The dashboard of {name} cannot be reached. {' '.join(attempts)}")

    async def _ray_token(self, cluster: Json) -> str | None:
        if secret_name := ray_token_secret(cluster):
            with ignoring(RayJobError, LookupError, ValueError):  # RAY_AUTH_TOKEN may have it.
                secret = await self._api.get("secrets", secret_name)
                return base64.b64decode(secret["data"]["auth_token"]).decode()
        return None

    async def _connect(self, candidate: DashboardUrl, ray_token: Token | None) -> Dashboard:
        *first, last = self._candidates(candidate, ray_token)
        for dashboard in first:
            with ignoring(UnauthorizedError):
                return await _probed(dashboard)
        return await _probed(last)

    def _candidates(self, candidate: DashboardUrl, ray_token: Token | None) -> Iterator[Dashboard]:
        login = self._api.login
        signed_in = Credentials(token=ray_token, proxy_token=(login.token, self._api.fresh_token))
        if candidate.access is Access.API_PROXY:
            yield Dashboard(candidate.url, signed_in, verify=login.tls, use_proxy=bool(login.proxy))
            return
        is_outside = candidate.access is not Access.SERVICE
        yield Dashboard(
            candidate.url, Credentials(token=ray_token), verify=self._verify, use_proxy=is_outside
        )
        # The user's token goes only over TLS, to a platform's auth proxy that has asked for it.
        if candidate.access in {Access.ROUTE, Access.HTTP_ROUTE} and candidate.url.startswith(
            "https:"
        ):
            yield Dashboard(candidate.url, signed_in, verify=self._verify)


async def _probed(dashboard: Dashboard) -> Dashboard:
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            await dashboard.call("GET", "/api/version")
    except TimeoutError:
        raise UnreachableError(f"{dashboard.address} did not answer in time.") from None
    return dashboard


def _note_end(search: _DashboardSearch) -> None:
    search.ended_at = loop_time()
    _has_failed(search)  # Retrieve the error, or asyncio would report it as never awaited.


def _has_failed(search: _DashboardSearch) -> bool:
    return search.task.cancelled() or search.task.exception() is not None


def _is_stale(search: _DashboardSearch, after_seconds: float) -> bool:
    if search.ended_at is None or not _has_failed(search):
        return False
    return loop_time() >= search.ended_at + after_seconds
