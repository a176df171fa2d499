"""The form that describes a job and submits it."""

import asyncio
import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from html import escape
from pathlib import Path

import traitlets

from rayjob_widgets.backends.kuberay.admission import list_queues
from rayjob_widgets.client.job_client import JobClient
from rayjob_widgets.client.kuberay_client import KubeRayClient
from rayjob_widgets.errors import InvalidInputError, RayJobError
from rayjob_widgets.formatting import format_count, format_size
from rayjob_widgets.spec import typed_text
from rayjob_widgets.spec.folder import list_folder
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.local_files import local_path
from rayjob_widgets.spec.placement import Placement
from rayjob_widgets.widgets import parts
from rayjob_widgets.widgets.base import JobWidget, require_client
from rayjob_widgets.widgets.cluster_section import ClusterSection
from rayjob_widgets.widgets.fields import Field, Section
from rayjob_widgets.widgets.target_picker import TargetPicker


class SubmitForm(JobWidget):
    """A form for one job. ``spec`` is its value, and ``job`` is the last job it submitted."""

    _client = traitlets.Instance(JobClient, allow_none=True)
    _offers_other_targets = False

    def __init__(self, client: JobClient, spec: JobSpec | None = None) -> None:
        if not self._offers_other_targets:
            require_client(client, "SubmitForm")
        super().__init__("rjw-form")
        self._picker = TargetPicker(
            client, self._on_target, offers_others=self._offers_other_targets
        )
        self._cluster = ClusterSection()
        # Holds what a given spec says beyond the form's fields.
        self._base_spec = JobSpec("true")
        main = _main_fields()
        self._sections = _sections()
        folded = [field for section in self._sections for field in section.fields]
        self._fields = {field.name: field for field in [*main, *folded]}
        self._submit = parts.button("Submit", self._on_submit, "mod-primary rjw-submit")
        sections = [*self._sections, self._cluster]
        self._lay_out(
            self._picker,
            parts.box("rjw-row rjw-top", main[0], self._submit),
            parts.box("rjw-grid", *main[1:]),
            parts.box("rjw-row rjw-indent", *(section.opener for section in sections)),
            *sections,
            self._feedback,
        )
        self._fields["working_dir"].input.observe(self._on_folder_edit, "value")
        if spec is None:
            self._fields["working_dir"].write(_notebook_folder())
        else:
            self.spec = spec
        self._on_target()

    @property
    def spec(self) -> JobSpec:
        """The job as the form describes it. Raises ``InvalidInputError`` if it cannot."""
        return replace(self._base_spec, **{name: f.read() for name, f in self._fields.items()})

    @spec.setter
    def spec(self, spec: JobSpec) -> None:
        if not isinstance(spec, JobSpec):
            raise InvalidInputError('A form takes a spec, such as JobSpec("python train.py").')
        self._base_spec = spec
        for name, field in self._fields.items():
            field.write(getattr(spec, name))
        for section in self._sections:
            section.opener.value = any(field.input.value for field in section.fields)

    def _on_target(self) -> None:
        choice = self._picker.choice
        self._client = choice.client if choice else None
        makes_cluster = bool(choice and choice.makes_cluster)
        parts.set_visible(self._cluster.opener, makes_cluster)
        self._cluster.opener.value &= makes_cluster
        self._run("connection", self._picker.watch_connection)
        self._run("queues", self._offer_queues)

    async def _offer_queues(self) -> None:
        if isinstance(client := self._client, KubeRayClient):
            with suppress(RayJobError):  # The picker shows that the connection fails.
                self._cluster.offer_queues(await list_queues(client._backend.api))

    def _placement(self) -> Placement | None:
        choice = self._picker.choice
        if choice and choice.makes_cluster:
            return self._cluster.placement
        return Placement(choice.cluster) if choice and choice.cluster else None

    def _active_fields(self) -> list[Field]:
        makes_cluster = self._picker.choice and self._picker.choice.makes_cluster
        return [*self._fields.values(), *(self._cluster.fields if makes_cluster else ())]

    def _on_submit(self) -> None:
        if self._submit.disabled:
            return
        self._feedback.value = ""
        invalid = [field for field in self._active_fields() if not field.check()]
        for field in invalid:
            self._unfold(field)
        if invalid:
            invalid[0].input.focus()
            return
        try:
            spec, client, placement = self.spec, self._client, self._placement()
            if client is None:
                raise InvalidInputError("Connect to a cluster first.")
        except InvalidInputError as error:
            self._show_error(error)
            return
        self._submit.disabled = True
        self._act(partial(self._submit_job, client, spec, placement))

    async def _submit_job(
        self, client: JobClient, spec: JobSpec, placement: Placement | None
    ) -> None:
        try:
            job = await client._submit(spec, Path.cwd(), self._show_progress, placement)
            self._feedback.value = f'<div class="rjw-done">Submitted {escape(job.id)}.</div>'
            # Off the loop, since a user's observer may make blocking calls.
            await asyncio.to_thread(setattr, self, "job", job)
        finally:
            self._submit.disabled = False

    def _show_error(self, error: Exception) -> None:
        self._picker.offer_sign_in(error)
        name = getattr(error, "field", None)
        field = next((each for each in self._active_fields() if each.name == name), None)
        if field is None:
            super()._show_error(error)
        else:
            self._feedback.value = ""
            field.show_error(error)
            self._unfold(field)

    def _unfold(self, field: Field) -> None:
        for section in [*self._sections, self._cluster]:
            if field in section.fields:
                section.opener.value = True

    def _on_folder_edit(self, _change: object) -> None:
        self._fields["working_dir"].note.value = ""
        self._run("folder", self._summarise_folder)

    async def _summarise_folder(self) -> None:
        field = self._fields["working_dir"]
        folder = field.read()
        try:
            field.note.value = await asyncio.to_thread(_summary, folder, self._base_spec)
        except InvalidInputError as error:
            field.show_error(error)


def _main_fields() -> list[Field]:
    return [
        Field("entrypoint", "Entrypoint", "python train.py --epochs 3", is_multiline=True),
        Field("working_dir", "Folder", "nothing is uploaded"),
        Field(
            "pip",
            "Packages",
            "requirements.txt, or names",
            parse=typed_text.parse_packages,
            unparse=typed_text.format_packages,
            is_multiline=True,
        ),
        Field("name", "Name", "optional"),
    ]


def _sections() -> list[Section]:
    return [
        Section(
            "Environment",
            "One NAME=value on each line. Secrets are hidden when you leave the field.",
            Field(
                "env",
                "Variables",
                "EPOCHS=3",
                parse=typed_text.parse_variables,
                unparse=typed_text.format_variables,
                is_multiline=True,
            ),
        ),
        Section(
            "Package index",
            "pip does not check the certificates of trusted hosts.",
            Field("pip_index_url", "Index URL", "https://pip.example.com/simple"),
            Field("pip_extra_index_urls", "Extra indexes", "separated by spaces", unparse=" ".join),
            Field("pip_trusted_hosts", "Trusted hosts", "pip.example.com", unparse=" ".join),
        ),
        Section(
            "Resources",
            "Reserved for the entrypoint itself. Its tasks and actors ask for their own.",
            Field("num_cpus", "CPUs", "0"),
            Field("num_gpus", "GPUs", "0"),
            Field("memory", "Memory", "such as 4Gi"),
            Field(
                "resources",
                "Custom",
                "such as TPU=1",
                parse=partial(typed_text.parse_variables, field="resources"),
                unparse=typed_text.format_variables,
                is_multiline=True,
            ),
        ),
    ]


def _notebook_folder() -> str:
    """Jupyter starts a kernel there, but ``%cd`` may have moved it since."""
    notebook = Path(os.environ.get("JPY_SESSION_NAME", ""))
    is_elsewhere = (
        notebook.is_absolute() and notebook.is_file() and not notebook.parent.samefile(".")
    )
    return str(notebook.parent) if is_elsewhere else "."


def _summary(folder: str | None, spec: JobSpec) -> str:
    if folder is None or "://" in folder or (path := local_path(folder, Path.cwd())).is_file():
        return ""
    entries = list_folder(path, spec.excludes, "working_dir")
    return f"{format_count(len(entries), 'file')}, {format_size(sum(e.size for e in entries))}"
