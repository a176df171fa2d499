"""A plain output beside a widget, which is all that is left of it in a saved notebook."""

from html import escape

from IPython.display import DisplayHandle

from rayjob_widgets.client.signals import Wakeup
from rayjob_widgets.client.watcher import Watcher
from rayjob_widgets.formatting import format_time

_WITHOUT_JOB = "Run this cell to show the Ray job widget."


class SavedNote:
    """It is an output of its own, because updating the widget's would redraw the widget."""

    def __init__(self) -> None:
        self._handle = DisplayHandle()

    def display(self, watcher: Watcher | None) -> None:
        self._handle.display(_bundle(watcher), raw=True)

    async def keep_current(self, watcher: Watcher) -> None:
        wakeup = Wakeup()
        shown = None
        with watcher.polling(), watcher.changed.listening(wakeup.set):
            while True:
                if shown != (state := (watcher.status.phase, watcher.status.reason)):
                    shown = state
                    self._handle.update(_bundle(watcher), raw=True)
                await wakeup.wait()


def _bundle(watcher: Watcher | None) -> dict[str, str]:
    text = _WITHOUT_JOB
    if watcher:
        status = watcher.status
        text = f"Job {status.job_id}: {status.phase} as of {format_time(status.seen_at)}. "
        text += status.reason
        if not watcher.is_deleted:
            text += f"\nReattach with: {watcher.backend.client_code()}.job({status.job_id!r})"
    return {"text/plain": text, "text/html": f'<pre class="rjw-saved-note">{escape(text)}</pre>'}
