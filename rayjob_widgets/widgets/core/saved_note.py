"""A still picture beside a widget, which is all that is left of it in a saved notebook."""

from collections.abc import Callable
from html import escape

from IPython.display import DisplayHandle

from rayjob_widgets.client import loop
from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.comparison.params import given_params
from rayjob_widgets.client.tasks.signals import Wakeup
from rayjob_widgets.formatting import format_params, format_time
from rayjob_widgets.widgets.core import status_text

_WITHOUT_JOB = "Run this cell to show the Ray job widget."
# Jupyter cannot bring widgets back to a reloaded page while a cell blocks the kernel.
_AFTER_A_RELOAD = (
    "This is a still picture. After a page reload, the live view returns when the kernel is free. "
    "You may interrupt a cell that is waiting for a job: that does not stop the job."
)
# Each update marks the notebook as unsaved, so those of a running job are far apart.
_LOOK_SECONDS, _RUNNING_SECONDS = 1, 15


class SavedNote:
    """A snapshot in an output of its own, since updating the widget's output would redraw it."""

    def __init__(self, picture: Callable[[], str]) -> None:
        self._handle = DisplayHandle()
        self._picture = picture

    def display(self, job: AsyncJob | None) -> None:
        self._handle.display(loop.call(lambda: _bundle(job, self._picture())), raw=True)

    async def keep_current(self, job: AsyncJob) -> None:
        wakeup, shown, pause = Wakeup(), None, _LOOK_SECONDS
        phase = job.status.phase, job.status.reason

        def on_status() -> None:
            if phase != (job.status.phase, job.status.reason):
                wakeup.set()

        job.open()
        with job.listening(on_status):
            while True:
                phase = job.status.phase, job.status.reason
                picture = self._picture()
                if is_news := shown != (phase, picture):
                    shown = phase, picture
                    self._handle.update(_bundle(job, picture), raw=True)
                # Charts and the log arrive a little after the phase.
                is_settling = is_news and job.status.phase.is_final
                pause = _LOOK_SECONDS if is_settling else min(pause + 1, _RUNNING_SECONDS)
                await wakeup.wait(pause)


def _bundle(job: AsyncJob | None, picture: str) -> dict[str, str]:
    lines = [_WITHOUT_JOB]
    if job:
        status = job.status
        when = format_time(status.seen_at)
        lines = [f"Job {status.job_id}: {status.phase} as of {when}. {status.reason}"]
        details = {
            "Command": status.entrypoint,
            "Parameters": format_params(given_params(status)),
            "Run": status_text.figures(status),
            "Reattach with": "" if job.is_deleted else job.reattach_code,
        }
        lines += [f"{name}: {text}" for name, text in details.items() if text]
    if not (job and job.status.phase.is_final):
        lines.append(_AFTER_A_RELOAD)
    text = "\n".join(lines)
    if not (job or picture):
        return {"text/plain": text}  # The first HTML output makes JupyterLab load MathJax.
    return {
        "text/plain": text,
        "text/html": '<div class="rjw-saved-note tex2jax_ignore mathjax_ignore">'
        f'<pre style="white-space:pre-wrap;word-break:normal">{escape(text)}</pre>{picture}</div>',
    }
