"""A loopback server that stands before a real dashboard, and misbehaves on request."""

import asyncio
import threading
import time
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

LOG_ROUTE = "/api/v0/logs/file"
_HOP_HEADERS = {"host", "content-length", "transfer-encoding", "connection", "upgrade", "expect"}


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    at: float
    sent: int = 0


class Proxy:
    """Set `fault` to an async function of the request. If it gives None, the request passes."""

    def __init__(self, upstream=None, *, prefix="", tls=None, upstream_headers=None, port=0):
        self.upstream = upstream
        self.prefix = prefix
        self.upstream_headers = upstream_headers
        self.fault = None
        self.seen = []
        self.port = port
        self._tls = tls
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._runner = None
        self.start()

    @property
    def address(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}{self.prefix}"

    def requests(self, path="", method=None):
        return [s for s in list(self.seen) if path in s.path and method in {None, s.method}]

    def start(self):
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def stop(self):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def forward(self, request, *, cut_after=None):
        """Pass the request on. With `cut_after`, drop the connection after so many bytes."""
        url = URL(
            self.upstream + request.rel_url.raw_path_qs.removeprefix(self.prefix), encoded=True
        )
        headers = self.upstream_headers or {
            name: value
            for name, value in request.headers.items()
            if name.lower() not in _HOP_HEADERS and not name.lower().startswith("sec-websocket")
        }
        if request.headers.get("Upgrade") == "websocket":
            return await self._forward_websocket(request, url, headers)
        body = await request.read() or None
        async with self._session.request(request.method, url, headers=headers, data=body) as answer:
            if cut_after == 0:
                return drop(request)
            response = web.StreamResponse(status=answer.status)
            response.content_type = answer.content_type
            await response.prepare(request)
            seen = request[_SEEN]
            async for chunk in answer.content.iter_any():
                room = len(chunk) if cut_after is None else cut_after - seen.sent
                await response.write(chunk[:room])
                seen.sent += len(chunk[:room])
                if room < len(chunk):
                    request.transport.close()
                    break
            return response

    async def _forward_websocket(self, request, url, headers):
        async with self._session.ws_connect(url, headers=headers) as upstream:
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            async for message in upstream:
                await socket.send_str(message.data)
            await socket.close()
            return socket

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(request.method, request.path, dict(request.query), headers, time.monotonic())
        self.seen.append(request.setdefault(_SEEN, seen))
        if not request.path.startswith(self.prefix):
            return web.Response(status=404, text="404: Not Found")
        try:
            response = await self.fault(request) if self.fault else None
            return await self.forward(request) if response is None else response
        except (ConnectionError, aiohttp.ClientError):
            return drop(request)

    async def _start(self):
        self._session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        app = web.Application(client_max_size=200 * 1024**2)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]

    async def _stop(self):
        if self._runner:
            await self._runner.cleanup()
            await self._session.close()
            self._runner = None


_SEEN = web.RequestKey("seen", Seen) if hasattr(web, "RequestKey") else "seen"


def drop(request):
    if request.transport:
        request.transport.abort()
    return web.Response(status=500)


def always(status, text="", *, on="", **options):
    """A fault that gives one answer to every request whose path holds `on`."""

    async def fault(request):
        return web.Response(status=status, text=text, **options) if on in request.path else None

    return fault
