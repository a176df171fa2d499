"""Takes a job from its spec to a RayJob, and its files to wherever they must go."""

import base64
import logging
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from rayjob_widgets.backends.base import OnSending, Progress, Submission, ignore_progress
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, with_retries
from rayjob_widgets.backends.kuberay.api.objects import CLUSTER_LABEL, Json, dig, name_of
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards
from rayjob_widgets.backends.kuberay.direct_jobs import DirectJobs
from rayjob_widgets.backends.kuberay.manifest import rayjob_manifest, submitter_pod
from rayjob_widgets.backends.kuberay.manifest.job_secrets import JobSecrets
from rayjob_widgets.backends.kuberay.manifest.rayjob_manifest import FileRoute, Plan
from rayjob_widgets.backends.kuberay.manifest.stored_spec import payload_in, request_in
from rayjob_widgets.backends.kuberay.memory import NamespaceMemory
from rayjob_widgets.backends.kuberay.status.rayjob_status import status_of
from rayjob_widgets.backends.kuberay.submit import admission, copying, creation, ray_auth
from rayjob_widgets.backends.kuberay.submit.deferred_upload import KEEP_RUNNING, DeferredUpload
from rayjob_widgets.backends.packing import pack_files, resubmission
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.rayjob_runner.protocol import RESUME_KEY
from rayjob_widgets.spec.cluster import kube_names
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.inputs.input import Input
from rayjob_widgets.spec.job_files import JobFiles, Packed, scratch_folder, uploads_in
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.tracing import ignoring

# Smaller files are packed quickly, and may fit in a Secret, which needs no dashboard.
_LARGE_BYTES = 10 * 1000**2

_logger = logging.getLogger(__name__)


class RayJobSubmitter:
    def __init__(
        self,
        api: KubeApi,
        dashboards: Dashboards,
        secrets: JobSecrets,
        memory: NamespaceMemory,
        direct: DirectJobs,
        address: str,
    ) -> None:
        self._api, self._dashboards, self._address = api, dashboards, address
        self._secrets, self._memory, self._direct = secrets, memory, direct

    async def submit(self, submission: Submission) -> JobState:
        spec, files, progress = submission.spec, submission.files, submission.progress
        admit = partial(self._admit, spec, submission.placement or Placement())
        placement, existing = await with_retries(admit, progress)
        if existing:
            bare = rayjob_manifest.plan(
                spec, Packed(files, []), placement, self._api.namespace, existing
            )
            if await self._is_blocked(bare.rayjob, progress):
                return await self._direct.submit(submission)
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(scratch_folder()))
            plan, packed = await self._plan(spec, files, placement, existing, scratch, progress)
            await self._dry_run(plan.rayjob, plan.secret, progress)
            if existing:
                await self._send_inputs(
                    plan.request, files.inputs.values(), name_of(existing), progress
                )
            if plan.file_route is FileRoute.UPLOAD_FIRST:
                ray = await self._dashboards.await_start(placement.existing_cluster or "", progress)
                names = uploads_in(packed.files.runtime_env)
                await ray.submitter.upload(names, packed.packages, progress)
            await submission.on_sending(name_of(plan.rayjob), packed.files)
            status = await self._create(plan.rayjob, plan.secret, plan.request, progress)
            if plan.file_route is not FileRoute.UPLOAD_LATER:
                return status
            return self._defer(plan, packed, status, stack.pop_all())

    async def manifest(self, spec: JobSpec, files: JobFiles, placement: Placement) -> Json:
        placement, existing = await self._admit(spec, placement)
        with scratch_folder() as scratch:
            plan, _ = await self._plan(
                spec, files, placement, existing, Path(scratch), ignore_progress
            )
        return plan.rayjob

    async def submit_copy(
        self, original: Json, progress: Progress, on_sending: OnSending
    ) -> JobState:
        rayjob, secret = await copying.copy_of(self._api, original)
        payload, request = payload_in(rayjob, secret), request_in(rayjob, secret)
        cluster = dig(rayjob, "spec", "clusterSelector", CLUSTER_LABEL)
        if cluster:
            deadline = rayjob["spec"].get("activeDeadlineSeconds")
            placement = Placement(cluster, deadline_seconds=deadline)
            await with_retries(partial(admission.existing_cluster, self._api, cluster), progress)
            if await self._is_blocked(rayjob, progress):
                await self._upload_from(secret, payload, cluster, progress)
                spec = job_info.spec_of(request)
                return await self._direct.submit(
                    await resubmission(spec, placement, progress, on_sending)
                )
        if cluster:
            await self._send_inputs(
                {"metadata": request["metadata"] | {RESUME_KEY: ""}}, (), cluster, progress
            )
        if payload:
            needed = uploads_in(request["runtime_env"])
            brought = [*payload["packages"], *payload["inline"]]
            if elsewhere := [name for name in needed if name not in brought]:
                await (await self._dashboards.find(cluster)).submitter.upload(
                    elsewhere, [], progress
                )
        if rayjob_manifest.is_ours(original):
            await self._fit(rayjob, progress)
        await self._dry_run(rayjob, secret, progress)
        await on_sending(name_of(rayjob), None)
        return await self._create(rayjob, secret, request, progress)

    async def _admit(self, spec: JobSpec, placement: Placement) -> tuple[Placement, Json | None]:
        if spec.submission_id:
            kube_names.rayjob(spec.submission_id, "submission_id")
        return await admission.admit(self._api, spec, placement)

    async def _is_blocked(self, rayjob: Json, progress: Progress) -> bool:
        return await with_retries(
            partial(creation.is_blocked_by_kueue, self._api, rayjob), progress
        )

    async def _fit(self, rayjob: Json, progress: Progress) -> None:
        """Change in ``rayjob`` what depends on the platform."""
        for step in (ray_auth.choose_mode, submitter_pod.fit_security):
            await with_retries(partial(step, self._api, rayjob), progress)

    async def _dry_run(self, rayjob: Json, secret: Json | None, progress: Progress) -> None:
        await with_retries(partial(creation.dry_run, self._api, rayjob, secret), progress)

    async def _send_inputs(
        self, request: Json, inputs: Iterable[Input], cluster: str, progress: Progress
    ) -> None:
        if job_info.inputs_of(request):
            ray = await self._dashboards.await_start(cluster, progress)
            await ray.submitter.inputs.send(request, inputs, progress)

    async def _upload_from(
        self, secret: Json | None, payload: Json | None, cluster: str, progress: Progress
    ) -> None:
        """Give the cluster the packages that would have travelled with the RayJob."""
        ray = await self._direct.require_dashboard(cluster, progress)
        names = dig(payload, "packages") or []
        with scratch_folder() as scratch:
            packages = [Path(scratch, Path(name).name) for name in names]
            for number, package in enumerate(packages):
                package.write_bytes(base64.b64decode(dig(secret, "data", f"package-{number}")))
            await ray.submitter.upload(names, packages, progress)

    async def _plan(
        self,
        spec: JobSpec,
        files: JobFiles,
        placement: Placement,
        existing: Json | None,
        scratch: Path,
        progress: Progress,
    ) -> tuple[Plan, Packed]:
        if not existing:
            admission.require_local_files(spec, files)
        skip = await self._already_uploaded(files, placement.existing_cluster, progress)
        packed = await pack_files(files, scratch, progress, skip)
        plan = rayjob_manifest.plan(spec, packed, placement, self._api.namespace, existing)
        await self._fit(plan.rayjob, progress)
        return plan, packed

    async def _already_uploaded(
        self, files: JobFiles, cluster: str | None, progress: Progress
    ) -> set[str]:
        large = [
            source.package_name for source in files.sources if source.survey.size > _LARGE_BYTES
        ]
        if cluster and large:
            with ignoring(RayJobError):  # The upload will say what is wrong, if one is needed.
                ray = await self._dashboards.find(cluster)
                return await ray.submitter.present(large, progress)
        return set()

    async def _create(
        self, rayjob: Json, secret: Json | None, request: Json, progress: Progress
    ) -> JobState:
        clock, asked_at = self._api.clock, loop_time()
        created = await creation.create(self._api, rayjob, secret, progress)
        self._secrets.remember(created, request, secret)
        clock.observe_creation(status_of(created, self._address, clock.now()).started_at, asked_at)
        return status_of(created, self._address, clock.now())

    def _defer(self, plan: Plan, packed: Packed, status: JobState, files: ExitStack) -> JobState:
        uid = status.rayjob.uid

        def give_up(error: RayJobError) -> None:
            self._memory.endings[uid] = replace(
                status,
                phase=Phase.FAILED,
                reason=f"The files could not be uploaded, so the RayJob was deleted. {error}",
                ended_at=self._api.clock.now(),
            )

        upload = DeferredUpload(self._api, self._dashboards, plan, packed, status, give_up)
        self._memory.upload_steps[uid] = upload.explain
        files.callback(self._memory.upload_steps.pop, uid)
        upload.start(files, status.job_id)
        _logger.warning("%s has inputs, or over 1 MB of files. %s", status.job_id, KEEP_RUNNING)
        return upload.explain(status, self._api, self._dashboards)
