"""How connections are made: one pool, with the user's TLS and proxy settings."""

import asyncio
import ipaddress
import logging
import os
import ssl
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import aiohttp
from yarl import URL

from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.model.errors import InvalidInputError, SignInExpiredError
from rayjob_widgets.secrets.known import remember_secrets
from rayjob_widgets.tracing import ignoring

Verify = bool | str | os.PathLike[str] | None

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CF_SDK_CA_CERT_PATH")
_sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}

_logger = logging.getLogger(__name__)


def session() -> aiohttp.ClientSession:
    """The pool that all clients share. It keeps no cookies, so it keeps no identity."""
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        trace = aiohttp.TraceConfig()
        trace.on_request_start.append(_note_start)
        trace.on_request_end.append(_log_outcome)
        trace.on_request_exception.append(_log_outcome)
        trace.on_request_redirect.append(_refuse_redirect)
        _sessions[loop] = aiohttp.ClientSession(
            connector=new_connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=10, sock_read=30),
            trace_configs=[trace],
            read_bufsize=1024**2,
        )
    return _sessions[loop]


def new_connector() -> aiohttp.BaseConnector:
    """The transport, which tests replace."""
    return aiohttp.TCPConnector(limit=0)


async def close_session() -> None:
    if opened := _sessions.pop(asyncio.get_running_loop(), None):
        await opened.close()


async def _note_start(
    _session: aiohttp.ClientSession,
    context: SimpleNamespace,
    request: aiohttp.TraceRequestStartParams,
) -> None:
    context.began = loop_time()
    remember_secrets([request.headers.get("Authorization", "").rpartition(" ")[2]])


async def _log_outcome(
    _session: aiohttp.ClientSession,
    context: SimpleNamespace,
    request: aiohttp.TraceRequestEndParams | aiohttp.TraceRequestExceptionParams,
) -> None:
    if isinstance(request, aiohttp.TraceRequestEndParams):
        outcome = f"HTTP {request.response.status}"
    else:
        outcome = f"{type(request.exception).__name__} {request.exception}".strip()
    milliseconds = 1000 * (loop_time() - context.began)
    _logger.debug("%s %s: %s, after %.0f ms", request.method, request.url, outcome, milliseconds)


async def _refuse_redirect(
    _session: aiohttp.ClientSession, _context: SimpleNamespace, _request: object
) -> None:
    """A websocket's handshake has no switch for redirects, and would take our headers along."""
    raise SignInExpiredError("The log's websocket was redirected. Sign in again.")


def tls_sources(verify: Verify | ssl.SSLContext) -> tuple[object, ...]:
    """All that decides what ``tls_context`` trusts."""
    return verify, *map(os.environ.get, [*_CA_VARIABLES, "SSL_CERT_FILE", "SSL_CERT_DIR"])


def tls_context(verify: Verify | ssl.SSLContext) -> ssl.SSLContext | bool:
    if verify is False or isinstance(verify, ssl.SSLContext):
        return verify
    if isinstance(verify, str | os.PathLike):
        bundles = {"verify": os.fspath(verify)}
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        bundles = {name: path for name in _CA_VARIABLES if (path := os.environ.get(name))}
        context = ssl.create_default_context()  # Reads SSL_CERT_FILE and SSL_CERT_DIR.
    for source, path in bundles.items():
        try:
            if Path(path).is_dir():
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
        except OSError:
            raise InvalidInputError(
                f"{source} names {path}, which is not a readable file of PEM certificates. "
                "Point it at your CA bundle.",
                "verify",
            ) from None
    return context


def proxy_for(url: URL) -> URL | None:
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or _is_exempt(url, proxies.get("no", "")):
        return None
    try:
        return URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        raise InvalidInputError(
            f"{url.scheme.upper()}_PROXY is not a URL. Set one such as http://proxy.example.com:3128."
        ) from None


def _is_exempt(url: URL, no_proxy: str) -> bool:
    host = url.host or ""
    for entry in no_proxy.lower().replace(",", " ").split():
        name = entry.lstrip("*.")
        if entry == "*" or any(f".{h}".endswith(f".{name}") for h in (host, f"{host}:{url.port}")):
            return True
        # OpenShift lists its networks here, which the standard library does not understand.
        with ignoring(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False
