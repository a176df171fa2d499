"""Decides what is a secret: by its name, or by its place in a URL, a command or a header."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from rayjob_widgets.secrets.known import remember_secrets

MASK = "••••••"
# A shorter secret is hidden only beside its name. Replacing every "1" would garble the text.
SHORTEST_SECRET = 4

# Whether a name is that of a secret, where the user has said so.
Marks = Mapping[str, bool]
NO_MARKS: Marks = {}

_SURELY_SECRET = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASS[_-]?PHRASE|PASSCODE|CREDENTIALS?|AUTHORIZATION)(?![A-Z])"
    r"|(?:API|ACCESS|ACCOUNT|PRIVATE|SECRET|AUTH|LICEN[CS]E|ENCRYPTION)[_-]?KEY(?!WORD)"
    r"|API[_-]TOKENS|CONNECTION[_-]?STRING|(?:^|[_-]|DB|STORE|KEY)(?:PASS|PWD|PW)$",
    re.IGNORECASE,
)
# These also name settings, such as SORT_KEY=loss.
_PERHAPS_SECRET = re.compile(
    r"(?:^|[_-])(?:KEY|PAT|AUTH|BEARER|JWT|COOKIES?|CREDS)(?:_?\d+)?$", re.IGNORECASE
)
_PLAIN_WORD = re.compile(r"[A-Za-z_]{0,11}|\d{1,5}")
# The names of a path, of a tokenizer's special token, of a pass over data, and the like.
_SETTING_NAME = re.compile(
    r"[_-](?:PATH|FILE|DIR|NAME|TYPE|MODE|STDIN|COLUMN|FIELD|PATTERN|FORMAT)$"
    r"|(?:^|[_-])(?:PAD|[BE]OS|UNK|SEP|CLS|MASK|STOP)[_-]TOKEN"
    r"|(?:^|[_-])(?:FIRST|SECOND|LAST|ONE|TWO|SINGLE|MULTI|FORWARD|BACKWARD|LOW|HIGH)[_-]PASS$"
    r"|^(?:NO|ASK|SKIP)-",
    re.IGNORECASE,
)
# With one of these in its name, a number is an amount. DB_PASSWORD=123456 stays a secret.
_AMOUNT_NAME = re.compile(
    r"(?:^|[_-])(?:MAX|MIN|NUM|N|PER|TOTAL|TARGET|COUNT|LIMIT|LEN|LENGTH|SIZE|BUDGET|RATE|RATIO"
    r"|TTL|TIMEOUT|EXPIRY|SECONDS|DAYS)(?:[_-]|$)|TOKEN[_-][A-Z]",
    re.IGNORECASE,
)
# As in --token-pooling mean.
_ABOUT_TOKENS = re.compile(r"TOKEN[_-](?!SECRET|KEY|PASS|VALUE)[A-Z]", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"-?\d[\d_]{0,12}[kKmMbB]?")
_SETTING_VALUE = re.compile(
    r"-?(?:\d{0,12}\.\d{1,12}|\d(?:\.\d{1,12})?e[-+]?\d\d?|\d)"
    r"|true|false|yes|no|on|off|none|null|<[/|]?[a-z_]{1,20}\|?>",
    re.IGNORECASE,
)

# The password of `user:password@`, or a lone `token@`. Greedy, as a password may hold "@".
_URL_LOGIN = re.compile(
    r"(?:://[^\s/:]{0,200}:|(?P<lone>(?<=http)|(?<=https))://(?!git@))"
    r"(?P<secret>[^\s/]{1,4000})(?=@)"
)
# For a field of URLs, where a password may hold a "/" by mistake.
_LOOSE_URL_LOGIN = re.compile(r"://[^\s/:]{0,200}:(?P<secret>\S{1,4000})(?=@)")
# In a URL's query, or in a connection string.
_URL_PARAMETER = re.compile(
    r"[?&;](?:[\w-]{0,30}?(?:token|password|signature|secret)|sig|pwd|(?:account|api_?)key)="
    r"""(?!\$)(?P<secret>[^\s&;"']+)""",
    re.IGNORECASE,
)

# Most commands have none of these, and a list of jobs has thousands of commands.
_HINT = re.compile(
    r"token|secret|pass|pw|key|auth|pat(?![a-z])|cred|cookie|jwt|bearer|connection"
    r"|curl|login|mysql",
    re.IGNORECASE,
)
_NAME = r"(?P<name>[A-Za-z_][\w.-]{0,80}+)"
_GAP = r"(?:[ \t]|\\\n){1,200}+"
_SCHEME = r"(?:(?i:Bearer|Basic|Token|Api-?Key) +)?"
# What can stand before a value. Where it has no `name`, the value is a password.
_LEADS = [
    re.compile(pattern)
    for pattern in (
        # NAME=value, --name=value, and name = "value" in code
        rf"(?<![\w.-])-{{0,2}}{_NAME}(?:=(?!=)| ?= (?=[\"']))",
        # --name value, also in a printed list
        rf"(?<![\w.-])--?{_NAME}(?:{_GAP}(?!-)|[\"'], ?(?=[\"'][^-]))",
        # "name": "value"
        rf"[\"']{_NAME}\\?[\"'] ?: ?b?(?=\\?[\"'])",
        # A header. Prose has colons too, so it must look like one.
        r"(?<![\w.-])(?=(?i:authorization|cookie|apikey|[a-z]{1,20}-[a-z])"
        rf"|(?<=-H [\"'])|(?<=--header[ =][\"'])){_NAME}: *{_SCHEME}",
        r"\b(?P<name>Bearer) +",
        r"\bcurl\b[^\n;|&]{0,500}?\s(?:-u|--user|--proxy-user)[ =]?[\"']?[^\s:\"']{0,200}:",
        r"\b(?:sshpass|(?:docker|podman|oc|registry) login)\b[^\n;|&]{0,200}?\s-p ?",
        r"\bmysql[a-z]{0,9}\b[^\n;|&]{0,200}?\s-p(?=\S)",
        r"\bwandb login (?:--relogin )?(?!-)",
    )
]
# A word of the shell, which may itself stand inside quotes. Its one group is the value.
_VALUE = re.compile(
    r"""'"'"'(.{0,8000}?)'"'"'|\\"(.{0,8000}?)\\"|"((?:\\.|[^"\\])*+)"|"""
    r"""'(?!'[^\s;&|])((?:'"'"'|'\\''|[^'])*+)'|"""
    r"""["']{0,2}((?:\\[^\n"]|[^\s"'`;&|<>\\]|'[^\s']++'(?![\w"]))++)""",
    re.DOTALL,
)
_COOKIES = re.compile(r"""((?:[^\s;"'=]{1,200}=[^\s;"']*+(?:; ?)?)++)""")
# What stands for a secret, and is none: a variable, a file, a blank to fill in, or a mask.
_STAND_IN = re.compile(
    r"\$\{?[A-Z_]+\}?$|\$\{env:|os\.(?:environ|getenv)|<[\w|/ -]*>$|\[[A-Z]+\]$|[\"'\\…*]*$"
    r"|(?:~|\.\.?)?/[a-z_.][a-z_.-]*(?:/[\w.-]+)*$"
)
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


class Found(NamedTuple):
    """A secret in a text, with the name that gives it away."""

    name: str
    start: int
    end: int
    # The texts to hide wherever else they appear.
    values: tuple[str, ...]


def marks_of(secrets: Iterable[str], not_secrets: Iterable[str]) -> Marks:
    return {name.removeprefix("--"): False for name in not_secrets} | dict.fromkeys(secrets, True)


def is_secret(name: str, value: object, marks: Marks = NO_MARKS) -> bool:
    if name in marks:
        return marks[name]
    name = name.replace(".", "_")
    if _SURELY_SECRET.search(name):
        may_be_a_word = bool(_ABOUT_TOKENS.search(name))
    elif _PERHAPS_SECRET.search(name):
        may_be_a_word = True
    else:
        return False
    text = str(value)
    return not (
        (may_be_a_word and _PLAIN_WORD.fullmatch(text))
        or (_AMOUNT_NAME.search(name) and _WHOLE_NUMBER.fullmatch(text))
        or _SETTING_NAME.search(name)
        or _SETTING_VALUE.fullmatch(text)
    )


def holds_secret(name: str, value: str, marks: Marks = NO_MARKS) -> bool:
    return is_secret(name, value, marks) or bool(find_secrets(value, marks))


def find_secrets(text: str, marks: Marks = NO_MARKS) -> list[Found]:
    return [*find_by_name(text, marks), *find_in_urls(text)]


def find_in_urls(text: str, *, is_loose: bool = False) -> Iterator[Found]:
    for pattern in [_URL_LOGIN, _URL_PARAMETER, *([_LOOSE_URL_LOGIN] if is_loose else [])]:
        for match in pattern.finditer(text):
            if (secret := match["secret"]).strip(MASK) and not _PLACEHOLDER.fullmatch(secret):
                is_lone = match.groupdict().get("lone") is not None
                may_be_a_user = is_lone and _PLAIN_WORD.fullmatch(secret)
                values = () if may_be_a_user else (secret, unquote(secret))
                yield Found("URL_PASSWORD", *match.span("secret"), values)


def find_by_name(text: str, marks: Marks = NO_MARKS) -> Iterator[Found]:
    """After an option, a variable, a key or a header whose name is that of a secret."""
    if not (_HINT.search(text) or any(marks.values())):
        return
    for pattern in _LEADS:
        end = 0
        for lead in pattern.finditer(text):
            name = lead.groupdict().get("name") or "password"
            is_worth_reading = lead.start() >= end and (name in marks or _HINT.search(name))
            if is_worth_reading and (found := _secret_after(lead, name, marks)):
                end = found.end
                yield found


def _secret_after(lead: re.Match[str], name: str, marks: Marks) -> Found | None:
    text, at = lead.string, lead.end()
    cookies = _COOKIES.match(text, at) if name.lower() == "cookie" else None
    if not (word := cookies or _VALUE.match(text, at)):
        return None
    group = word.lastindex or 0
    start, end = word.span(group)
    is_bare = end == word.end()
    if is_bare and re.search(r"[(,] ?$", text[max(0, lead.start() - 2) : lead.start()]):
        end = start + len(re.split("[),]", word[group])[0])  # An argument in a call.
    written = value = text[start:end]
    if not cookies and re.search(r"[\"'\\]", written):
        try:
            value = "".join(shlex.split(written if is_bare else word[0]))
        except ValueError:
            value = written
    is_expanded = written[:1] in {"$", "`"} and not word[0].startswith("'")
    is_stand_in = _STAND_IN.match(value) or _PLACEHOLDER.fullmatch(value) or MASK[:2] in value
    if is_expanded or is_stand_in or not is_secret(name, value, marks):
        return None
    parts = [pair.partition("=")[2] for pair in written.split(";")] if cookies else []
    return Found(name, start, end, (written, value, *parts))


def filled_secrets(command: str, params: Mapping[str, Any], marks: Marks) -> dict[str, str]:
    """The parameters whose ``{name}`` stands in a secret's place, each with the place's name."""
    text, places = "", []
    for number, piece in enumerate(_PLACEHOLDER.split(command) if params else ()):
        if number % 2 == 0:
            text += piece
        elif piece in params:
            # It will be quoted, so nothing in it ends a word.
            word = re.sub(r"^-|[^\w./+<|>-]", "%", str(params[piece])[:200])
            word = word if _STAND_IN.match(word) else re.sub("[<|>]", "%", word)
            places.append((piece, len(text), len(text := text + word)))
        else:
            text += f"{{{piece}}}"
    return {
        param: found.name
        for found in (find_secrets(text, marks) if places else ())
        for param, start, end in places
        if start < found.end and found.start < end and marks.get(param, True)
    }


def named_secrets(data: Any, marks: Marks = NO_MARKS, key: str = "") -> Iterator[tuple[str, str]]:
    """Each secret in JSON-like ``data``, after its name. ``key`` is the one that it is under."""
    if isinstance(data, Mapping):
        for name, item in data.items():
            inner = key if key and is_secret(key, item, marks) else str(name)
            yield from named_secrets(item, marks, inner)
    elif isinstance(data, list | tuple):
        for before, item in zip(["", *data], data, strict=False):
            is_option = isinstance(before, str) and re.fullmatch(r"--[\w.-]+", before)
            is_its_value = is_option and not str(item).startswith("-")
            yield from named_secrets(item, marks, before[2:] if is_its_value else key)
    elif isinstance(data, str | int) and (text := str(data)).strip(MASK):
        if key and is_secret(key, data, marks):
            yield key, text
        for found in find_secrets(text, marks):
            yield from ((found.name.upper(), value) for value in found.values if value)


def secrets_in(data: Any, marks: Marks = NO_MARKS) -> list[str]:
    """Every secret in JSON-like ``data``. From now on, our own log hides them too."""
    secrets = list(dict.fromkeys(secret for _, secret in named_secrets(data, marks)))
    remember_secrets(secrets)
    return secrets
