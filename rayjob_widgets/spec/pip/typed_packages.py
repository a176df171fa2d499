"""Reads the packages that people type or paste, and writes them back as text."""

import re
import shlex
from collections.abc import Iterator, Sequence

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.parsing.typed_text import check_length, parse_lines
from rayjob_widgets.spec.pip.requirement_syntax import OPTIONS_WITH_A_VALUE

_FILE = re.compile(r"(?!-)[^\n<>=@;]{0,1000}\.(?:txt|in|pip|lock)")
_PIP_COMMAND = re.compile(r"[%!]?(?:uv\s+|python[\d.]*\s+-m\s+)?pip3?\s+install\s+(?P<words>.*)")
# Ray installs into a fresh environment, so these change nothing.
_NEEDLESS_OPTION = re.compile(r"-[qUv]+|--(?:upgrade|quiet|user|no-cache-dir|force-reinstall)")
_TAKEN_WHOLE = re.compile(r"^[-#]|[;#]|\s@|\s--")
# A space or a comma parts two packages only where a name follows, and not within extras.
_BETWEEN_PACKAGES = re.compile(r"(?<![<>=~\s,])[\s,]+(?=[\"']?[A-Za-z])(?![^\[\]]{0,200}\])")


def parse_packages(text: str) -> str | list[str]:
    """A requirements file's path, or a list of requirements."""
    check_length(text, "pip")
    lines = parse_lines(text.replace("\\\n", ""))
    packages = [package for line in lines for package in _packages_in(line) if package]
    if len(lines) == 1 and _FILE.fullmatch(lines[0]) and _is_one_path(lines[0], packages):
        return lines[0]
    return [f"-r {package}" if _FILE.fullmatch(package) else package for package in packages]


def format_packages(pip: str | Sequence[str]) -> str:
    if isinstance(pip, str):
        return pip if parse_packages(pip) == pip else f"-r {pip}"
    return "\n".join(pip)


def _is_one_path(line: str, words: list[str]) -> bool:
    return not _PIP_COMMAND.match(line) and (len(words) == 1 or "/" in line)


def _packages_in(line: str) -> Iterator[str]:
    if command := _PIP_COMMAND.fullmatch(line):
        yield from _arguments(command["words"])
    elif _TAKEN_WHOLE.search(line):
        yield line
    else:
        yield from (name.strip("\"', ") for name in _BETWEEN_PACKAGES.split(line))


def _arguments(text: str) -> Iterator[str]:
    """Yields a pip command's arguments as lines, since in a file each option needs its own."""
    try:
        words = iter(shlex.split(text.partition(" #")[0]))
    except ValueError:
        raise InvalidInputError("A quote in this pip command is not closed.", "pip") from None
    for word in words:
        if word in OPTIONS_WITH_A_VALUE:
            yield f"{word} {next(words, '')}"
        elif not _NEEDLESS_OPTION.fullmatch(word):
            yield word
