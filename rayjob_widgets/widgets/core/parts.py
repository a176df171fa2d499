"""Small stock widgets with our classes on them. ``static/widgets.css`` gives the look."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from html import escape
from typing import ParamSpec, TypeVar

import ipywidgets
import traitlets

from rayjob_widgets.client import loop
from rayjob_widgets.spec.problem import Problem

# Errors name the arguments of code, for which a form has fields.
_ADVICE_FOR_FORMS = {
    "pass a fresh token=...": "paste a fresh one under Token.",
    "Pass a fresh token=...": "Paste a fresh token",
    "Pass token=..., or set RAY_AUTH_TOKEN.": "Paste it under Token.",
    "or pass overwrite=True.": "or press Overwrite.",
    "give it as output_volume.": "name it under Outputs.",
    "submit a JobSpec with num_cpus=1.": "set CPUs to 1 under Resources.",
    "give both server= and token=.": "give both the API server and a token.",
}
_SERIALIZERS = ipywidgets.widget_serialization
_P = ParamSpec("_P")
_T = TypeVar("_T")


class _NoLayout(traitlets.HasTraits):
    """Has no layout and no style of its own, each of which would be one more widget to send."""

    layout = traitlets.Instance(ipywidgets.Layout, allow_none=True).tag(sync=True, **_SERIALIZERS)
    style = traitlets.Instance(ipywidgets.Style, allow_none=True).tag(sync=True, **_SERIALIZERS)


class Box(_NoLayout, ipywidgets.Box):
    children: Sequence[ipywidgets.Widget]


class Text(_NoLayout, ipywidgets.Text): ...


class Textarea(_NoLayout, ipywidgets.Textarea): ...


class _Markup(_NoLayout, ipywidgets.HTML): ...


class _Button(_NoLayout, ipywidgets.Button): ...


class _Toggle(_NoLayout, ipywidgets.ToggleButton): ...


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
    return _Markup(html, _dom_classes=["rjw-text", *css_class.split()])


def button(name: str, action: Callable[[], object], css_class: str = "") -> ipywidgets.Button:
    widget = _Button(description=name, _dom_classes=css_class.split())
    widget.on_click(lambda _: loop.call(action))
    return widget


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


def for_a_form(message: object) -> str:
    text = str(message)
    for argument, advice in _ADVICE_FOR_FORMS.items():
        text = text.replace(argument, advice)
    return text


def progress_html(step: str) -> str:
    return f'<div class="rjw-progress">{escape(step)}</div>'


def set_visible(widget: ipywidgets.Widget, is_visible: bool) -> None:
    if widget.layout:
        widget.layout.display = None if is_visible else "none"
    elif not is_visible:
        widget.layout = ipywidgets.Layout(display="none")


def close_tree(widget: ipywidgets.Widget) -> None:
    """Close a widget and all that it is made of, which ipywidgets leaves open."""
    widget.close()
    parts = [getattr(widget, name, None) for name in ("layout", "style")]
    for part in [*getattr(widget, "children", ()), *filter(None, parts)]:
        close_tree(part)
