"""The form's sections behind one button, and a summary of all that they hold."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from html import escape

from rayjob_widgets.formatting import shorten
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.tabs import Disclosure, Tabs
from rayjob_widgets.widgets.form.field import Field
from rayjob_widgets.widgets.form.section import Section, Setting

_LONGEST_VALUE, _LONGEST_WITH_VALUES = 130, 60
_PAIR = re.compile(r"(?:^|, )([\w.-]+)=")


class Options(Disclosure):
    """``summary`` stands outside, with the problems of the fields that are out of sight."""

    def __init__(self, sections: Sequence[Section], on_move: Callable[[], None]) -> None:
        self._sections = {section.title: section for section in sections}
        self._absent: set[Section] = set()
        self._on_move = on_move
        self._tabs = Tabs(self._sections, self._moved)
        self._settings, self._problems = parts.markup("rjw-settings"), parts.markup()
        self.summary = parts.box("rjw-summary rjw-indent", self._settings, self._problems)
        super().__init__("Options", "rjw-options", self._tabs, *sections)
        self.toggled.connect(self._moved)

    @property
    def place(self) -> tuple[bool, str]:
        """Whether it is open, and at which section."""
        return self.is_open, self._tabs.selected

    @place.setter
    def place(self, place: tuple[bool, str]) -> None:
        is_open, title = place
        if self._sections[title] not in self._absent:
            self._tabs.select(title)
        self.set_open(is_open)

    def offer(self, section: Section, is_there: bool) -> None:
        (self._absent.discard if is_there else self._absent.add)(section)
        self._tabs.offer(section.title, section.title if is_there else None)
        self.summarize()

    def shows(self, section: Section) -> bool:
        return self.place == (True, section.title)

    def reveal(self, field: Field) -> None:
        for section in self._sections.values():
            if field in section.fields:
                section.reveal(field)
                self.place = True, section.title

    def summarize(self) -> None:
        sections = [section for section in self._sections.values() if section not in self._absent]
        self._settings.value = " ".join(
            _setting_html(setting) for section in sections for setting in section.settings()
        )
        self._problems.value = parts.problems_html(
            replace(problem, message=_titled(field.title, problem.message))
            for section in sections
            for field in section.fields
            if not (self.shows(section) and section.shows(field))
            for problem in field.problems
        )

    def _moved(self) -> None:
        self.summarize()
        self._on_move()


def _setting_html(setting: Setting) -> str:
    return (
        f'<button type="button" class="rjw-setting" data-press="{setting.field.key}" '
        f'title="{escape(shorten(setting.value, 1000))}"><span class="rjw-muted">{setting.title}'
        f"</span> {escape(_brief(setting.value))}</button>"
    )


def _titled(title: str, message: str) -> str:
    return message if message.startswith(title) else f"{title}: {message}"


def _brief(value: str) -> str:
    """Of many pairs it keeps the names, and of a long list it counts what is left out."""
    if len(value) > _LONGEST_WITH_VALUES and len(names := _PAIR.findall(value)) > 1:
        value = ", ".join(f"{name}=…" for name in names)
    if len(value) <= _LONGEST_VALUE:
        return value
    kept = value[:_LONGEST_VALUE].rpartition(", ")[0]
    more = value[len(kept) :].count(", ")
    return f"{kept} and {more:,} more" if kept else shorten(value, _LONGEST_VALUE)
