"""Keeps secrets out of everything that we show or store."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

MASK = "••••••"

_SECRET_NAME = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|AUTHORIZATION)(?![A-Z])"
    r"|(?:^|[_-])(?:KEY|PASS|PWD|PAT)$|(?:API|ACCESS|PRIVATE)[_-]KEY",
    re.IGNORECASE,
)
# The password of `user:password@`, or a lone `token@`. Greedy, as a password may hold "@".
URL_SECRET = re.compile(r"(?P<before>://(?:[^\s/:]*:)?)(?!git@)(?P<secret>[^\s/]+)(?=@)")
# `--api-key VALUE` or `HF_TOKEN=VALUE` in a command. A short value is rather a setting.
COMMAND_SECRET = re.compile(
    r"(?P<before>(?<![\w-])(?:--(?P<option>[\w-]{0,40}?(?:token|secret|password|passwd|"
    r"(?:api|access|secret)[-_]?key))[= ]+|(?P<variable>\w{0,40}?(?:token|secret|password|_key))=)"
    r"""["']?)(?![-$/<\[])(?P<secret>[^\s"'`;&|]{6,})""",
    re.IGNORECASE,
)
# Replacing a value as short as "1" would garble the text around it and hide nothing.
SHORTEST_SECRET = 4


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def holds_secret(name: str, value: str) -> bool:
    return is_secret_name(name) or URL_SECRET.search(value) is not None


def secret_values(env: Mapping[str, object], marked: Collection[str] = ()) -> list[str]:
    return [str(value) for name, value in env.items() if name in marked or is_secret_name(name)]


def secrets_in(
    entrypoint: str, runtime_env: Mapping[str, Any], marked: Collection[str]
) -> list[str]:
    """Every secret that a job is given."""
    variables = runtime_env.get("env_vars")
    found = secret_values(variables, marked) if isinstance(variables, Mapping) else []
    found += [match["secret"] for match in COMMAND_SECRET.finditer(entrypoint)]
    for text in texts_in([entrypoint, runtime_env]):
        for match in URL_SECRET.finditer(text):
            found += [match["secret"], unquote(match["secret"])]
    return [secret for secret in dict.fromkeys(found) if secret.strip(MASK)]


def texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, Mapping | list | tuple):
        for item in data.values() if isinstance(data, Mapping) else data:
            yield from texts_in(item)


def mask_text(text: str, secrets: Iterable[str] = ()) -> str:
    """Hide credentials in URLs, and each of ``secrets``."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return URL_SECRET.sub(rf"\g<before>{MASK}", text)


def mask_data(data: Any, secrets: Collection[str] = (), marked: Collection[str] = ()) -> Any:
    """Copy JSON-like ``data``, hiding secret text and the values of secret keys."""
    if isinstance(data, str):
        return mask_text(data, secrets)
    if isinstance(data, Mapping):
        return {
            key: MASK
            if key in marked or is_secret_name(str(key))
            else mask_data(value, secrets, marked)
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return [mask_data(item, secrets, marked) for item in data]
    return data
