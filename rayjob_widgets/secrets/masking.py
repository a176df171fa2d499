"""Keeps secrets out of everything that we show or store."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

MASK = "••••••"
EXPOSURE = (
    "Ray shows a job's variables, secrets included, to anyone who can reach its dashboard. "
    "On a shared cluster, prefer a Kubernetes Secret or a short-lived token."
)

# Whether a name is that of a secret, where the user has said so.
Marks = Mapping[str, bool]
NO_MARKS: Marks = {}

_SURELY_SECRET = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|AUTHORIZATION)(?![A-Z])"
    r"|(?:API|ACCESS|PRIVATE|SECRET)[_-]?KEY|API[_-]TOKENS|CONNECTION_?STRING"
    r"|(?:^|[_-]|DB)(?:PASS|PWD|PW)$",
    re.IGNORECASE,
)
# These also name settings, such as SORT_KEY=loss.
_PERHAPS_SECRET = re.compile(r"(?:^|[_-])(?:KEY|PAT|AUTH)(?:_?\d+)?$", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[A-Za-z_]{0,11}|\d{1,5}")
# The names of a path, of a tokenizer's special token, and the like.
_SETTING_NAME = re.compile(
    r"[_-](?:PATH|FILE|DIR|NAME|TYPE|MODE)$|(?:^|[_-])(?:PAD|[BE]OS|UNK|SEP|CLS|MASK|STOP)[_-]TOKEN",
    re.IGNORECASE,
)
# With one of these in its name, a number is an amount. DB_PASSWORD=123456 stays a secret.
_AMOUNT_NAME = re.compile(
    r"(?:^|[_-])(?:MAX|MIN|NUM|N|PER|TOTAL|TARGET|COUNT|LIMIT|LEN|LENGTH|SIZE|BUDGET|RATE|RATIO"
    r"|TTL|TIMEOUT|EXPIRY|SECONDS|DAYS)(?:[_-]|$)|TOKEN[_-][A-Z]",
    re.IGNORECASE,
)
_WHOLE_NUMBER = re.compile(r"-?\d[\d_]{0,12}[kKmMbB]?")
_FRACTION_OR_SWITCH = re.compile(
    r"-?(?:\d{0,12}\.\d{1,12}|\d(?:\.\d{1,12})?e[-+]?\d\d?)|true|false|yes|no|none", re.IGNORECASE
)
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


def marks_of(secrets: Iterable[str], not_secrets: Iterable[str]) -> Marks:
    return {name.removeprefix("--"): False for name in not_secrets} | dict.fromkeys(secrets, True)


def is_secret(name: str, value: object, marks: Marks = NO_MARKS) -> bool:
    if name in marks:
        return marks[name]
    if _SURELY_SECRET.search(name):
        return not _is_setting(name, str(value))
    if _PERHAPS_SECRET.search(name):
        return not (_PLAIN_WORD.fullmatch(str(value)) or _is_setting(name, str(value)))
    return False


def _is_setting(name: str, value: str) -> bool:
    is_amount = _AMOUNT_NAME.search(name) and _WHOLE_NUMBER.fullmatch(value)
    return bool(is_amount or _SETTING_NAME.search(name) or _FRACTION_OR_SWITCH.fullmatch(value))


def holds_secret(name: str, value: str, marks: Marks = NO_MARKS) -> bool:
    return is_secret(name, value, marks) or any(embedded_secrets(value))


def embedded_secrets(text: str) -> Iterator[re.Match[str]]:
    for pattern in (URL_SECRET, PARAMETER_SECRET):
        yield from pattern.finditer(text)


def command_secrets(command: str, marks: Marks) -> Iterator[tuple[str, str]]:
    """Each secret in a command, after the option or variable that names it."""
    for match in COMMAND_SECRET.finditer(command):
        if is_secret(name := match["option"] or match["variable"], match["secret"], marks):
            yield name, match["secret"]


def secrets_in(entrypoint: str, runtime_env: Mapping[str, Any], marks: Marks) -> list[str]:
    """Every secret that a job is given, and that is to be hidden wherever it appears."""
    variables = runtime_env.get("env_vars")
    pairs = variables.items() if isinstance(variables, Mapping) else ()
    found = [str(value) for name, value in pairs if is_secret(str(name), value, marks)]
    found += [secret for _, secret in command_secrets(entrypoint, marks)]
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


def mask_data(data: Any, secrets: Collection[str] = (), marks: Marks = NO_MARKS) -> Any:
    """Copy JSON-like ``data``, hiding secret text and the values of secret keys."""
    if isinstance(data, str):
        return mask_text(data, secrets)
    if isinstance(data, Mapping):
        return {
            key: MASK if is_secret(str(key), value, marks) else mask_data(value, secrets, marks)
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return [mask_data(item, secrets, marks) for item in data]
    return data
