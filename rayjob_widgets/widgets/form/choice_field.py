"""A field whose text can also be picked from what the cluster has on offer."""

from collections.abc import Callable, Mapping
from typing import Any

from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import set_visible
from rayjob_widgets.widgets.form.field import Field


class ChoiceField(Field):
    """``combine`` makes the new text from the old one and the choice."""

    def __init__(
        self,
        name: str,
        label: str,
        placeholder: str,
        clean: Callable[[str, str], Any],
        prompt: str,
        combine: Callable[[str, str], str],
    ) -> None:
        super().__init__(name, label, placeholder, clean=clean, is_multiline=True)
        self._prompt, self._combine = prompt, combine
        self._offered: Mapping[str, str] = {}
        self._menu = parts.Dropdown(
            description=f"Choices for {label}", options=[prompt], _dom_classes=["rjw-choices"]
        )
        set_visible(self._menu, False)
        parts.on_edit(self._menu, self._on_choice)
        row = parts.box("rjw-with-choices", self.input, self._menu)
        self.children = [row, self.note, self.remarks]

    def offer(self, texts: Mapping[str, str]) -> None:
        if texts != self._offered:
            self._offered = texts
            self._menu.options = [self._prompt, *texts]
            self._menu.index = 0
            set_visible(self._menu, bool(texts))

    def _on_choice(self) -> None:
        if choice := self._offered.get(self._menu.value):
            self.text = self._combine(self.text, choice)
            self._menu.index = 0
