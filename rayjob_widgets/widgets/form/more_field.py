"""A field for the settings that have none of their own, so that a form shows all that it sends."""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.widgets.form.field import Field


class MoreField(Field):
    """Its text is a JSON object with keys from ``keys``."""

    def __init__(
        self, name: str, keys: Collection[str], placeholder: str, clean: Callable[[str, Any], Any]
    ) -> None:
        self.setting_names = keys
        # Names that the user has declared secret.
        self.secrets: Collection[str] = ()
        self._clean_setting = clean
        # Text that has not been edited means the very values, which JSON may not be able to hold.
        self._written: tuple[str, Mapping[str, Any]] = "", {}
        super().__init__(
            name,
            "More",
            placeholder,
            parse=self._settings_in,
            unparse=self._text_of,
            clean=lambda _name, settings: settings,
            is_multiline=True,
        )

    def _text_of(self, settings: Mapping[str, Any]) -> str:
        lines = (
            f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False, default=str)}"
            for key, value in settings.items()
        )
        self._written = "{" + ",\n ".join(lines) + "}", settings
        return self._written[0]

    def _settings_in(self, text: str) -> Mapping[str, Any]:
        if text == self._written[0]:
            return self._written[1]
        try:
            settings = json.loads(text.strip() or "{}")
        except (ValueError, RecursionError):
            settings = None
        if not isinstance(settings, dict):
            raise InvalidInputError(f"Write JSON, such as {self.input.placeholder}", self.name)
        for key in settings.keys() - self.setting_names:
            raise InvalidInputError(
                f"{shorten(key, 40)!r} is not one of: {', '.join(self.setting_names)}.", self.name
            )
        return {key: self._clean_setting(key, value) for key, value in settings.items()}
