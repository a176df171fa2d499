"""The whole tool in one cell."""

from typing import Any

import traitlets

from rayjob_widgets.client.job import Job
from rayjob_widgets.client.job_client import JobClient, require_client
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.widgets.base import JobWidget
from rayjob_widgets.widgets.form import SubmitForm
from rayjob_widgets.widgets.table import JobTable

# The last job that a console showed for each cluster, so that running its cell again
# carries on where it was.
_last_jobs: dict[str, Job] = {}


class _ConsoleForm(SubmitForm):
    _offers_other_targets = True


class _ConsoleTable(JobTable):
    _is_in_console = True


class JobConsole(JobWidget):
    """Target picker, form, job table, status, charts and log.

    Without a ``client`` it uses the dashboard named in the environment, or else starts
    Ray on this machine at the first Submit. ``spec`` fills in the form.
    """

    def __init__(self, client: JobClient | None = None, spec: JobSpec | None = None) -> None:
        if client is not None:
            require_client(client, "JobConsole")
        super().__init__("rjw-console")
        self.form: SubmitForm = _ConsoleForm(client, spec)  # type: ignore[arg-type]
        assert self.client is not None
        self.table: JobTable = _ConsoleTable(self.client)
        self.table._view.panel._offer_editing(self.form._edit)
        self._lay_out(self.form, self.table, self._feedback)
        self.form.observe(lambda change: setattr(self, "job", change.new), "job")
        self.form.observe(self._on_client, "_client")
        traitlets.link((self, "job"), (self.table, "job"))
        self._reopen_last_job()

    @property
    def client(self) -> JobClient | None:
        """The client of the chosen cluster."""
        return self.form._client

    def _on_client(self, _change: object) -> None:
        if self.client:
            self.table._show_jobs_of(self.client)
            self._reopen_last_job()

    def _reopen_last_job(self) -> None:
        if self.job is None and self.client and (backend := self.client._target.backend):
            self.job = _last_jobs.get(backend.address)

    @traitlets.observe("job")
    def _on_job(self, change: Any) -> None:
        if change.new:
            _last_jobs[change.new._watcher.status.address] = change.new
