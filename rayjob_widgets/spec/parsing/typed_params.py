"""Parameters as people type them: ``lr=0.01`` for one value, and ``lr=0.1,0.01`` for a sweep."""

import ast
import re
from collections.abc import Iterable, Mapping
from typing import Any

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.secrets.detection import is_secret
from rayjob_widgets.spec.params import Opaque, described

# For each parameter, the values to try.
Choices = dict[str, list[Any]]

_SECOND_PARAMETER = re.compile(r"[\w.+-]+(?:, *[\w.+-]+)*[,; ] *\w+ ?=")
_TOKEN = re.compile(r"""(?<!\w)(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|[][(){},]""")
_WORDS = {"true": True, "false": False, "null": None}


def parse_choices(
    lines: Iterable[str], known: Mapping[str, list[Any]], *, is_for_a_command: bool
) -> Choices:
    """Parses one parameter a line. ``known`` has the original values of some lines."""
    choices = {}
    for number, line in enumerate(lines, 1):
        name, has_value, text = map(str.strip, line.partition("="))
        if not has_value or name in choices or _SECOND_PARAMETER.match(text):
            raise InvalidInputError(
                f"Parameter {number} is not name=value, or repeats a name. Give each its own line.",
                "params",
            )
        pieces = [text] if is_secret(name, text) else _split(text)
        if len(pieces) > 1 and not all(pieces):
            raise InvalidInputError(
                f"{shorten(name, 40)} has a comma with no value beside it. Remove it, or put "
                "the whole value in quotes.",
                "params",
            )
        choices[name] = known.get(line) or [_typed(piece, is_for_a_command) for piece in pieces]
    return choices


def format_choices(choices: Choices) -> list[str]:
    return [
        f"{name}={','.join(_as_text(described({name: value})[name]) for value in values)}"
        for name, values in choices.items()
    ]


def fixed_params(choices: Choices) -> dict[str, Any]:
    return {name: values[0] for name, values in choices.items() if len(values) == 1}


def swept_params(choices: Choices) -> Choices:
    return {name: values for name, values in choices.items() if len(values) > 1}


def _split(text: str) -> list[str]:
    """Splits the text at each comma outside quotes and brackets."""
    pieces, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "," and depth <= 0:
            pieces.append(text[start : token.start()].strip())
            start = token.end()
    return [*pieces, text[start:].strip()]


def _typed(text: str, is_for_a_command: bool) -> Any:
    """Parses a value, but keeps a command's text where parsing would change it, as for 3.10."""
    value = _as_value(text)
    is_changed = not isinstance(value, str) and str(value) != text
    return text if is_changed and is_for_a_command else value


def _as_value(text: str) -> Any:
    """Returns the Python literal that the text spells, or else the text itself."""
    try:
        return _WORDS[text] if text in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def _as_text(value: Any) -> str:
    is_bare = (
        isinstance(value, str)
        and value.isprintable()
        and value == _as_value(value.strip()) != ""
        and _split(f"{value},") == [value, ""]
        and not _SECOND_PARAMETER.match(value)
    )
    return value if isinstance(value, Opaque) or is_bare else repr(value)
