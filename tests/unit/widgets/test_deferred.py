"""What the page has of a box: all that shows, and nothing after the last of that."""

import random

import ipywidgets
import pytest

from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import is_visible, set_visible


@pytest.fixture
def in_page(monkeypatch):
    """Gives the children that the page was last told a box has."""
    told = {}
    get_state = ipywidgets.Widget.get_state

    def noting(widget, *arguments, **keywords):
        state = get_state(widget, *arguments, **keywords)
        if "children" in state:
            told[widget] = list(widget.children[: len(state["children"])])
        return state

    monkeypatch.setattr(ipywidgets.Widget, "get_state", noting)
    return lambda box: told.get(box, [])


def test_a_message_is_sent_when_it_first_has_text_and_then_stays(in_page):
    field, note, error = parts.Text(), parts.markup(), parts.markup()
    box = parts.box("", field, note, error)
    box.ensure_sent()
    assert (in_page(box), error.comm) == ([field], None)
    error.value = "Wrong."
    assert in_page(box) == [field, note, error]
    error.value = ""
    box.send_state()
    assert in_page(box) == [field, note, error]


def test_a_widget_that_the_user_adds_is_sent_even_while_empty(in_page):
    box = parts.box("", own := ipywidgets.HTML())
    box.ensure_sent()
    assert in_page(box) == [own]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_shows_is_in_the_page(in_page, seed):
    chance, widgets = random.Random(seed), []

    def build(depth):
        is_box = depth == 0 or (depth < 3 and chance.random() < 0.5)
        widget = parts.box("", *(build(depth + 1) for _ in range(3))) if is_box else parts.markup()
        widgets.append(widget)
        return widget

    def texts(widget, children_of):
        if not is_visible(widget):
            return []
        if isinstance(widget, ipywidgets.HTML):
            return [widget.value] if widget.value else []
        return [text for child in children_of(widget) for text in texts(child, children_of)]

    (root := build(0)).ensure_sent()
    for step in range(100):
        widget = chance.choice(widgets)
        if chance.random() < 0.4:
            set_visible(widget, chance.random() < 0.6)
        elif isinstance(widget, ipywidgets.HTML):
            widget.value = chance.choice(["", str(step)])
        else:
            widget.children = chance.sample(widget.children, 3)
        assert texts(root, in_page) == texts(root, lambda box: box.children)
