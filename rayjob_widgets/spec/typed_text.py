"""Reads the lists and variables that people type or paste, and writes them back as text."""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.spec.local_files import local_path, read_text

_FILE = re.compile(r"(?!-)[^\n<>=@;]*\.(?:txt|in|pip)")
_PIP_COMMAND = re.compile(r"^[%!]?(?:uv\s+)?pip3?\s+install\s+(?:(?:-U|-q|--upgrade|--quiet)\s+)*")
_TAKEN_WHOLE = re.compile(r"^[-#]|[;#]|\s@|\s--")
# A space or a comma parts two packages only where a name follows, and not within extras.
_BETWEEN_PACKAGES = re.compile(r"(?<![<>=~\s])[\s,]+(?=[\"']?[A-Za-z])(?![^\[\]]*\])")
_PATH = re.compile(r"[^=#\n\0]{1,1000}")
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
    return parse_stream(io.StringIO(text.removeprefix("\ufeff").replace("\r\n", "\n")))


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


def parse_environment(text: str) -> dict[str, str]:
    """Read ``NAME=value`` lines, or the ``.env`` file that ``text`` names."""
    _check_length(text, "env")
    if not _PATH.fullmatch(name := text.strip()):
        return parse_variables(text)
    path = local_path(name, Path.cwd())
    if not os.path.isfile(path) and "env" not in name.lower():  # noqa: PTH113
        return parse_variables(text)  # Its error does not quote what may be a pasted secret.
    content = read_text(path, "env")
    try:
        return parse_variables(content)
    except InvalidInputError as error:
        raise InvalidInputError(f"In {path}: {error}", "env") from None


def parse_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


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
