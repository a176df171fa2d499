"""Makes every request to one dashboard, so that the same settings apply on every route."""

import asyncio
import json
import logging
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from yarl import URL

from rayjob_widgets.backends.http import failures, network
from rayjob_widgets.backends.http.clock import ClusterClock, loop_time
from rayjob_widgets.backends.http.credentials import Credentials
from rayjob_widgets.backends.ray.job_info import secrets_of
from rayjob_widgets.backends.ray.upload import Upload
from rayjob_widgets.model.errors import NoListenerError, RayJobError, UnauthorizedError
from rayjob_widgets.secrets.masking import mask_text
from rayjob_widgets.tracing import ignoring

# In seconds. A transfer may be long, but not silent: see the session's own limits.
REQUEST_TIME_LIMIT = 30.0
TRANSFER_TIME_LIMIT = 1800
_MAX_REDIRECTS = 3
_MAX_ERROR_BYTES = 64 * 1024

_logger = logging.getLogger(__name__)


class Dashboard:
    def __init__(
        self,
        address: str,
        credentials: Credentials,
        *,
        verify: network.Verify | ssl.SSLContext = True,
        use_proxy: bool = True,
    ) -> None:
        self.address = address
        self._credentials = credentials
        self._tls = network.tls_context(verify)
        self._use_proxy = use_proxy
        self.identity = credentials.identity, network.tls_sources(verify), use_proxy
        self.clock = ClusterClock()
        # Set by the owner of its processes, who can tell why it no longer listens.
        self.explain_end: Callable[[], Awaitable[NoListenerError]] | None = None

    def sign_in(self, token: str) -> None:
        self._credentials.sign_in(token)

    async def call(self, method: str, route: str, body: object = None) -> Any:
        """Make a request whose answer is JSON."""
        async with self.open(method, route, body=body) as response:
            try:
                return json.loads(await response.read())
            except ValueError:
                raise RayJobError(failures.not_a_dashboard(self.address)) from None

    @asynccontextmanager
    async def open(
        self, method: str, route: str, *, body: object = None, is_transfer: bool = False
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Make a request that must succeed. ``body`` is JSON data, or an ``Upload``."""
        async with self._short_errors():
            async with asyncio.timeout(TRANSFER_TIME_LIMIT if is_transfer else REQUEST_TIME_LIMIT):
                headers = self._credentials.headers()
                try:
                    response = await self._send(method, route, headers, body)
                except UnauthorizedError:
                    mode = await self._authentication_mode()
                    await asyncio.to_thread(self._credentials.reconsider, mode)
                    if self._credentials.headers() == headers:
                        raise
                    response = await self._send(method, route, self._credentials.headers(), body)
                async with response:
                    yield response

    async def messages(self, route: str) -> AsyncGenerator[str, None]:
        """The text messages of a websocket, until it closes for whatever reason."""
        url = URL(self.address + route, encoded=True)
        async with self._short_errors():
            async with asyncio.timeout(REQUEST_TIME_LIMIT):
                socket = await network.session().ws_connect(
                    url,
                    headers=self._credentials.headers(),
                    heartbeat=15,
                    max_msg_size=0,
                    **self._connection(url),
                )
            async with socket:
                async for message in socket:
                    if message.type is aiohttp.WSMsgType.TEXT:
                        yield message.data
            _logger.debug(
                "The websocket %s closed with code %s and error %r",
                url,
                socket.close_code,
                socket.exception(),
            )

    async def _send(
        self, method: str, route: str, headers: Mapping[str, str], body: object
    ) -> aiohttp.ClientResponse:
        url = URL(self.address + route, encoded=True)
        for _ in range(_MAX_REDIRECTS):
            asked_at = loop_time()
            response = await network.session().request(
                method,
                url,
                allow_redirects=False,
                **_payload(body, headers),
                **self._connection(url),
            )
            if response.status == 200 and response.content_type != "text/html":
                self.clock.observe_header(response.headers.get("Date"), asked_at)
                return response
            async with response:
                if response.status not in {301, 302, 303, 307, 308}:
                    raise await self._failure(response, body)
                target = url.join(URL(response.headers.get("Location", "")))
            if not (_is_same_server(url, target) and target.raw_path.endswith(route.split("?")[0])):
                break
            url = target
        raise failures.redirect_failure(target, self.address)

    async def _failure(self, response: aiohttp.ClientResponse, body: object) -> RayJobError:
        text = b""
        while len(text) < _MAX_ERROR_BYTES and (chunk := await response.content.readany()):
            text += chunk
        # Ray quotes from a job that it refuses.
        secrets = [
            *self._credentials.secrets,
            *(secrets_of(body) if isinstance(body, dict) else ()),
        ]
        return failures.response_failure(
            response.status,
            mask_text(text.decode(errors="replace"), secrets),
            self.address,
            is_page=response.content_type == "text/html",
            had_credentials=self._credentials.are_given,
        )

    async def _authentication_mode(self) -> str | None:
        """What Ray says that it wants, or None if Ray is not the one that refused."""
        headers = self._credentials.headers(with_token=False)
        refusals = UnauthorizedError, failures.RefusedRequestError
        with ignoring(*refusals, ValueError, LookupError, TypeError):
            async with await self._send("GET", "/api/authentication_mode", headers, None) as answer:
                return str(json.loads(await answer.read())["authentication_mode"])
        return None

    def _connection(self, url: URL) -> dict[str, Any]:
        return {"ssl": self._tls, "proxy": network.proxy_for(url) if self._use_proxy else None}

    @asynccontextmanager
    async def _short_errors(self) -> AsyncIterator[None]:
        # The causes are dropped because aiohttp's errors print the request's headers.
        try:
            yield
        except aiohttp.WSServerHandshakeError as error:
            raise failures.response_failure(
                error.status, "", self.address, is_page=False, had_credentials=True
            ) from None
        except (aiohttp.ClientError, OSError) as error:
            failure = failures.connection_failure(error, self.address)
            is_refused = isinstance(getattr(error, "os_error", None), ConnectionRefusedError)
            if is_refused and self.explain_end:
                failure = await self.explain_end()
            raise failure from None


def _payload(body: object, headers: Mapping[str, str]) -> dict[str, Any]:
    if isinstance(body, Upload):
        return {"data": body.chunks(), "headers": {**headers, "content-length": str(body.size)}}
    return {"json": body, "headers": headers}


def _is_same_server(url: URL, target: URL) -> bool:
    is_upgrade = (url.scheme, url.port, target.scheme, target.port) == ("http", 80, "https", 443)
    is_same_port = (url.scheme, url.port) == (target.scheme, target.port)
    return url.host == target.host and (is_same_port or is_upgrade)
