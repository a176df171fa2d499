"""Checks that an argument is of the plain kind that a field takes."""

import os
from collections.abc import Mapping, Sequence
from numbers import Number
from types import ModuleType
from typing import Any

from rayjob_widgets.model.errors import InvalidInputError


def text(value: object, field: str) -> str:
    given = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(given, str):
        raise InvalidInputError(f"{field} takes text, not {type(value).__name__}.", field)
    if "\0" in given:
        raise InvalidInputError(f"{field} holds a NUL character. Remove it.", field)
    return given


def items(value: object, field: str) -> list[object]:
    if isinstance(value, str | os.PathLike | ModuleType):
        return [value]
    if value is not None and not isinstance(value, Sequence):
        raise InvalidInputError(f"{field} takes a list, not {type(value).__name__}.", field)
    return list(value or ())


def mapping(value: object, field: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InvalidInputError(f"{field} takes a dict, not {type(value).__name__}.", field)
    return {text(key, field): item for key, item in (value or {}).items()}


def variables(value: object, field: str) -> dict[str, str]:
    checked = {}
    for name, item in mapping(value, field).items():
        if not name or "=" in name:
            raise InvalidInputError("A variable's name cannot be empty or hold '='.", field)
        if not isinstance(item, str | os.PathLike | Number):
            raise InvalidInputError(
                f"The variable {name} must be text or a number, not {type(item).__name__}.", field
            )
        checked[name] = text(str(item), field)
    return checked
