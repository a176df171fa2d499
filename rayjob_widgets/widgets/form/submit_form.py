"""The form that describes a job and submits it."""

import asyncio
import os
import time
from concurrent.futures import Future
from functools import partial
from html import escape
from pathlib import Path

import traitlets

from rayjob_widgets.client.async_client import require_spec
from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.client_arguments import ClientOrCluster, client_and_cluster
from rayjob_widgets.client.job import Job
from rayjob_widgets.client.job_client import JobClient, async_client
from rayjob_widgets.client.kuberay_client import KubeRayClient, async_kuberay
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.client.submit.variant import Variant
from rayjob_widgets.model.errors import (
    InvalidInputError,
    RayJobError,
    UnauthorizedError,
    UnreachableError,
)
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.editing import as_fields
from rayjob_widgets.spec.export.job_file import read_settings
from rayjob_widgets.spec.job_spec import JobSpec, load
from rayjob_widgets.spec.local_files import local_path
from rayjob_widgets.spec.sweep import Trials
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.base import JobWidget
from rayjob_widgets.widgets.core.deferred import set_visible
from rayjob_widgets.widgets.core.hosted import Message
from rayjob_widgets.widgets.form.cluster_choices import Choice
from rayjob_widgets.widgets.form.cluster_section import ClusterSection
from rayjob_widgets.widgets.form.code_section import CodeSection
from rayjob_widgets.widgets.form.field import Field
from rayjob_widgets.widgets.form.labels import in_labels
from rayjob_widgets.widgets.form.options import Options
from rayjob_widgets.widgets.form.review import Review, rest_after
from rayjob_widgets.widgets.form.spec_fields import SpecFields
from rayjob_widgets.widgets.form.target_picker import SETTLE_SECONDS, TargetPicker
from rayjob_widgets.widgets.status.warm_cluster_bar import WarmClusterBar

_CANCELLED = "Cancelled. If the request had already left, the job is in the list."
_NO_GRID = "This sweep's trials are a list, which the form cannot hold. It has the first trial."
_ANSWERS_AGAIN = "The last submit failed, but the cluster answers now. The error was: {}"
# Longer than an answer from the cluster is reused for.
_RECOVERY_SECONDS = 4.5
_TIDIED = "The pasted text is now a plain command."
_SAME_GESTURE_SECONDS = 1.0


class SubmitForm(JobWidget):
    """A form for one job. ``spec`` is its value, and ``job`` is the last job it submitted.

    Args:
        client: Where jobs go: a client, or codeflare-sdk's ``Cluster``.
        spec: Fills in the form.

    Raises:
        InvalidInputError: An argument is of the wrong kind.

    Example:
        >>> form = SubmitForm(client, JobSpec("python train.py", working_dir="."))
        >>> form
    """

    _client = traitlets.Instance(JobClient, allow_none=True)
    _offers_other_clusters = False

    def __init__(self, client: ClientOrCluster, spec: JobSpec | None = None) -> None:
        is_left_open = client is None and self._offers_other_clusters
        first = None if is_left_open else Choice(*client_and_cluster(client, "SubmitForm"))
        super().__init__("rjw-form")
        self._fields = SpecFields()
        self._cluster = ClusterSection()
        self._code = CodeSection(self._review_soon, self._on_load, self._on_save)
        self._warm = WarmClusterBar(self._act)
        self._picker = TargetPicker(
            first, self._on_target, self._warm, offers_others=self._offers_other_clusters
        )
        general, *sections = self._fields.sections
        self._options = Options([general, self._cluster, *sections, self._code], self._on_move)
        self._review = Review(self._fields, self._cluster, self._options)
        self._submit = parts.button("Submit", self._on_submit, "mod-primary rjw-submit")
        self._cancel_button = parts.button("Cancel", self._on_cancel)
        set_visible(self._cancel_button, False)
        self._submitting: Future[None] | None = None
        self._failed_at = self._unread_until = 0.0
        entrypoint = self._fields.entrypoint
        self._lay_out(
            self._picker,
            parts.box("rjw-row rjw-top", entrypoint, self._options.opener, self._submit),
            self._options,
            self._options.summary,
            self._review.inputs_offer,
            self._review.volume_offer,
            self._review.cluster_remarks,
            parts.box("rjw-row rjw-indent", self._feedback, self._cancel_button),
        )
        if spec is None:
            self._fields.write_defaults()
        else:
            self.spec = spec
        for field in [*self._fields.by_name.values(), *self._cluster.fields]:
            parts.on_edit(field.input, self._on_edit)
            parts.on_edit(field.remarks, self._options.summarize)
        parts.on_edit(entrypoint.input, self._take_pasted)
        self._cluster.watch(self._on_edit)
        self._on_target()

    @property
    def spec(self) -> JobSpec:
        """The form's job, or its sweep's first. Raises ``InvalidInputError`` if it has none."""
        return self._fields.read()

    @spec.setter
    @parts.on_loop
    def spec(self, spec: JobSpec) -> None:
        self._fields.write(require_spec(spec))
        self._review_soon()

    def _edit(self, spec: JobSpec, trials: Trials | None = None) -> None:
        self._fields.write(spec, trials)
        self._review_soon()
        self._fields.entrypoint.input.focus()

    async def _edit_job(self, job: AsyncJob, variant: Variant) -> None:
        """Fill in all that the job was submitted with, and say what is not known of that."""
        spec, status = variant.of_spec(as_fields(await job.spec())), job.status
        request = await job.request()
        placement = variant.of_placement(request.placement)
        self._edit(spec, trials := request.trials)
        cluster = placement.existing_cluster if placement else status.rayjob.existing_cluster
        warning = _NO_GRID if trials and trials.as_grid() is None else None
        if not self._picker.choose_cluster(status, cluster, is_local=job.is_local):
            warning = f"This job ran on {status.address}, which is not under Run on."
        elif self._makes_cluster:
            self._cluster.write(placement or Placement(queue=status.rayjob.queue))
            if placement is None:
                warning = "This job's cluster settings are not on record. Fill in New cluster."
            elif variant.taint or variant.remedy:
                warning = f"The form has the change. Stop {status.job_id}, and then press Submit."
        self._feedback.value = parts.warning_html(warning) if warning else ""

    def _on_edit(self) -> None:
        if isinstance(self._error, InvalidInputError):
            self._clear_error()
        self._review_soon()

    def _on_move(self) -> None:
        """The user has opened or closed a section."""
        self._offer_choices_soon()
        if self._options.shows(self._code):
            self._review_soon()

    def _on_press(self, key: str) -> None:
        if field := self._field_with(key):
            self._lead_to(field)

    def _shows(self, subject: str) -> bool:
        return self._warm.shows(subject)

    def _field_with(self, key: str) -> Field | None:
        return next((field for field in self._active_fields() if field.key == key), None)

    def _lead_to(self, field: Field) -> None:
        self._options.reveal(field)
        field.input.focus()
        self._clicks.post({"focus": field.key})  # A field that was just sent is not drawn yet.

    def _take_pasted(self) -> None:
        if pasted := self._fields.take_pasted():
            done = "The pasted text is now in its fields." if pasted.fields else _TIDIED
            self._feedback.value = parts.warning_html(" ".join([done, *pasted.notes]))
            # Pressing Submit also leaves the field, and a note must be read first.
            pause = _SAME_GESTURE_SECONDS if pasted.notes else 0
            self._unread_until = time.monotonic() + pause

    async def _load_file(self, source: str) -> None:
        path, warnings = await asyncio.to_thread(local_path, source, Path.cwd()), list[str]()
        if (settings := await asyncio.to_thread(read_settings, path)) is not None:
            self._fields.add({"runtime_env": settings})
            return
        spec = await asyncio.to_thread(load, JobSpec, path, warnings.append)
        self._edit(as_fields(spec) if warnings else spec)
        self._feedback.value = "".join(map(parts.warning_html, warnings))

    def _on_load(self, source: str) -> None:
        async def fill_in() -> None:
            if source.endswith((".yaml", ".yml", ".json")) or os.sep in source:
                await self._load_file(source)
            elif source and self._client:
                await self._edit_job(await async_client(self._client).job(source), Variant())
            else:
                raise InvalidInputError("Give the path of a YAML or JSON file, or the id of a job.")

        self._act(fill_in)

    def _on_browser_message(self, message: Message) -> None:
        if "wants_code" in message:
            self._act(partial(self._send_code, message))
        elif "draft" not in message:
            super()._on_browser_message(message)
        elif field := self._field_with(message["field"]):
            field.take_draft(message["draft"])
            self._review_soon()

    @parts.on_loop
    def _on_target(self) -> None:
        choice = self._picker.choice
        self._client = choice.client if choice else None
        self._options.offer(self._cluster, self._makes_cluster)
        self._clear_error()
        for field in self._cluster.fields:
            field.check()
        watch = partial(self._picker.watch_connection, self._clicks.visibility, self._on_answer)
        self._run("connection", watch)
        self._run("places", self._offer_places)
        self._cluster.offer({})
        self._offer_choices_soon()
        self._review_soon()

    def _on_answer(self) -> None:
        is_later = time.monotonic() > self._failed_at + _RECOVERY_SECONDS
        if isinstance(self._error, UnreachableError) and is_later:
            notice = parts.warning_html(_ANSWERS_AGAIN.format(self._error))
            self._clear_error()
            self._feedback.value = self._feedback.value or notice

    async def _offer_places(self) -> None:
        if isinstance(self._client, KubeRayClient):
            client = async_kuberay(self._client)
            with ignoring(RayJobError):  # The picker shows that the connection fails.
                self._cluster.offer_places(await client.queues(), await client.profiles())
                self._options.summarize()

    def _offer_choices_soon(self) -> None:
        async def offer(client: KubeRayClient) -> None:
            with ignoring(RayJobError):
                self._cluster.offer(await async_kuberay(client).offers())

        self._cancel("choices")
        if isinstance(self._client, KubeRayClient) and self._options.shows(self._cluster):
            self._run("choices", partial(offer, self._client))

    @property
    def _makes_cluster(self) -> bool:
        return bool(self._picker.choice and self._picker.choice.makes_cluster)

    def _placement(self) -> Placement | None:
        if self._makes_cluster:
            return self._cluster.placement
        choice = self._picker.choice
        return choice.placement if choice else None

    def _active_fields(self) -> list[Field]:
        cluster_fields = self._cluster.fields if self._makes_cluster else ()
        return [*self._fields.by_name.values(), *cluster_fields]

    def _review_soon(self, pause: float = SETTLE_SECONDS) -> None:
        self._run("review", partial(self._keep_reviewing, pause))

    async def _keep_reviewing(self, pause: float) -> None:
        """Goes on while there are problems whose cause may be a file, or the cluster."""
        await asyncio.sleep(pause)
        self._options.summarize()
        while True:
            began = time.monotonic()
            may_change = await self._review.run(self._picker.choice)
            if self._options.shows(self._code):
                await self._show_code()
            if not may_change:
                return
            await self._clicks.visibility.pause(rest_after(time.monotonic() - began))

    async def _show_code(self) -> None:
        try:
            await self._code.show(*self._fields.read_request(), self._client, self._placement())
        except InvalidInputError as error:
            self._code.show_error(error)

    async def _send_code(self, request: Message) -> None:
        await self._show_code()
        self._clicks.post({**request, "code": self._code.text})

    def _on_save(self) -> None:
        async def save() -> None:
            await self._show_code()
            self._code.save()
            self._review.forget_folder()
            self._review_soon()

        self._act(save)

    def _on_submit(self) -> None:
        if self._submit.disabled or time.monotonic() < self._unread_until:
            return
        self._feedback.value = ""
        if invalid := [field for field in self._active_fields() if not field.check()]:
            self._lead_to(invalid[0])
            return
        try:
            (spec, trials), placement = self._fields.read_request(), self._placement()
            if (client := self._client) is None:
                raise InvalidInputError("Connect to a cluster first.")
        except InvalidInputError as error:
            self._show_error(error)
            return
        self._set_busy(True)
        self._submitting = self._act(partial(self._submit_job, client, spec, placement, trials))
        self._submitting.add_done_callback(lambda _: self._set_busy(False))

    async def _submit_job(
        self, client: JobClient, spec: JobSpec, placement: Placement | None, trials: Trials | None
    ) -> None:
        try:
            feedback = Feedback(self._show_progress, repeats_checks=False)
            submit = async_client(client).submit
            job = Job(await submit(spec, Path.cwd(), feedback, placement, trials))
        except asyncio.CancelledError:
            self._feedback.value = _CANCELLED
            raise
        finally:
            self._review.forget_folder()  # Files may have changed since the last look.
            self._review_soon(0)  # An error goes with its cause only if a review has seen both.
        self._picker.token_row.want(self, None)
        self._options.set_open(False)  # They would push the job's log off the screen.
        self._feedback.value = f'<div class="rjw-done">Submitted {escape(job.id)}.</div>'
        await self._set_off_loop("job", job)

    def _on_cancel(self) -> None:
        if self._submitting:
            self._submitting.cancel()

    @parts.on_loop
    def _set_busy(self, is_busy: bool) -> None:
        self._submit.disabled = is_busy
        set_visible(self._cancel_button, is_busy)

    def _show_error(self, error: Exception) -> None:
        self._failed_at = time.monotonic()
        if isinstance(error, UnauthorizedError) and self._client:
            self._picker.token_row.want(self, async_client(self._client))
        name = getattr(error, "field", None)
        field = next((active for active in self._active_fields() if active.name == name), None)
        field = field or self._fields.field_for(name)
        if field is None:
            super()._show_error(error)
        else:
            self._feedback.value = ""
            field.show_error(error)
            self._options.reveal(field)

    def _error_html(self, error: Exception) -> str:
        return parts.error_html(in_labels(error, {}))
