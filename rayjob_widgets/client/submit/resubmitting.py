"""Runs a job again, with its files as they were or as they are."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.backends.packing import scan_files, scan_inputs
from rayjob_widgets.client.clusters.target import FixedTarget, Target
from rayjob_widgets.client.connection import connection_to
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.client.submit import submitting
from rayjob_widgets.client.submit.submitting import Feedback, Submitted
from rayjob_widgets.client.submit.variant import Variant
from rayjob_widgets.client.sweeps.plan import lowered
from rayjob_widgets.model.errors import (
    InvalidInputError,
    NoListenerError,
    RayJobError,
    UploadGoneError,
)
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.sweep_facts import Retry
from rayjob_widgets.runs.request import Request, has_secrets, restored
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec.calls.package import packages_in_use
from rayjob_widgets.spec.checks.job import ALREADY_PACKED, unused_params
from rayjob_widgets.spec.cluster.placement import placement_of
from rayjob_widgets.spec.inputs.input import Input
from rayjob_widgets.spec.job_fields import CALL_COMMAND, command_of, setting
from rayjob_widgets.spec.job_files import input_label
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.lowering import with_params
from rayjob_widgets.spec.params import clean_params
from rayjob_widgets.spec.upload.survey import Tally
from rayjob_widgets.tracing import ignoring

Files = Literal["current", "original"]

_TIMEOUT_SECONDS = 5
_USE_CURRENT = 'resubmit(files="current") runs them as they are now.'

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Resubmitter:
    watcher: Watcher
    # Known if the job was submitted through the handle that asks.
    own_request: Request | None
    # For a job of a local cluster: where it can run again.
    local: Target[Backend] | None
    # For a sweep: the only trials to run.
    retry: Retry | None = None
    # The checkpoint that the new job starts from, or its folder on a volume.
    resumed: Input | str | None = None

    async def request(self) -> Request:
        """What was asked for: from memory, else from the run's record, else from the cluster."""
        if self.own_request:
            return self.own_request
        backend, status = self.watcher.backend, self.watcher.status
        if (on_record := RunStore(is_strict=True).request(status)) is None:
            request = Request(await self._spec_on_cluster(), None, None)
        else:
            on_cluster = None
            if has_secrets(on_record):
                with ignoring(RayJobError, TimeoutError):
                    async with asyncio.timeout(_TIMEOUT_SECONDS):
                        on_cluster = await backend.spec_of(status)
            request = restored(on_record, on_cluster)
        return replace(request, placement=request.placement or placement_of(status))

    async def _spec_on_cluster(self) -> JobSpec:
        try:
            return await self.watcher.backend.spec_of(self.watcher.status)
        except NoListenerError as error:
            if not self.watcher.means_gone(error):
                raise
            raise NoListenerError(
                f"The record of {self.watcher.status.job_id!r} has no spec, and its local cluster "
                "has ended. Submit the job again from its code."
            ) from None

    async def params(self) -> dict[str, Any]:
        store = RunStore(is_strict=True)
        on_record = None if self.own_request else store.request(self.watcher.status)
        described = on_record.params if on_record else None
        # A request that was read back from the cluster has its parameters filled in.
        was_ours = self.own_request or (on_record and on_record.base)
        if (trial := self.watcher.status.trial) and not was_ours:
            described = trial.params
        return dict((await self.request()).spec.params if described is None else described)

    async def run(self, files: Files | None, feedback: Feedback) -> Submitted:
        if _chosen(files, self.own_request) == "current":
            return await self._run_current(feedback)
        return await self._run_original(feedback, is_chosen=files is not None)

    async def run_with(
        self, params: Mapping[str, Any], files: Files | None, feedback: Feedback
    ) -> Submitted:
        """Run it with some of its parameters changed."""
        request = await self.request()
        spec = with_params(request.spec, clean_params(params))
        if isinstance(spec.entrypoint, str) and spec.entrypoint.startswith(CALL_COMMAND):
            raise InvalidInputError(ALREADY_PACKED, "params")
        if unused := unused_params(spec, request.base or Path.cwd()):
            raise InvalidInputError(f"The command has no {{{unused[0]}}} to replace.", "params")
        if _chosen(files, self.own_request) == "original" and _has_uploads(spec):
            changed = await self.changed_files(feedback)
            if changed is None or changed.count:
                raise InvalidInputError(
                    "Other parameters need the job's files from here, and these may have changed. "
                    'Pass files="current" to run them as they are now.',
                    "files",
                )
        return await self._submit(replace(request, spec=spec), feedback)

    async def run_variant(self, variant: Variant, feedback: Feedback) -> Submitted:
        """Submit a changed job to the same place, with the files as they are now."""
        request = await self.request()
        spec, placement = variant.of_spec(request.spec), variant.of_placement(request.placement)
        return await self._submit(replace(request, spec=spec, placement=placement), feedback)

    async def _run_current(self, feedback: Feedback) -> Submitted:
        request = await self.request()
        if request.base is None and _has_uploads(request.spec):
            raise InvalidInputError(
                "This job was not submitted from here, so its folder is not known. Run its "
                'own files with files="original", or submit a spec that names a folder.',
                "files",
            )
        return await self._submit(request, feedback)

    async def _run_original(self, feedback: Feedback, *, is_chosen: bool) -> Submitted:
        watcher, changed = self.watcher, await self.changed_files(feedback)
        if self.resumed and changed and not changed.count:
            return replace(await self._submit(await self.request(), feedback), request=None)
        try:
            submitted = await self._rerun(feedback)
        except RayJobError as error:
            if not (isinstance(error, UploadGoneError) or watcher.means_gone(error)):
                raise
            if changed and changed.count:
                raise UploadGoneError(
                    "The cluster no longer has this job's files, and they have changed here: "
                    f"{changed}. {_USE_CURRENT}"
                ) from None
            request = await self.request()
            if changed is None and command_of(request.spec).startswith(CALL_COMMAND):
                raise UploadGoneError(
                    "The cluster no longer has this job's code, which an earlier kernel packed. "
                    "Run its cell again."
                ) from None
            if changed is None and _has_uploads(request.spec):
                raise UploadGoneError(
                    "The cluster no longer has this job's files, and their folder cannot be read "
                    "from here. Submit the job again from its folder."
                ) from None
            # Like any run of the original files, it runs those again by default.
            return replace(await self._submit(request, feedback), request=None)
        if changed and changed.count and not is_chosen:
            feedback.warn(
                f"This runs the job's original files. They have changed since: {changed}. "
                f"{_USE_CURRENT}"
            )
        return submitted

    async def has_original_files(self, *, resume: bool) -> bool:
        if resume and _has_own_cluster(self.watcher.status):
            return False
        try:
            backend = connection_to(self.watcher.backend.endpoint).backend
            return await backend.has_files(self.watcher.status.on_ray())
        except RayJobError as error:
            _logger.debug("The cluster did not give the job's files: %s", error)
            return not (isinstance(error, UploadGoneError) or self.watcher.means_gone(error))

    async def _rerun(self, feedback: Feedback) -> Submitted:
        """Runs what the cluster has of the job."""
        status, backend = self.watcher.status, self.watcher.backend
        if not self.resumed:
            connection = connection_to(backend.endpoint)
            return await submitting.rerun(connection, status, feedback.progress, self.retry)
        if _has_own_cluster(status):
            raise UploadGoneError("The job's files went with its cluster.")
        request = replace(await self.request(), spec=await backend.spec_of(status), base=None)
        return replace(await self._submit(request, feedback), request=None)

    async def _submit(self, request: Request, feedback: Feedback) -> Submitted:
        if self.watcher.status.namespace and request.placement is None:
            raise InvalidInputError(
                "This job was not submitted from here, so its cluster's settings are in its "
                "RayJob alone. Submit job.spec, and give the cluster."
            )
        if request.trials:
            facts = self.watcher.status.sweep
            retry = self.retry or (facts.retry if facts else None)
            request = replace(request, trials=replace(request.trials, retry=retry))
        elif self.retry:
            raise InvalidInputError(
                "This sweep was not submitted from here. Submit its failed trials as a new sweep."
            )
        return await submitting.submit(
            self.local or FixedTarget(self.watcher.backend.endpoint),
            replace(request, spec=replace(request.spec, submission_id=None), resumed=self.resumed),
            replace(feedback, repeats_checks=False),
        )

    async def changed_files(self, feedback: Feedback) -> Tally | None:
        """What differs from the submit's files now. None if that cannot be known."""
        before = await asyncio.to_thread(RunStore().hashes, self.watcher.status)
        with ignoring(RayJobError), packages_in_use():
            if before is not None and (request := await self.request()).base:
                spec, _ = await asyncio.to_thread(
                    lowered, request, request.base, is_local=self.watcher.is_ephemeral
                )
                files = await scan_files(spec, request.base, feedback.progress)
                inputs = await scan_inputs(spec, request.base, feedback.progress)
                # An earlier job's outputs cannot have changed.
                fixed = map(input_label, spec.inputs.keys() - inputs.keys())
                now = replace(files, inputs=inputs).hashes | {n: before.get(n, "") for n in fixed}
                changed = Tally()
                for name in sorted({name for name, _ in before.items() ^ now.items()}):
                    # Jupyter saves the open notebook all the time, with its outputs.
                    if not name.endswith(".ipynb") or name.rpartition("/")[2] in command_of(spec):
                        changed.add(name)
                return changed
        return None


def _chosen(files: Files | None, own_request: Request | None) -> Files:
    if files not in {None, "current", "original"}:
        raise InvalidInputError('files takes "current" or "original".', "files")
    return files or ("current" if own_request else "original")


def _has_own_cluster(status: JobState) -> bool:
    return bool(status.namespace and not status.rayjob.existing_cluster)


def _has_uploads(spec: JobSpec) -> bool:
    places = filter(None, [setting(spec, "working_dir"), *setting(spec, "py_modules")])
    is_sent = (place.startswith("gcs://") or "://" not in place for place in places)
    return bool(spec.inputs) or any(is_sent)
