"""A labelled input with its problems beside it."""

import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.secrets.detection import Marks
from rayjob_widgets.spec.job_fields import clean_field
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box, set_class
from rayjob_widgets.widgets.core.secret_mask import SecretMask
from rayjob_widgets.widgets.form.labels import in_labels


class Field(Box):
    """Edits the value ``name``; ``parse`` and ``unparse`` convert its text.

    ``title`` names it outside its section, if its label would not do. Short fields share a row.
    """

    def __init__(
        self,
        name: str,
        label: str,
        placeholder: str,
        *,
        parse: Callable[[str], object] = str,
        unparse: Callable[[Any], str] = str,
        clean: Callable[[str, Any], Any] = clean_field,
        title: str = "",
        is_multiline: bool = False,
        is_short: bool = False,
        mask: SecretMask | None = None,
    ) -> None:
        self.name, self.title = name, title or label
        # A job and its cluster both have a field named "memory".
        self.key = uuid.uuid4().hex[:8]
        self._parse, self._unparse, self._clean = parse, unparse, clean
        self._mask = mask or SecretMask()
        # For a field that has any: the values that pieces of its text stand for.
        self.objects: dict[str, Any] = {}
        self._draft: str | None = None
        self._error: Exception | None = None
        self._problems: Sequence[Problem] = ()
        kind = parts.Textarea if is_multiline else parts.Text
        # Text arrives when the user leaves the field, so that a secret is hidden whole.
        self.input = kind(description=label, placeholder=placeholder, continuous_update=False)
        parts.on_edit(self.input, self._on_edit)
        self.note = parts.markup("rjw-muted")
        self.remarks = parts.markup("rjw-remarks")
        super().__init__(
            [self.input, self.note, self.remarks],
            _dom_classes=["rjw-field", f"rjw-field-{name}", f"rjw-key-{self.key}"],
        )
        set_class(self, "rjw-short", is_short)

    @property
    def summary(self) -> str:
        """Its value on one line, with secrets hidden."""
        return ", ".join(filter(None, map(str.strip, self.input.value.splitlines())))

    @property
    def problems(self) -> list[Problem]:
        """What is shown beside it, in the form's own words."""
        found = [Problem(str(self._error), is_error=True)] if self._error else self._problems
        label = self.input.description
        return [replace(p, message=in_labels(p.message, {self.name: label})) for p in found]

    @property
    def is_blank(self) -> bool:
        return not self._typed.strip()

    @property
    def has_draft(self) -> bool:
        return self._draft is not None

    @property
    def _typed(self) -> str:
        return self.input.value if self._draft is None else self._draft

    @property
    def text(self) -> str:
        """What was typed, secrets included."""
        with ignoring(InvalidInputError):
            return self._mask.reveal(self.input.value, self.name)
        return str(self.input.value)

    @text.setter
    def text(self, text: str) -> None:
        self.input.value = self._mask.hide(text)

    def note_secrets(self, secrets: Collection[str], marks: Marks) -> None:
        """Also hide these, which the form's other fields show to be secret."""
        if (secrets, marks) != (self._mask.secrets, self._mask.marks):
            self._mask.secrets, self._mask.marks = secrets, marks
            self.input.value = self._mask.hide(self.input.value)

    def read(self, *, with_draft: bool = False) -> Any:
        text = self._typed if with_draft else self.input.value
        return self._clean(self.name, self._parse(self._mask.reveal(text, self.name)))

    def write(self, value: object) -> None:
        self.input.value = self._mask.hide(self._unparse(value)) if value else ""

    def take_draft(self, text: str) -> None:
        """What is being typed. It is only checked, and never becomes widget state."""
        self._draft = text
        self.show_error(None)

    def check(self) -> bool:
        try:
            self.read()
        except InvalidInputError as error:
            self.show_error(error)
            return False
        self.show_error(None)
        return True

    def show_error(self, error: Exception | None) -> None:
        """It stays until the next edit, and hides the problems."""
        self._error = error
        self._render()

    def show_problems(self, problems: Sequence[Problem]) -> None:
        if any(problem.is_error for problem in self._problems) and not any(
            problem.is_error for problem in problems
        ):
            self._error = None  # Its cause is gone.
        self._problems = problems
        self._render()

    def _render(self) -> None:
        self.remarks.value = parts.problems_html(self.problems)

    def _on_edit(self) -> None:
        self._draft = None
        self.input.value = self._mask.hide(self.input.value)
        if self.input.value.strip():
            self.check()
        else:
            self.show_error(None)


def read_drafts(fields: Iterable[Field]) -> tuple[dict[str, Any], list[Problem]]:
    """The values as far as they are typed and valid, and what is not valid."""
    values, problems = {}, []
    for field in fields:
        try:
            values[field.name] = field.read(with_draft=True)
        except InvalidInputError as error:
            if not field.is_blank:  # Blank is no mistake before Submit.
                problems.append(Problem(str(error), field.name, is_error=True))
    return values, problems
