"""Helpers for widgets in a process with no browser."""


def send_all(widget):
    """Has every part sent, as if the user had opened each section and tab."""
    assert widget.model_id
    for child in getattr(widget, "children", ()):
        send_all(child)
