"""Turns failed connections and error pages into short errors."""

import re
import ssl

import aiohttp
from yarl import URL

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import (
    CertificateError,
    NoListenerError,
    RayJobError,
    SignInExpiredError,
    UnauthorizedError,
    UnreachableError,
)

_NOT_READY = {408, 429, 502, 503, 504}
_SIGN_IN = re.compile(r"oauth|log.?in|sign.?in|openid|/auth|sso", re.IGNORECASE)
_EXCEPTION_NAMES = re.compile(r"^(?:[\w.]*(?:Error|Exception): |Request failed with .*?: )+")


class RefusedRequestError(RayJobError):
    """The dashboard answered with an error. ``text`` is its whole answer."""

    def __init__(self, message: str, status: int = 0, text: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.text = text


def connection_failure(error: Exception, address: str) -> RayJobError:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", "it is not trusted")
        return CertificateError(
            f"The certificate of {address} was refused: {cause.rstrip('.')}. "
            "Give its CA bundle as verify='ca.crt', or in REQUESTS_CA_BUNDLE."
        )
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        return CertificateError(
            f"No TLS connection could be made to {address}. Does it use http:// instead?"
        )
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        return NoListenerError(
            f"The proxy did not connect us to {address}. "
            "Check HTTP_PROXY and HTTPS_PROXY, or list the host in NO_PROXY."
        )
    if isinstance(error, aiohttp.ClientConnectorError):
        is_refused = isinstance(error.os_error, ConnectionRefusedError)
        cause = "the connection was refused" if is_refused else error.os_error.strerror
        return NoListenerError(
            f"Cannot connect to {address}: {cause or 'no route leads there'}. "
            "Check the address, and that the cluster is running."
        )
    if isinstance(error, TimeoutError):
        return UnreachableError(f"{address} did not answer in time. Check that it is healthy.")
    return UnreachableError(f"The connection to {address} was dropped. Try again.")


def response_failure(
    status: int, text: str, address: str, *, is_page: bool, had_credentials: bool
) -> RayJobError:
    if is_page and (status in {401, 403} or (status == 200 and _SIGN_IN.search(text))):
        return _sign_in(address)
    if status in {401, 403}:
        return UnauthorizedError(
            f"{address} refused the credentials (HTTP {status}). "
            "They may have expired or lack permission: pass a fresh token=..."
            if had_credentials
            else f"{address} wants a token. Pass token=..., or set RAY_AUTH_TOKEN."
        )
    if status in _NOT_READY or (status == 500 and "No available agent" in text):
        return UnreachableError(f"{address} is not ready (HTTP {status}). Try again shortly.")
    if status == 200 or (status == 404 and "does not exist" not in text):
        return RefusedRequestError(not_a_dashboard(address), status, text)
    lines = [] if is_page else [line for line in text.splitlines() if line.strip(" .")]
    cause = shorten(_EXCEPTION_NAMES.sub("", lines[-1])).rstrip(".") if lines else "no reason given"
    return RefusedRequestError(f"{address} answered HTTP {status}: {cause}.", status, text)


def redirect_failure(target: URL, address: str) -> RayJobError:
    if _SIGN_IN.search(f"{target.host}{target.path}") or "client_id" in target.query:
        return _sign_in(address)
    elsewhere = target.with_user(None).with_query(None) if target.is_absolute() else "elsewhere"
    return RefusedRequestError(
        f"{address} redirects to {shorten(str(elsewhere), 100)}, and credentials do not follow "
        "a redirect. If the dashboard has moved, use its new address."
    )


def not_a_dashboard(address: str) -> str:
    return f"{address} does not answer like a Ray dashboard. Check its port and path."


def _sign_in(address: str) -> SignInExpiredError:
    return SignInExpiredError(
        f"{address} answered with a sign-in page: your sign-in is missing or has expired. "
        "Pass a fresh token=... (on OpenShift, from `oc whoami -t`)."
    )
