"""Reads the lists and variables that people type or paste, and writes them back as text."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence

from dotenv.parser import Binding, parse_stream

from rayjob_widgets.errors import InvalidInputError

_FILE = re.compile(r"(?!-)[^\n<>=@;]*\.(?:txt|in|pip)")
_PIP_COMMAND = re.compile(r"^[%!]?(?:uv\s+)?pip3?\s+install\s+(?:(?:-U|-q|--upgrade|--quiet)\s+)*")
_TAKEN_WHOLE = re.compile(r"^[-#]|[;#]|\s@|\s--")
# A space or a comma parts two packages only where a name follows, and not within extras.
_BETWEEN_PACKAGES = re.compile(r"(?<![<>=~\s])[\s,]+(?=[\"']?[A-Za-z])(?![^\[\]]*\])")
_MAX_CHARACTERS = 1024**2


def parse_packages(text: str) -> str | list[str]:
    """A requirements file's path, or a list of packages."""
    _check_length(text, "pip")
    if _FILE.fullmatch(text.strip()):
        return text.strip()
    packages = []
    for typed in text.replace("\\\n", "").splitlines():
        line = _PIP_COMMAND.sub("", typed.strip())
        if _TAKEN_WHOLE.search(line):
            packages.append(line)
        else:
            packages += [name.strip("\"', ") for name in _BETWEEN_PACKAGES.split(line)]
    return list(filter(None, packages))


def format_packages(pip: str | Sequence[str]) -> str:
    return pip if isinstance(pip, str) else "\n".join(pip)


def statements(text: str) -> Iterator[Binding]:
    return parse_stream(io.StringIO(text.removeprefix("\ufeff")))


def parse_variables(text: str, field: str = "env") -> dict[str, str]:
    """Read ``NAME=value`` lines, as in a ``.env`` file."""
    _check_length(text, field)
    variables = {}
    for statement in statements(text):
        if statement.error or (statement.key is not None and statement.value is None):
            written = statement.original.string
            blank_lines = written[: len(written) - len(written.lstrip())].count("\n")
            # The line is not quoted, as it may hold a secret.
            raise InvalidInputError(
                f"Line {statement.original.line + blank_lines} is not NAME=value. "
                "Write one on each line, and close any quotes.",
                field,
            )
        if statement.key is not None and statement.value is not None:
            variables[statement.key] = statement.value
    return variables


def format_variables(variables: Mapping[str, object]) -> str:
    return "\n".join(f"{name}={_quoted(str(value))}" for name, value in variables.items())


def _quoted(value: str) -> str:
    if not re.search(r"[\s#'\"\\]", value):
        return value
    for character, escape in (("\\", r"\\"), ('"', r"\""), ("\n", r"\n"), ("\r", r"\r")):
        value = value.replace(character, escape)
    return f'"{value}"'


def _check_length(text: str, field: str) -> None:
    if len(text) > _MAX_CHARACTERS:
        raise InvalidInputError("This is over the limit of 1 MiB of text. Shorten it.", field)
