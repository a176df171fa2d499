"""The fields for an entrypoint and its parameters, which may hold what cannot be typed."""

from collections.abc import Callable
from typing import Any

from rayjob_widgets.secrets.detection import is_secret
from rayjob_widgets.spec.job_fields import clean_field, function_name
from rayjob_widgets.spec.parsing.typed_params import (
    Choices,
    format_choices,
    parse_choices,
    swept_params,
)
from rayjob_widgets.spec.parsing.typed_text import check_length, parse_lines
from rayjob_widgets.spec.sweep import Trials
from rayjob_widgets.widgets.core.secret_mask import SecretMask
from rayjob_widgets.widgets.form.field import Field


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
        )

    def _text_of(self, entrypoint: Any) -> str:
        if isinstance(entrypoint, str):
            return entrypoint
        self.objects = {(text := f"<function {function_name(entrypoint)}>"): entrypoint}
        return text


class ParamsField(Field):
    """Its value is ``Choices``. An unedited line means the very values that it came from."""

    def __init__(self, is_for_a_command: Callable[[], bool]) -> None:
        self._is_for_a_command = is_for_a_command
        super().__init__(
            "params",
            "Values",
            "lr=0.01, or for a sweep lr=0.1,0.01",
            title="Parameters",
            parse=self._choices_in,
            clean=_checked,
            unparse=self._text_of,
            is_multiline=True,
            mask=SecretMask(is_secret=is_secret),
        )

    def _text_of(self, choices: Choices) -> str:
        self.objects = dict(zip(format_choices(choices), choices.values(), strict=True))
        return "\n".join(self.objects)

    def _choices_in(self, text: str) -> Choices:
        check_length(text, self.name)
        lines = parse_lines(text)
        return parse_choices(lines, self.objects, is_for_a_command=self._is_for_a_command())


def _checked(field: str, choices: Choices) -> Choices:
    clean_field(field, dict.fromkeys(choices))
    if grid := swept_params(choices):
        Trials.of(grid, None)
    return choices
