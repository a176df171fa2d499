"""The lines by which we speak in a job's log."""


def marker(note: str) -> str:
    return f"\n[rayjob_widgets: {note}]\n"
