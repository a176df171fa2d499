"""The whole tool in one cell."""

from collections.abc import Callable
from functools import partial
from typing import Any

import traitlets

from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.client.job_client import JobClient, async_client, require_client
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.widgets.base import JobWidget
from rayjob_widgets.widgets.form import SubmitForm
from rayjob_widgets.widgets.job_view import JobView
from rayjob_widgets.widgets.table import JobTable

# The last job that a console showed for each cluster, so that running its cell again
# carries on where it was.
_last_jobs: dict[str, Job] = {}


class _ConsoleForm(SubmitForm):
    _offers_other_targets = True

    @property
    def client(self) -> JobClient | None:
        client: JobClient | None = self._client
        return client

    def edit(self, spec: JobSpec) -> None:
        self._edit(spec)


class _ConsoleTable(JobTable):
    _is_in_console = True

    def __init__(self, client: JobClient, editor: Callable[[JobSpec], None]) -> None:
        self._editor = editor
        super().__init__(client)

    def show_jobs_of(self, client: JobClient) -> None:
        self._show_jobs_of(client)

    def _new_view(self) -> JobView:
        return JobView(None, self._editor)


class JobConsole(JobWidget):
    """Target picker, form, job table, status, charts and log.

    Args:
        client: Where jobs go at first. Without one, it is the dashboard that the environment
            names, or else a Ray that starts on this machine at the first Submit.
        spec: Fills in the form.

    Raises:
        InvalidInputError: An argument is of the wrong kind.

    Example:
        >>> console = JobConsole()
        >>> console
    """

    def __init__(self, client: JobClient | None = None, spec: JobSpec | None = None) -> None:
        if client is not None:
            require_client(client, "JobConsole")
        super().__init__("rjw-console")
        self._form = _ConsoleForm(client, spec)  # type: ignore[arg-type]
        assert self.client is not None
        self._table = _ConsoleTable(self.client, self._form.edit)
        self.form: SubmitForm = self._form
        self.table: JobTable = self._table
        self._lay_out(self.form, self.table, self._feedback)
        self.form.observe(lambda change: setattr(self, "job", change.new), "job")
        self.form.observe(self._on_client, "_client")
        traitlets.link((self, "job"), (self.table, "job"))
        self.job = self._last_job()

    @property
    def client(self) -> JobClient | None:
        """The client of the chosen cluster."""
        return self._form.client

    def _on_client(self, _change: object) -> None:
        if self.client:
            self._table.show_jobs_of(self.client)
            if self.job is None and (job := self._last_job()):
                self._run("reopen", partial(self._set_off_loop, "job", job))

    def _last_job(self) -> Job | None:
        return _last_jobs.get(async_client(self.client).address or "") if self.client else None

    @traitlets.observe("job")
    def _on_job(self, change: Any) -> None:
        if change.new:
            _last_jobs[async_job(change.new).status.address] = change.new
