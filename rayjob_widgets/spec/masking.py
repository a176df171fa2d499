"""Keeps secrets out of everything that we show or store."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

MASK = "••••••"

_SECRET_NAME = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|AUTHORIZATION)(?![A-Z])"
    r"|(?:^|[_-])(?:KEY|PASS|PWD|PAT)$|(?:API|ACCESS|PRIVATE)[_-]KEY",
    re.IGNORECASE,
)
# The password of `user:password@`, or a lone `token@`. Greedy, as a password may hold "@".
URL_SECRET = re.compile(r"(?P<before>://(?:[^\s/:]*:)?)(?!git@)(?P<secret>[^\s/]+)(?=@)")
# Replacing a value as short as "1" would garble the text around it and hide nothing.
_SHORTEST_SECRET = 4


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def holds_secret(name: str, value: str) -> bool:
    return is_secret_name(name) or URL_SECRET.search(value) is not None


def secret_values(env: Mapping[str, object]) -> list[str]:
    return [str(value) for name, value in env.items() if is_secret_name(name)]


def mask_text(text: str, secrets: Iterable[str] = ()) -> str:
    """Hide credentials in URLs, and each of ``secrets``."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return URL_SECRET.sub(rf"\g<before>{MASK}", text)


def mask_data(data: Any, secrets: Iterable[str] = ()) -> Any:
    """Copy JSON-like ``data``, hiding secret text and the values of secret-looking keys."""
    if isinstance(data, str):
        return mask_text(data, secrets)
    if isinstance(data, Mapping):
        return {
            key: MASK if is_secret_name(str(key)) else mask_data(value, secrets)
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return [mask_data(item, secrets) for item in data]
    return data
