"""Small stock widgets with our classes on them. ``static/core.css`` gives the look."""

import uuid
from collections.abc import Callable, Iterable
from functools import wraps
from html import escape
from typing import ParamSpec, TypeVar
from weakref import WeakValueDictionary

import ipywidgets

from rayjob_widgets.client import loop
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.widgets.core.advice import for_a_form
from rayjob_widgets.widgets.core.deferred import Box, Deferred

_P = ParamSpec("_P")
_T = TypeVar("_T")
_urgent_buttons: WeakValueDictionary[str, ipywidgets.Button] = WeakValueDictionary()


class Text(Deferred, ipywidgets.Text): ...


class Textarea(Deferred, ipywidgets.Textarea): ...


class Password(Deferred, ipywidgets.Password): ...


class Dropdown(Deferred, ipywidgets.Dropdown): ...


class Select(Deferred, ipywidgets.Select): ...


class Markup(Deferred, ipywidgets.HTML): ...


class Button(Deferred, ipywidgets.Button): ...


class _Toggle(Deferred, ipywidgets.ToggleButton): ...


def on_loop(handler: Callable[_P, _T]) -> Callable[_P, _T]:
    """Have ``handler`` run on the one thread that changes widgets, whichever thread calls it."""

    @wraps(handler)
    def hopping(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        return loop.call(handler, *arguments, **keywords)

    return hopping


def on_edit(widget: ipywidgets.Widget, handler: Callable[[], None]) -> None:
    widget.observe(lambda _change: loop.call(handler), "value")


def box(css_class: str, *children: ipywidgets.Widget) -> ipywidgets.Box:
    return Box(children, _dom_classes=css_class.split())


def markup(css_class: str = "", html: str = "") -> ipywidgets.HTML:
    return Markup(html, _dom_classes=["rjw-text", *css_class.split()])


def button(name: str, action: Callable[[], object], css_class: str = "") -> ipywidgets.Button:
    widget = Button(description=name, _dom_classes=css_class.split())
    widget.on_click(lambda _: loop.call(action))
    return widget


def urgent_button(name: str, action: Callable[[], object], css_class: str) -> ipywidgets.Button:
    """A button whose click ``static/clicks.js`` also sends past a cell that blocks the kernel."""
    key = uuid.uuid4().hex
    widget = _urgent_buttons[key] = button(name, action, f"rjw-urgent-{key} {css_class}")
    return widget


def click_urgent_button(key: str) -> None:
    if widget := _urgent_buttons.get(key):
        widget.click()


def toggle(name: str, css_class: str = "") -> ipywidgets.ToggleButton:
    """A button whose effect is pure CSS, so that it works while the kernel is busy."""
    return _Toggle(description=name, _dom_classes=["rjw-toggle", *css_class.split()])


def error_html(error: object) -> str:
    return f'<div class="rjw-error" role="alert">{escape(for_a_form(error))}</div>'


def problems_html(problems: Iterable[Problem]) -> str:
    return "".join(
        error_html(problem.message) if problem.is_error else warning_html(problem.message)
        for problem in problems
    )


def warning_html(warning: object) -> str:
    return f'<div class="rjw-warning">{escape(for_a_form(warning))}</div>'


def progress_html(step: str) -> str:
    return f'<div class="rjw-progress">{escape(step)}</div>'


def close_tree(widget: ipywidgets.Widget) -> None:
    """Close a widget and all that it is made of, which ipywidgets leaves open."""
    widget.close()
    if widget.layout:
        widget.layout.close()
    for child in getattr(widget, "children", ()):
        close_tree(child)
