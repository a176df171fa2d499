"""Reads the variables that people type or paste, and writes them back as text."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from dotenv.parser import Binding, parse_stream

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.local_files import local_path, read_text

_SECOND_VARIABLE = re.compile(r"\s[A-Z][A-Z0-9_]{0,200}=")
_QUOTED_NAME = re.compile(r"""("[^"]+"|'[^']+')\s*(=)(.*)""")
_EARLIER_VARIABLE = re.compile(r"\$\{(\w+)\}")
_PATH = re.compile(r"[^=#\n\0]{1,1000}")
_MAX_CHARACTERS = 1024**2


def statements(text: str) -> Iterator[Binding]:
    return parse_stream(io.StringIO(text.removeprefix("\ufeff").replace("\r\n", "\n")))


def parse_variables(text: str, field: str = "env") -> dict[str, str]:
    """Read ``NAME=value`` lines, as in a ``.env`` file."""
    check_length(text, field)
    variables: dict[str, str] = {}
    expanded = 0
    for statement in statements(text):
        name, value, written = statement.key, statement.value, statement.original.string
        blank_lines = written[: len(written) - len(written.lstrip())].count("\n")
        # The line is not quoted, as it may hold a secret.
        line = f"Line {statement.original.line + blank_lines}"
        if statement.error or (name is not None and value is None):
            raise InvalidInputError(
                f"{line} is not NAME=value. Write one on each line, and close any quotes.", field
            )
        if name is None or value is None:
            continue
        quote = written.partition("=")[2].lstrip()[:1]
        if quote not in {"'", '"'} and _SECOND_VARIABLE.search(value):
            raise InvalidInputError(
                f"{line} may hold two variables. Give each a line, or quote the value.", field
            )
        if quote != "'":
            # The size is counted first, since a few kilobytes of references can expand to
            # gigabytes.
            expanded += sum(
                len(variables.get(earlier, "")) for earlier in _EARLIER_VARIABLE.findall(value)
            )
            if expanded > _MAX_CHARACTERS:
                raise InvalidInputError(f"{line} expands to over the limit of 1 MiB.", field)
            value = _EARLIER_VARIABLE.sub(lambda name: variables.get(name[1], name[0]), value)
        variables[name] = value
    return variables


def parse_environment(text: str) -> dict[str, str]:
    """Read ``NAME=value`` lines, or the ``.env`` file that ``text`` names."""
    check_length(text, "env")
    if not _PATH.fullmatch(name := text.strip()):
        return parse_variables(text)
    path = local_path(name, Path.cwd())
    if not os.path.isfile(path) and "env" not in name.lower():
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
    if _EARLIER_VARIABLE.search(value):
        return "'" + value.replace("\\", r"\\").replace("'", r"\'") + "'"
    if not re.search(r"[\s#'\"\\]", value):
        return value
    for character, escape in (("\\", r"\\"), ('"', r"\""), ("\n", r"\n"), ("\r", r"\r")):
        value = value.replace(character, escape)
    return f'"{value}"'


def check_length(text: str, field: str) -> None:
    if len(text) > _MAX_CHARACTERS:
        raise InvalidInputError("This is over the limit of 1 MiB of text. Shorten it.", field)


def parse_inputs(text: str) -> dict[str, str]:
    """Reads ``name=origin`` lines. A path alone keeps its own last name.

    A name that holds ``=`` is in quotes.
    """
    check_length(text, "inputs")
    inputs: dict[str, str] = {}
    for line in parse_lines(text):
        quoted = _QUOTED_NAME.fullmatch(line)
        pieces = quoted.groups() if quoted else line.partition("=")
        name, has_name, origin = (piece.strip().strip("\"'") for piece in pieces)
        if not has_name:
            name, origin = PurePosixPath(name).name, name
        if inputs.setdefault(name, origin) != origin:
            raise InvalidInputError(f"Two inputs are named {name}. Write name=path.", "inputs")
    return inputs


def format_inputs(inputs: Mapping[str, str]) -> str:
    return "\n".join(
        f'"{name}"={origin}' if "=" in name else f"{name}={origin}"
        for name, origin in inputs.items()
    )
