"""The fields for an entrypoint and its parameters, which may hold what cannot be typed."""

import ast
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.spec.job_fields import function_name
from rayjob_widgets.spec.masking import COMMAND_SECRET, is_secret
from rayjob_widgets.spec.params import Opaque, described
from rayjob_widgets.spec.typed_text import check_length, parse_lines
from rayjob_widgets.widgets.fields import Field
from rayjob_widgets.widgets.secret_mask import SecretMask

_SECOND_PARAMETER = re.compile(r"[\w.+-]+[,; ] *\w+ ?=")
_WORDS = {"true": True, "false": False, "null": None}


class EntrypointField(Field):
    """A function shows as ``<function train>``, and stays for as long as that text does."""

    def __init__(self) -> None:
        super().__init__(
            "entrypoint",
            "Entrypoint",
            "python train.py --epochs 3",
            parse=lambda text: self.objects.get(text.strip(), text),
            unparse=self._text_of,
            is_multiline=True,
            mask=SecretMask(also=[COMMAND_SECRET]),
        )

    def _text_of(self, entrypoint: Any) -> str:
        if isinstance(entrypoint, str):
            return entrypoint
        self.objects = {(text := f"<function {function_name(entrypoint)}>"): entrypoint}
        return text


class ParamsField(Field):
    """``name=value`` lines. A line that has not been edited means the very value it came from."""

    def __init__(self, is_for_a_command: Callable[[], bool]) -> None:
        self._is_for_a_command = is_for_a_command
        super().__init__(
            "params",
            "Values",
            "lr=0.01",
            parse=self._params_in,
            unparse=self._text_of,
            is_multiline=True,
            mask=SecretMask(is_secret=is_secret),
        )

    def _text_of(self, params: Mapping[str, Any]) -> str:
        lines = [f"{name}={_as_text(value)}" for name, value in described(params).items()]
        self.objects = dict(zip(lines, params.values(), strict=True))
        return "\n".join(lines)

    def _params_in(self, text: str) -> dict[str, Any]:
        check_length(text, self.name)
        params = {}
        for number, line in enumerate(parse_lines(text), 1):
            name, has_value, value = map(str.strip, line.partition("="))
            if not has_value or name in params or _SECOND_PARAMETER.match(value):
                raise InvalidInputError(
                    f"Line {number} is not one name=value, with a name of its own. Correct it.",
                    self.name,
                )
            params[name] = self.objects[line] if line in self.objects else self._value_of(value)
        return params

    def _value_of(self, text: str) -> Any:
        """A command gets what was typed: 3.10 is not 3.1, and 0,1 is no list."""
        value = _as_value(text)
        is_changed = not isinstance(value, str) and str(value) != text
        return text if is_changed and self._is_for_a_command() else value


def _as_value(text: str) -> Any:
    """As Python would read it, or else the text itself."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return _WORDS[text] if text in _WORDS else ast.literal_eval(text)
    return text


def _as_text(value: Any) -> str:
    is_bare = isinstance(value, str) and value.isprintable() and _as_value(value.strip()) == value
    return value if isinstance(value, Opaque) or is_bare else repr(value)
