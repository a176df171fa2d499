"""Points a job's pip at a private index."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.secrets.masking import mask_text

INDEX_VARIABLES = {
    "pip_index_url": "PIP_INDEX_URL",
    "pip_extra_index_urls": "PIP_EXTRA_INDEX_URL",
    "pip_trusted_hosts": "PIP_TRUSTED_HOST",
}
DIGEST_COMMENT = "# pip settings"
# On Ray, pip would wait for ever at a password prompt. With "0" it fails there and names the
# prompt; with "1" it would only say that it found no package.
NO_PROMPT = {"PIP_NO_INPUT": "0"}
_UV_VARIABLES = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
}
_HOST = r"(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d+)?"
_INDEX_URL = re.compile(rf"https?://(?:[^\s/?#]*@)?{_HOST}(?:[/?]\S*)?|file://\S+", re.IGNORECASE)
_INDEX_OPTION = re.compile(r"(?:-i|--index-url)[\s=]*\S+\s*")


def check_index_url(url: str, field: str) -> str:
    if not _INDEX_URL.fullmatch(url):
        # The value is not quoted: in a malformed URL, a password cannot be told apart.
        raise InvalidInputError(
            "A package index must be a URL such as https://pip.example.com/simple. "
            "In a password, write '/', '#', '?' and space as %2F, %23, %3F and %20.",
            field,
        )
    return url


def trusted_host(value: str, field: str) -> str:
    """Reduce a pasted URL to the ``host[:port]`` that pip expects."""
    host = value.split("://")[-1].rpartition("@")[2].split("/")[0]
    if not re.fullmatch(_HOST, host):
        raise InvalidInputError(
            f"{shorten(mask_text(host), 60)!r} is not a host. Write one such as pip.example.com.",
            field,
        )
    return host


def names_an_index(packages: Sequence[str], env: Mapping[str, str]) -> bool:
    in_lines = any(line.startswith(("-i", "--index-url", "--extra-index-url")) for line in packages)
    return in_lines or "PIP_INDEX_URL" in env or "PIP_EXTRA_INDEX_URL" in env


def for_uv(env: Mapping[str, str]) -> dict[str, str]:
    """``env`` with pip's index under the names that uv reads, unless those are set."""
    return {**{uv: env[pip] for pip, uv in _UV_VARIABLES.items() if pip in env}, **env}


def bind_to_index(packages: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Make ``packages`` install from the index that ``env`` names.

    Ray caches an environment by its package list alone, and would reuse another index's
    build. A comment that holds a digest of pip's variables gives each index its own entry.
    """
    settings = {name: value for name, value in env.items() if name.startswith(("PIP_", "UV_"))}
    if not settings:
        return list(packages)
    packages = [line for line in packages if not line.startswith(DIGEST_COMMENT)]
    if settings.get("PIP_INDEX_URL"):
        # pip would prefer such a line to the variable.
        packages = [_without_index_option(line) for line in packages]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
    return [*filter(None, packages), f"{DIGEST_COMMENT} {digest}"]


def _without_index_option(line: str) -> str:
    option = _INDEX_OPTION.match(line)
    return line[option.end() :] if option else line
