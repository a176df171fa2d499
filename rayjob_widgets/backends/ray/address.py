"""Turns whatever a person pasted into a dashboard's address."""

import ipaddress
import os
import re
from dataclasses import dataclass, field

from yarl import URL

from rayjob_widgets.model.errors import InvalidInputError

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
_MAX_LENGTH = 8000
_OTHER_RAY_PORTS = {6379: "Ray's internal (GCS) port", 10001: "the Ray Client port"}
_API_ROUTE = re.compile(r"/api/(?:jobs|version|v0|cluster_status|packages)(?:/(?!.*/proxy).*)?$")
_CLUSTER_LOCAL = re.compile(r"[^.]+|.+\.(?:svc|local|localhost|internal)")


@dataclass(frozen=True)
class Address:
    """``url`` has no trailing slash, query or credentials."""

    url: str
    login: tuple[str, str] | None = field(default=None, repr=False)


def address_in_environment() -> Address | None:
    for variable in _VARIABLES:
        if pasted := os.environ.get(variable):
            try:
                return parse_address(pasted)
            except InvalidInputError as error:
                raise InvalidInputError(f"In {variable}: {error}", "address") from None
    return None


def parse_address(pasted: str) -> Address:
    text = pasted.strip().strip("\"'<>`").strip() if isinstance(pasted, str) else ""
    has_scheme = "://" in text
    try:
        url = URL(text if has_scheme else f"//{text}")
        host, port = url.host, url.explicit_port
        URL.build(host=host or "")  # Parsing lets through what building refuses.
    except (ValueError, IndexError):
        host, port = None, None
    if re.search(r"<[\w -]+>|\{[\w -]+\}", pasted[:_MAX_LENGTH] if text else "") and not host:
        raise _refusal("This address still has a placeholder for its host.", "ray-head.example.com")
    if not host or len(text) > _MAX_LENGTH or re.search(r"\s", host) or text in {"auto", "local"}:
        # The text is not quoted, since it may be a token pasted in the wrong place.
        raise _refusal("This is not a dashboard's address.", "ray-head.example.com")
    if url.scheme == "ray":
        raise _refusal("ray:// is a Ray Client address.", url.host_subcomponent)
    if port in _OTHER_RAY_PORTS and (port == 6379 or not has_scheme):
        raise _refusal(f"{port} is {_OTHER_RAY_PORTS[port]}.", url.host_subcomponent)
    if url.scheme not in {"", "http", "https"}:
        raise _refusal(f"{url.scheme}:// is not supported.", url.host_subcomponent)

    scheme = url.scheme
    if not has_scheme:
        port = port or (8265 if _is_inside_cluster(host) else 443)
        scheme = "https" if port in {443, 8443} else "http"
    origin = URL.build(scheme=scheme, host=host, port=port)
    prefix = _API_ROUTE.sub("", url.raw_path).removesuffix("/index.html").rstrip("/")
    return Address(f"{origin}{prefix}", (url.user, url.password or "") if url.user else None)


def _is_inside_cluster(host: str) -> bool:
    """Whether ``host`` names the head node itself, and not an HTTPS route to it."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return _CLUSTER_LOCAL.fullmatch(host) is not None
    return True


def _refusal(problem: str, host: str | None) -> InvalidInputError:
    return InvalidInputError(
        f"{problem} Jobs go through Ray's dashboard: use its address, such as http://{host}:8265.",
        "address",
    )
