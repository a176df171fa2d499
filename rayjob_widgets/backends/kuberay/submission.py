"""Takes a job from its spec to a RayJob, and its files to wherever they must go."""

import asyncio
import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rayjob_widgets.backends.base import Progress, ignore_progress
from rayjob_widgets.backends.kuberay import admission, creation, endings, job_secrets, manifest
from rayjob_widgets.backends.kuberay.api import KubeApi
from rayjob_widgets.backends.kuberay.dashboards import Dashboards
from rayjob_widgets.backends.kuberay.deferred_upload import KEEP_RUNNING, DeferredUpload
from rayjob_widgets.backends.kuberay.job_state import status_of
from rayjob_widgets.backends.kuberay.manifest import Delivery, Plan
from rayjob_widgets.backends.kuberay.objects import Json
from rayjob_widgets.backends.packing import pack_files
from rayjob_widgets.errors import InvalidInputError, RayJobError
from rayjob_widgets.spec import kube_names
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.placement import Placement
from rayjob_widgets.spec.runtime_env import Prepared, scratch_folder
from rayjob_widgets.status import JobStatus, Phase

_logger = logging.getLogger(__name__)
# By uid. Held here, since a job's files must be delivered even if its client is dropped.
_uploads: dict[str, tuple[DeferredUpload, "asyncio.Task[None]"]] = {}


class Submitter:
    def __init__(self, api: KubeApi, dashboards: Dashboards, address: str) -> None:
        self._api, self._dashboards, self._address = api, dashboards, address

    async def submit(
        self, spec: JobSpec, base: Path, progress: Progress, placement: Placement
    ) -> JobStatus:
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(scratch_folder()))
            plan, prepared = await self._plan(spec, base, scratch, progress, placement)
            await creation.try_out(self._api, plan.rayjob, plan.secret)
            if plan.delivery is Delivery.UPLOAD_FIRST:
                ray = await self._dashboards.find(placement.existing_cluster)
                await ray.submitter.upload(prepared, progress)
            rayjob = await creation.create(self._api, plan.rayjob, plan.secret, progress)
            job_secrets.remember(rayjob, plan.request, plan.secret)
            status = status_of(rayjob, self._address)
            if plan.delivery is Delivery.UPLOAD_LATER:
                deadline = placement.deadline_seconds
                upload = DeferredUpload(self._api, self._dashboards, plan, prepared, deadline)
                _start(upload, status, stack.pop_all())
        return with_upload_step(status)

    async def manifest(self, spec: JobSpec, base: Path, placement: Placement) -> Json:
        with scratch_folder() as scratch:
            plan, _ = await self._plan(spec, base, Path(scratch), ignore_progress, placement)
        return plan.rayjob

    async def submit_copy(self, original: Json, progress: Progress) -> JobStatus:
        rayjob, secret = await creation.copy_of(self._api, original)
        await creation.try_out(self._api, rayjob, secret)
        return status_of(await creation.create(self._api, rayjob, secret, progress), self._address)

    async def _plan(
        self, spec: JobSpec, base: Path, scratch: Path, progress: Progress, placement: Placement
    ) -> tuple[Plan, Prepared]:
        if spec.submission_id:
            kube_names.rayjob(spec.submission_id, "submission_id")
        placement, existing = await admission.admit(self._api, spec, placement)
        prepared = await pack_files(spec, base, scratch, progress)
        if not existing and prepared.uploaded_earlier:
            raise InvalidInputError(
                "These files were uploaded to another cluster. Give their folder.", "working_dir"
            )
        return manifest.plan(spec, prepared, placement, self._api.namespace, existing), prepared


def with_upload_step(status: JobStatus) -> JobStatus:
    """``status``, with what this kernel is doing for the job if it waits for that."""
    upload, _ = _uploads.get(status.raw["uid"], (None, None))
    if upload is None or status.phase not in {Phase.QUEUED, Phase.STARTING}:
        return status
    if upload.is_pending:
        is_ready = status.raw.get("jobDeploymentStatus") in {"Waiting", "Running"}
        step = upload.step or ("The cluster is ready." if is_ready else status.reason)
        return replace(status, reason=f"{step} {KEEP_RUNNING}")
    return replace(status, reason="Ray is setting up the job.")


def _start(upload: DeferredUpload, status: JobStatus, files: ExitStack) -> None:
    uid = status.raw["uid"]

    def give_up(error: RayJobError) -> None:
        reason = f"The files could not be uploaded, so the RayJob was deleted. {error}"
        endings.remember(status, Phase.FAILED, reason)

    async def run() -> None:
        with files:
            try:
                await upload.run(uid, give_up)
            finally:
                del _uploads[uid]

    _uploads[uid] = upload, asyncio.create_task(run())
    _logger.warning("%s has over 1 MB of files. %s", status.job_id, KEEP_RUNNING)
