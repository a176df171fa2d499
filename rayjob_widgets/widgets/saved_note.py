"""A plain output beside a widget, which is all that is left of it in a saved notebook."""

from html import escape

from IPython.display import DisplayHandle

from rayjob_widgets.client import loop
from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.signals import Wakeup
from rayjob_widgets.formatting import format_time

_WITHOUT_JOB = "Run this cell to show the Ray job widget."


class SavedNote:
    """It is an output of its own, because updating the widget's would redraw the widget."""

    def __init__(self) -> None:
        self._handle = DisplayHandle()

    def display(self, job: AsyncJob | None) -> None:
        self._handle.display(loop.call(_bundle, job), raw=True)

    async def keep_current(self, job: AsyncJob) -> None:
        wakeup = Wakeup()
        shown = None
        job.open()
        with job.listening(wakeup.set):
            while True:
                if shown != (state := (job.status.phase, job.status.reason)):
                    shown = state
                    self._handle.update(_bundle(job), raw=True)
                await wakeup.wait()


def _bundle(job: AsyncJob | None) -> dict[str, str]:
    text = _WITHOUT_JOB
    if job:
        status = job.status
        text = f"Job {status.job_id}: {status.phase} as of {format_time(status.seen_at)}. "
        text += status.reason
        if not job.is_deleted:
            text += f"\nReattach with: {job.reattach_code}"
    return {"text/plain": text, "text/html": f'<pre class="rjw-saved-note">{escape(text)}</pre>'}
