"""One tab of the form's options."""

from typing import NamedTuple

import ipywidgets

from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box
from rayjob_widgets.widgets.form.field import Field


class Setting(NamedTuple):
    """An entry in the form's summary. A click on it leads to ``field``."""

    field: Field
    title: str
    value: str


class Section(Box):
    """``hint`` shows while one of its fields has the focus."""

    def __init__(self, title: str, hint: str, *content: ipywidgets.Widget) -> None:
        self.title = title
        self.fields = [part for part in content if isinstance(part, Field)]
        self.hint = parts.markup("rjw-muted rjw-hint", hint)
        super().__init__([*content, self.hint], _dom_classes=["rjw-section"])

    def settings(self) -> list[Setting]:
        return [
            Setting(field, field.title, field.summary) for field in self.fields if field.summary
        ]

    def shows(self, field: Field) -> bool:
        return field in self.fields

    def reveal(self, field: Field) -> None:
        """Unfolds a field that the section itself folds away."""
