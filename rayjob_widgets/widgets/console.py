"""The whole tool in one cell."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import traitlets

from rayjob_widgets.client.client_arguments import ClientOrCluster, client_and_cluster
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.client.job_client import JobClient, async_client
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.widgets.core import lifetime, parts
from rayjob_widgets.widgets.core.base import JobWidget
from rayjob_widgets.widgets.core.console_parts import ConsoleParts
from rayjob_widgets.widgets.form.cluster_choices import ClusterChoices
from rayjob_widgets.widgets.form.submit_form import SubmitForm
from rayjob_widgets.widgets.table.job_table import JobTable


class _ConsoleForm(SubmitForm):
    _offers_other_clusters = True

    @property
    def client(self) -> JobClient | None:
        client: JobClient | None = self._client
        return client

    def console_parts(self) -> ConsoleParts:
        picker = self._picker
        return ConsoleParts(
            self._edit_job, picker.token_row, lambda: picker.is_failing, picker.has_chosen
        )

    def clusters(self) -> tuple[ClusterChoices, str]:
        return self._picker.snapshot()

    def contents(self) -> tuple[Any, ...]:
        return self._fields.snapshot(), self._cluster.snapshot(), self._options.place

    @parts.on_loop
    def restore_from(self, earlier: "_ConsoleForm", *, clusters: bool, contents: bool) -> None:
        fields, cluster, place = earlier.contents()
        if contents:
            self._fields.restore(fields)
            self._cluster.restore(cluster)
        if clusters:
            self._picker.restore(*earlier.clusters())
        self._options.place = place


class _ConsoleTable(JobTable):
    def __init__(self, client: JobClient, console: ConsoleParts) -> None:
        self._console = console
        super().__init__(client)

    def show_jobs_of(self, client: JobClient) -> None:
        self._show_jobs_of(client)


@dataclass
class _ConsoleState:
    """The arguments of a cell's console, and the form and job that it now shows."""

    cluster_key: object
    spec: JobSpec | None
    form: _ConsoleForm
    job: Job | None = None


# The keys are a cell's id and the console's position in that cell.
_states: dict[tuple[str, int], _ConsoleState] = {}
# The last job that any console showed for each cluster.
_last_jobs: dict[str, Job] = {}


class JobConsole(JobWidget):
    """Target picker, form, job table, status, charts and log.

    When its cell is run again, it keeps its cluster, its form and its job.

    Args:
        client: Where jobs go at first: a client, or codeflare-sdk's ``Cluster``. Without one, it
            is the dashboard that the environment names, or else a Ray that starts on this machine.
        spec: Fills in the form.

    Raises:
        InvalidInputError: An argument is of the wrong kind.

    Example:
        >>> console = JobConsole()
        >>> console
    """

    def __init__(self, client: ClientOrCluster | None = None, spec: JobSpec | None = None) -> None:
        cluster_key = (
            None if client is None else _cluster_key(*client_and_cluster(client, "JobConsole"))
        )
        super().__init__("rjw-console")
        self._form = _ConsoleForm(client, spec)  # type: ignore[arg-type]
        self._state = _ConsoleState(cluster_key, spec, self._form)
        earlier_job = self._take_over()
        assert self.client is not None
        self._table = _ConsoleTable(self.client, self._form.console_parts())
        self.form: SubmitForm = self._form
        self.table: JobTable = self._table
        self.children = [self.form, self.table, self._feedback]
        self.form.observe(lambda change: setattr(self, "job", change.new), "job")
        self.form.observe(self._on_client, "_client")
        traitlets.link((self, "job"), (self.table, "job"))
        self.job = earlier_job or self._last_job()

    @property
    def client(self) -> JobClient | None:
        """The client of the chosen cluster."""
        return self._form.client

    def _take_over(self) -> Job | None:
        """Take over from this cell's last console, unless the cell now gives something else."""
        if (slot := lifetime.slot_of(self)) is None:
            return None
        earlier, _states[slot] = _states.get(slot), self._state
        if earlier is None:
            return None
        is_same_cluster = earlier.cluster_key == self._state.cluster_key
        is_same_spec = earlier.spec == self._state.spec
        self._form.restore_from(earlier.form, clusters=is_same_cluster, contents=is_same_spec)
        return earlier.job if is_same_cluster else None

    def _on_client(self, _change: object) -> None:
        if self.client:
            self._table.show_jobs_of(self.client)
            if self.job is None and (job := self._last_job()):
                self._run("reopen", partial(self._set_off_loop, "job", job))

    def _last_job(self) -> Job | None:
        return _last_jobs.get(async_client(self.client).address or "") if self.client else None

    @traitlets.observe("job")
    def _on_job(self, change: Any) -> None:
        self._state.job = change.new
        if change.new:
            _last_jobs[async_job(change.new).status.address] = change.new


def _cluster_key(client: JobClient, cluster: str | None) -> tuple[str | None, str | None]:
    target = async_client(client).target
    return target.label if target.is_local else async_client(client).address, cluster
