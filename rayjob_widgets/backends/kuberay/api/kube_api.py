"""Makes every request to the Kubernetes API server."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import tenacity
from aiohttp.http_exceptions import LineTooLong
from yarl import URL

from rayjob_widgets.backends.http import failures, network
from rayjob_widgets.backends.http.clock import ClusterClock, loop_time
from rayjob_widgets.backends.http.retrying import retry
from rayjob_widgets.backends.kuberay.api.login import (
    HOW_TO_SIGN_IN,
    Login,
    LoginSource,
    pod_namespace,
)
from rayjob_widgets.backends.kuberay.api.objects import Json, dig
from rayjob_widgets.backends.ray.dashboard import REQUEST_TIME_LIMIT
from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import (
    InvalidInputError,
    NoListenerError,
    RayJobError,
    SignInExpiredError,
    UnauthorizedError,
    UnreachableError,
)
from rayjob_widgets.secrets.masking import mask_text

_T = TypeVar("_T")
_logger = logging.getLogger(__name__)

_GROUPS = {
    "rayjobs": "apis/ray.io/v1",
    "rayclusters": "apis/ray.io/v1",
    "jobs": "apis/batch/v1",
    "routes": "apis/route.openshift.io/v1",
    "ingresses": "apis/networking.k8s.io/v1",
    "httproutes": "apis/gateway.networking.k8s.io/v1",
    "gateways": "apis/gateway.networking.k8s.io/v1",
    "gatewayconfigs": "apis/services.platform.opendatahub.io/v1alpha1",
    "hardwareprofiles": "apis/infrastructure.opendatahub.io/v1",
    "selfsubjectreviews": "apis/authentication.k8s.io/v1",
    "selfsubjectaccessreviews": "apis/authorization.k8s.io/v1",
}
_KUEUE_KINDS = {"localqueues", "workloads", "workloadpriorityclasses"}
_KUEUE_GROUPS = ["apis/kueue.x-k8s.io/v1beta1", "apis/kueue.x-k8s.io/v1beta2"]
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_THROTTLED_TRIES = 5
_WATCH_SECONDS = 240
_REWATCH_SECONDS = 0.25
_WATCH_FAILURES = (RayJobError, ValueError, LookupError, LineTooLong)


class NoSuchObjectError(RayJobError):
    """The kind exists, but no object of this name."""


class NoSuchKindError(RayJobError):
    """What defines this kind is not installed."""


class ConflictError(RayJobError):
    """An object of this name exists, or has changed since it was read."""


class RefusedObjectError(RayJobError):
    """The API server or a webhook does not accept what was sent."""


class _ThrottledError(UnreachableError):
    """The request was rejected unread, so it is safe to repeat."""


class KubeApi:
    """A client of the API server. A ``namespace`` of None means ours, and "" none or all."""

    def __init__(self, source: LoginSource) -> None:
        self.login: Login = source.load()
        self.source = replace(source, namespace=self.login.namespace)
        self._kueue_groups = list(_KUEUE_GROUPS)
        self.dashboard_verify = source.verify if source.checks_dashboards else False
        self.clock = ClusterClock()
        self._users: dict[str | None, str] = {}

    @property
    def namespace(self) -> str:
        return self.login.namespace

    @property
    def has_own_sign_in(self) -> bool:
        """Whether anything was given in place of the kubeconfig or the service account."""
        source = self.source
        return any([source.token, source.server, source.api_client, source.verify is not None])

    async def get(self, kind: str, name: str, *, namespace: str | None = None) -> Json:
        return await self._call("GET", kind, name, namespace=namespace)

    async def list(self, kind: str, *, namespace: str | None = None, **query: str) -> list[Json]:
        return (await self._call("GET", kind, namespace=namespace, query=query)).get("items") or []

    async def list_metadata(self, kind: str, **query: str) -> Sequence[Json]:
        """Lists objects without their contents, so that no Secret's data is fetched."""
        answer = await self._call("GET", kind, query=query, accept=_METADATA_ONLY)
        return answer.get("items") or []

    async def create(self, kind: str, body: Json, *, is_trial: bool = False) -> Json:
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if is_trial else {})
        return await self._call("POST", kind, query=query, body=body)

    async def patch(self, kind: str, name: str, changes: Json) -> Json:
        return await self._call("PATCH", kind, name, body=changes)

    async def delete(self, kind: str, name: str, uid: str | None = None) -> None:
        """``uid`` makes sure that a later object of the same name is left alone."""
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        await self._call("DELETE", kind, name, body=options)

    async def read(self, route: str) -> Json:
        """Gets what is not an object of a kind."""
        return await self._answer("GET", route)

    async def user(self) -> str:
        """Returns the name under which we are signed in, which anyone may ask."""
        if self.login.token not in self._users:
            review = await self._call("POST", "selfsubjectreviews", namespace="", body={})
            self._users[self.login.token] = dig(review, "status", "userInfo", "username") or ""
        return self._users[self.login.token]

    async def may(self, verb: str, kind: str, *, namespace: str | None = None) -> bool:
        """Whether we have a right, which anyone may ask. ``kind`` can be as services/proxy."""
        resource, _, subresource = kind.partition("/")
        asked = {
            "namespace": namespace or self.namespace,
            "verb": verb,
            "group": "".join(self._group(resource).split("/")[1:-1]),
            "resource": resource,
            "subresource": subresource,
        }
        body = {"spec": {"resourceAttributes": asked}}
        review = await self._call("POST", "selfsubjectaccessreviews", namespace="", body=body)
        return bool(dig(review, "status", "allowed"))

    async def is_openshift(self) -> bool:
        """Whether the server has OpenShift's API group, which any signed-in user may ask."""
        try:
            async with self.open("GET", "/apis/security.openshift.io/v1"):
                return True
        except NoSuchKindError:
            return False

    async def watch(
        self, kind: str, on_deletion: Callable[[Json], None] | None = None
    ) -> AsyncGenerator[str | None, None]:
        """Yields the name of each object that changes, and None where changes may have been missed.

        It goes on through dropped and expired watches. ``on_deletion`` gets the deleted object.
        """
        options = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        version = None
        while True:
            async for attempt in tenacity.AsyncRetrying(
                retry=tenacity.retry_if_exception_type(_WATCH_FAILURES),
                wait=tenacity.wait_exponential(multiplier=_REWATCH_SECONDS, max=30),
            ):
                with attempt:
                    if version is None or attempt.retry_state.attempt_number > 1:
                        listing = await self._call("GET", kind, query={"limit": "1"})
                        version = listing["metadata"]["resourceVersion"]
                        yield None
                    query = {**options, "resourceVersion": version}
                    async with self.open("GET", self._route(kind, "", None, query)) as response:
                        async for line in response.content:
                            event = json.loads(line)
                            if event["type"] == "ERROR":  # Such as 410: our version is too old.
                                raise RayJobError("The watch has expired.")
                            version = event["object"]["metadata"]["resourceVersion"]
                            if event["type"] == "DELETED" and on_deletion:
                                on_deletion(event["object"])
                            if event["type"] != "BOOKMARK":
                                yield event["object"]["metadata"].get("name")
            await asyncio.sleep(_REWATCH_SECONDS)

    def sign_in(self, token: str) -> None:
        """Use ``token`` from now on, for all who share this object. It may block."""
        source = replace(self.source, token=token)
        self.login, self.source = source.load(), source

    def pod_log_route(self, pod: str, query: Mapping[str, str]) -> str:
        return f"{self._route('pods', pod, None, {})}/log?{urlencode(query)}"

    def fresh_token(self) -> str | None:
        """Load the credentials again. It may block."""
        login = self.source.load()
        # After `oc login` to another cluster, this client stays with its own. But a pod
        # knows its own cluster under another address than `oc` does.
        if login.server == self.login.server or self.login.is_inside:
            self.login = login
        return self.login.token

    @asynccontextmanager
    async def open(
        self, method: str, route: str, body: object = None, *, accept: str = "*/*"
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Make a request that must succeed. The answer's body may take a long time to arrive."""
        try:
            async with asyncio.timeout(REQUEST_TIME_LIMIT):
                token = self.login.token
                send = partial(_retry_throttled, partial(self._send, method, route, body, accept))
                try:
                    response = await send()
                except UnauthorizedError:
                    if await asyncio.to_thread(self.fresh_token) == token:
                        raise
                    response = await send()
            async with response:
                yield response
        except (aiohttp.ClientError, OSError) as error:
            # The cause is dropped because aiohttp's errors print the request's headers.
            raise failures.connection_failure(error, self.login.server) from None

    async def _call(
        self,
        method: str,
        kind: str,
        name: str = "",
        *,
        namespace: str | None = None,
        query: Mapping[str, str] | None = None,
        body: object = None,
        accept: str = "*/*",
    ) -> Json:
        async def attempt() -> Json:
            route = self._route(kind, name, namespace, query or {})
            return await self._answer(method, route, body, accept)

        group = self._kueue_groups[0]
        try:
            return await attempt()
        except NoSuchKindError:
            if kind not in _KUEUE_KINDS:
                raise
        self._kueue_groups.sort(key=group.__eq__)
        return await attempt()

    async def _answer(
        self, method: str, route: str, body: object = None, accept: str = "*/*"
    ) -> Json:
        async with self.open(method, route, body, accept=accept) as response:
            async with asyncio.timeout(REQUEST_TIME_LIMIT):
                answer = _parsed(await response.read())
        if not answer:
            raise RayJobError(self._not_kubernetes())
        return answer

    def _group(self, kind: str) -> str:
        return self._kueue_groups[0] if kind in _KUEUE_KINDS else _GROUPS.get(kind, "api/v1")

    def _route(
        self, kind: str, name: str, namespace: str | None, query: Mapping[str, object]
    ) -> str:
        namespace = self.namespace if namespace is None else namespace
        steps = [*(["namespaces", namespace] if namespace else []), kind, *filter(None, [name])]
        path = "/".join(quote(step, safe="") for step in steps)
        return f"/{self._group(kind)}/{path}" + (f"?{urlencode(query)}" if query else "")

    async def _send(
        self, method: str, route: str, body: object, accept: str
    ) -> aiohttp.ClientResponse:
        login = self.login
        headers = {"Authorization": f"Bearer {login.token}"} if login.token else {}
        headers["Accept"] = accept
        if method == "PATCH":
            headers["Content-Type"] = "application/merge-patch+json"
        asked_at = loop_time()
        response = await network.session().request(
            method,
            URL(login.server + route, encoded=True),
            headers=headers,
            json=body,
            allow_redirects=False,
            ssl=login.tls,
            server_hostname=login.server_name,
            proxy=login.proxy,
            timeout=aiohttp.ClientTimeout(connect=10, sock_read=_WATCH_SECONDS + 30),
        )
        if response.status < 300:
            self.clock.observe_header(response.headers.get("Date"), asked_at)
            return response
        async with response:
            raise self._failure(response.status, await response.content.read(64 * 1024), route)

    def _failure(self, status: int, text: bytes, route: str) -> RayJobError:
        answer, server = _parsed(text), self.login.server
        message = mask_text(str(answer.get("message", "")), [self.login.token or ""])
        message = shorten(message, 500).rstrip(".")
        if status == 401:
            return SignInExpiredError(f"{server} does not accept your sign-in. {HOW_TO_SIGN_IN}")
        if status == 403 and " cannot " in message and " denied " not in message:
            refusal = message.partition("forbidden: ")[2] or message
            is_workbench = '"system:serviceaccount:' in refusal
            fix = HOW_TO_SIGN_IN if is_workbench else f"Ask for that right. Or: {HOW_TO_SIGN_IN}"
            # Kubernetes does not tell a stranger whether a namespace exists.
            if '"ray.io"' in refusal and self.namespace != pod_namespace():
                fix = f"Check the name of the namespace. If {self.namespace} is right: {fix}"
            return UnauthorizedError(f"{refusal}. {fix}")
        if status == 404 and dig(answer, "details", "kind") == "namespaces":
            name = dig(answer, "details", "name")
            return InvalidInputError(
                f"There is no namespace {name!r}. Check its name.", "namespace"
            )
        if status == 404 and dig(answer, "details", "name"):
            return NoSuchObjectError(f"Kubernetes says: {message}.")
        if status == 404:
            group = route.split("/")[2]
            product = {"ray.io": "KubeRay", "kueue.x-k8s.io": "Kueue"}.get(group, group)
            return NoSuchKindError(
                f"{product} is not installed on {server}. Ask its administrator."
            )
        if status == 409:
            return ConflictError(f"Kubernetes says: {message}.")
        if status == 429:
            return _ThrottledError(f"{server} is overloaded (HTTP 429). Try again later.")
        if status == 408 or status >= 500:
            return UnreachableError(f"{server} is not ready (HTTP {status}). {message}".strip())
        if message:
            return RefusedObjectError(f"Kubernetes refused: {message}.")
        return RayJobError(self._not_kubernetes())

    def _not_kubernetes(self) -> str:
        return f"{self.login.server} does not answer like a Kubernetes API server. Check its port."


async def with_retries(step: Callable[[], Awaitable[_T]], progress: Callable[[str], None]) -> _T:
    """Retries a step that changes nothing. It fails at once if no API server is listening."""
    return await retry(step, progress, "Kubernetes", give_up_on=NoListenerError)


async def _retry_throttled(
    send: Callable[[], Awaitable[aiohttp.ClientResponse]],
) -> aiohttp.ClientResponse:
    async for attempt in tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(_ThrottledError),
        wait=tenacity.wait_exponential(max=4),
        stop=tenacity.stop_after_attempt(_THROTTLED_TRIES),
        reraise=True,
    ):
        with attempt:
            response = await send()
    return response


def _parsed(text: bytes) -> Json:
    try:
        answer: Any = json.loads(text)
    except ValueError:
        _logger.debug("The API server's answer is not JSON")
        return {}
    return answer if isinstance(answer, dict) else {}
