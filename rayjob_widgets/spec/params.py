"""A job's parameters: their checks, their short form, and their place in a command."""

import copy
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec import values

_MOST_SHOWN_VALUES, _LONGEST_SHOWN_TEXT = 100, 1000
_MOST_PLAIN_VALUES, _DEEPEST = 20_000, 15
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")
_SHELL_TOKEN = re.compile(r"""\{(?P<name>\w+)\}|\$\{|\$\(|<<|[\\'"`\n]|(?<!\S)#""")


class Opaque(str):
    """Stands for a value that is too large to show, or is no plain data: ``<DataFrame>``."""

    __slots__ = ()


class Params(dict[str, Any]):
    """Parameters that can be compared safely, even if they hold arrays."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping) or self.keys() != other.keys():
            return False
        return all(
            value is other[name] or (_is_small(value, other[name]) and value == other[name])
            for name, value in self.items()
        )

    def __ne__(self, other: object) -> bool:
        return not self == other


def clean_params(given: object) -> Params:
    params = Params(values.mapping(given, "params"))
    for name, value in params.items():
        if _is_small(value):  # A loop may go on to change the dict that it has passed.
            params[name] = copy.deepcopy(value)
        if not name.isidentifier():
            raise InvalidInputError(
                f"The parameter {shorten(name, 40)!r} needs a name such as learning_rate.", "params"
            )
    return params


def described(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the parameters as JSON data, to show and to store."""
    return {name: _description(value) for name, value in params.items()}


def plain_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the parameters as plain data, which is all that a command or notebook can take."""
    plain = {}
    for name, value in params.items():
        try:
            plain[name] = _plain(value, iter(range(_MOST_PLAIN_VALUES)), _DEEPEST)
        except TypeError:
            raise InvalidInputError(
                f"The parameter {name} is no small value of text, numbers, lists and dicts "
                "with text keys. "
                "Save it to a file in the job's folder, or run a function.",
                "params",
            ) from None
    return plain


def fill_in(command: str, params: Mapping[str, Any]) -> str:
    """Replace each ``{name}`` by its value, which stays one word of text inside quotes too."""
    quote, is_certain, escaped_at = "", True, -1

    def replacement(token: re.Match[str]) -> str:
        nonlocal quote, is_certain, escaped_at
        text = token[0]
        if token.start() == escaped_at:
            return text
        if token["name"] in params:
            word = shlex.quote(value := _as_word(params[token["name"]]))
            if word != value and (not is_certain or quote == "#"):
                raise InvalidInputError(
                    f"The value of {text} cannot be quoted safely in a comment, or after a "
                    "here-document or a nested command. Pass it in env.",
                    "params",
                )
            return word if word == value else f"{quote}{word}{quote}"
        if quote in {"'", "#"}:
            quote = "" if text == {"'": "'", "#": "\n"}[quote] else quote
        elif text == "\\":
            escaped_at = token.end()
        elif text in {"'", '"', "#"}:
            quote = "" if text == quote else quote or text
        elif text == "`" or text == ("$(" if quote else "<<"):
            is_certain = False
        return text

    return _SHELL_TOKEN.sub(replacement, command) if params else command


def unfilled_names(command: str, params: Mapping[str, Any]) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(command) if name not in params]


def fill_in_path(path: str, params: Mapping[str, Any]) -> str:
    return _PLACEHOLDER.sub(lambda m: str(params[m[1]]) if m[1] in params else m[0], path)


def _as_word(value: object) -> str:
    return values.text(
        json.dumps(value) if isinstance(value, list | dict) else str(value), "params"
    )


def _is_small(*given: object) -> bool:
    return not any(isinstance(_description(value), Opaque) for value in given)


def _description(value: object) -> Any:
    try:
        plain = _plain(value, iter(range(_MOST_SHOWN_VALUES)), _DEEPEST)
        if len(str(plain)) <= _LONGEST_SHOWN_TEXT:
            return plain
    except (TypeError, ValueError):
        pass
    return Opaque(f"<{type(value).__name__}>")


def _plain(value: Any, allowance: Iterator[int], depth: int) -> Any:
    """Raises ``TypeError`` for other data, and for more values than ``allowance`` has."""
    if next(allowance, None) is None or not depth:
        raise TypeError
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None or type(value) in {str, int, float, bool}:
        return value
    if isinstance(value, os.PathLike | date):
        return str(value)
    if isinstance(value, list | tuple):
        return [_plain(item, allowance, depth - 1) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _plain(item, allowance, depth - 1) for key, item in value.items()}
    raise TypeError
