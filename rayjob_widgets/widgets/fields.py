"""The form's fields: a labelled input with its error beside it."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.spec.job_spec import clean_field
from rayjob_widgets.widgets import parts
from rayjob_widgets.widgets.vault import Vault


class Field(ipywidgets.Box):
    """Edits the ``JobSpec`` field ``name``; ``parse`` and ``unparse`` convert its text."""

    def __init__(
        self,
        name: str,
        label: str,
        placeholder: str,
        *,
        parse: Callable[[str], object] = str,
        unparse: Callable[[Any], str] = str,
        clean: Callable[[str, Any], Any] = clean_field,
        is_multiline: bool = False,
    ) -> None:
        self.name = name
        self._parse, self._unparse, self._clean = parse, unparse, clean
        self._vault = Vault(holds_variables=name == "env")
        kind = ipywidgets.Textarea if is_multiline else ipywidgets.Text
        # Text arrives when the user leaves the field, so that a secret is hidden whole.
        self.input = kind(description=label, placeholder=placeholder, continuous_update=False)
        self.input.observe(self._on_edit, "value")
        self.note = parts.markup("rjw-muted")
        self._error = parts.markup()
        super().__init__(
            [self.input, self.note, self._error], _dom_classes=["rjw-field", f"rjw-field-{name}"]
        )

    def read(self) -> Any:
        return self._clean(self.name, self._parse(self._vault.reveal(self.input.value, self.name)))

    def write(self, value: object) -> None:
        self.input.value = self._vault.hide(self._unparse(value)) if value else ""

    def check(self) -> bool:
        try:
            self.read()
        except InvalidInputError as error:
            self.show_error(error)
            return False
        self.show_error(None)
        return True

    def show_error(self, error: Exception | None) -> None:
        self._error.value = parts.error_html(error) if error else ""

    def _on_edit(self, _change: object) -> None:
        self.input.value = self._vault.hide(self.input.value)
        if self.input.value.strip():
            self.check()
        else:
            self.show_error(None)


class Section(ipywidgets.Box):
    """Fields that stay folded away until ``opener`` is pressed."""

    def __init__(self, title: str, hint: str, *fields: Field) -> None:
        self.fields = fields
        self.opener = parts.toggle(title, "rjw-disclosure")
        # CSS can see only a toggle that is inside the section, so it has a hidden twin.
        twin = parts.toggle(title, "rjw-twin")
        self._link = ipywidgets.jslink((self.opener, "value"), (twin, "value"))
        children = [twin, *fields, parts.markup("rjw-muted rjw-hint", hint)]
        super().__init__(children, _dom_classes=["rjw-section"])

    def close(self) -> None:
        super().close()
        self._link.close()
