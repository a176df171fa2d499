"""Keeps secrets out of everything that we show or store."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

MASK = "••••••"

_SURELY_SECRET = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|AUTHORIZATION)(?![A-Z])"
    r"|(?:API|ACCESS|PRIVATE|SECRET)[_-]?KEY|API[_-]TOKENS|CONNECTION_?STRING"
    r"|(?:^|[_-]|DB)(?:PASS|PWD|PW)$",
    re.IGNORECASE,
)
# These also name settings, such as SORT_KEY=loss.
_PERHAPS_SECRET = re.compile(r"(?:^|[_-])(?:KEY|PAT|AUTH)(?:_?\d+)?$", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[A-Za-z_]{0,11}|\d{1,5}")
# The password of `user:password@`, or a lone `token@`. Greedy, as a password may hold "@".
URL_SECRET = re.compile(
    r"(?P<before>://[^\s/:]{0,200}:|(?P<lone>(?<=http)|(?<=https))://(?!git@))"
    r"(?P<secret>[^\s/]{1,4000})(?=@)"
)
# In a URL's query, or in a connection string.
PARAMETER_SECRET = re.compile(
    r"(?P<before>[?&;](?:[\w-]{0,30}?(?:token|password|signature|secret)|sig|pwd|(?:account|api_?)key)=)"
    r"""(?!\$)(?P<secret>[^\s&;"']+)""",
    re.IGNORECASE,
)
# `--api-key VALUE` or `HF_TOKEN=VALUE` in a command. A short value is rather a setting.
COMMAND_SECRET = re.compile(
    r"(?P<before>(?<![\w-])(?:--(?P<option>[\w-]{0,40}?(?:token|secret|password|passwd|key))[= ]+"
    r"""|(?P<variable>\w{0,40}?(?:token|secret|password|_key))=)(?P<quote>["'])?)(?![-$/<\[])"""
    r"""(?P<secret>(?(quote)(?:(?!(?P=quote)).){6,}|[^\s"'`;&|]{6,}))""",
    re.IGNORECASE,
)
# Replacing a value as short as "1" would garble the text around it and hide nothing.
SHORTEST_SECRET = 4


def is_secret_name(name: str) -> bool:
    return bool(_SURELY_SECRET.search(name) or _PERHAPS_SECRET.search(name))


def is_secret(name: str, value: object, marked: Collection[str] = ()) -> bool:
    if name in marked or _SURELY_SECRET.search(name):
        return True
    return is_secret_name(name) and not _PLAIN_WORD.fullmatch(str(value))


def holds_secret(name: str, value: str) -> bool:
    return is_secret(name, value) or any(embedded_secrets(value))


def embedded_secrets(text: str) -> Iterator[re.Match[str]]:
    for pattern in (URL_SECRET, PARAMETER_SECRET):
        yield from pattern.finditer(text)


def command_secrets(command: str) -> Iterator[tuple[str, str]]:
    """Each secret in a command, after the option or variable that names it."""
    for match in COMMAND_SECRET.finditer(command):
        if is_secret(name := match["option"] or match["variable"], match["secret"]):
            yield name, match["secret"]


def secrets_in(
    entrypoint: str, runtime_env: Mapping[str, Any], marked: Collection[str]
) -> list[str]:
    """Every secret that a job is given, and that is to be hidden wherever it appears."""
    variables = runtime_env.get("env_vars")
    pairs = variables.items() if isinstance(variables, Mapping) else ()
    found = [str(value) for name, value in pairs if is_secret(str(name), value, marked)]
    found += [secret for _, secret in command_secrets(entrypoint)]
    for text in texts_in([entrypoint, runtime_env]):
        for match in embedded_secrets(text):
            may_be_a_user = match.groupdict().get("lone") is not None
            if not (may_be_a_user and _PLAIN_WORD.fullmatch(match["secret"])):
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
    for pattern in (URL_SECRET, PARAMETER_SECRET):
        text = pattern.sub(rf"\g<before>{MASK}", text)
    return text


def mask_data(data: Any, secrets: Collection[str] = (), marked: Collection[str] = ()) -> Any:
    """Copy JSON-like ``data``, hiding secret text and the values of secret keys."""
    if isinstance(data, str):
        return mask_text(data, secrets)
    if isinstance(data, Mapping):
        return {
            key: MASK if is_secret(str(key), value, marked) else mask_data(value, secrets, marked)
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return [mask_data(item, secrets, marked) for item in data]
    return data
