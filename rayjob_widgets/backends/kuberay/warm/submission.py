"""Sends a job to its warm cluster: at once if that is up, and else when it is."""

import asyncio
import json
import logging
import secrets
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from rayjob_widgets.backends.base import Submission
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi, with_retries
from rayjob_widgets.backends.kuberay.api.objects import QUEUE_LABEL, Json, dig
from rayjob_widgets.backends.kuberay.dashboards import dashboard_discovery
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards, NoSuchClusterError
from rayjob_widgets.backends.kuberay.direct_jobs import as_direct
from rayjob_widgets.backends.kuberay.memory import NamespaceMemory
from rayjob_widgets.backends.kuberay.submit import admission
from rayjob_widgets.backends.kuberay.warm import manifest
from rayjob_widgets.backends.kuberay.warm.clusters import WarmClusters
from rayjob_widgets.backends.kuberay.warm.delivery import KEEP_RUNNING, WarmDelivery
from rayjob_widgets.backends.kuberay.warm.jobs import WarmJobs
from rayjob_widgets.backends.kuberay.warm.tickets import Ticket
from rayjob_widgets.backends.kuberay.warm.warm_rayjob import WarmRayJob
from rayjob_widgets.backends.packing import pack_files
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.backends.ray.job_request import job_request
from rayjob_widgets.model.errors import DuplicateJobError, RayJobError, UnreachableError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.remote.rayjob_runner.protocol import NONCE_KEY
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_fields import command_of
from rayjob_widgets.spec.job_files import Packed, scratch_folder
from rayjob_widgets.spec.job_id import new_job_id
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.tracing import ignoring

_NO_WAY = (
    "A warm cluster takes its jobs through its dashboard, to which there is no way from here. "
    "Submit from a workbench in {namespace}, ask for the right to use services/proxy there, or "
    "do not keep the cluster warm."
)

_logger = logging.getLogger(__name__)


def is_for_a_warm_cluster(placement: Placement | None) -> bool:
    return bool(
        placement and (placement.keeps_warm or manifest.name_in(placement.existing_cluster))
    )


class WarmSubmitter:
    def __init__(
        self, api: KubeApi, dashboards: Dashboards, memory: NamespaceMemory, jobs: WarmJobs
    ) -> None:
        self._api, self._dashboards, self._memory, self._jobs = api, dashboards, memory, jobs
        self._clusters = WarmClusters(api, dashboards)

    async def submit(self, submission: Submission) -> JobState:
        admit = partial(self._admit, submission.spec, submission.placement or Placement())
        name, placement, warm = await with_retries(admit, submission.progress)
        submission = replace(submission, placement=placement)
        if warm and warm.is_ready and (status := await self._send(submission, warm)):
            return status
        if not await dashboard_discovery.has_a_way(self._api):
            raise UnreachableError(_NO_WAY.format(namespace=self._api.namespace))
        admission.require_local_files(submission.spec, submission.files)
        return await self._defer(submission, name, placement)

    async def manifest(self, spec: JobSpec, placement: Placement) -> Json:
        name, placement, _ = await self._admit(spec, placement)
        history = await self._clusters.history(name)
        return (await self._clusters.manifest(name, placement, history))[0]

    async def _admit(
        self, spec: JobSpec, placement: Placement
    ) -> tuple[str, Placement, WarmRayJob | None]:
        """Returns the cluster's name, the settled placement, and its RayJob if it has one now."""
        if (name := manifest.name_in(placement.existing_cluster)) is None:
            placement, _ = await admission.admit(self._api, spec, placement)
            name = manifest.name_for(await self._api.user(), placement)
        return name, placement, await self._clusters.live(name)

    async def _send(self, submission: Submission, warm: WarmRayJob) -> JobState | None:
        """Returns None if the cluster is ending, or is not ready after all."""
        deadline = submission.placement.deadline_seconds if submission.placement else None
        place, has_begun = Placement(warm.cluster or "", deadline_seconds=deadline), False
        try:
            async with self._clusters.taking_a_job(warm, deadline):
                has_begun = True
                return await self._jobs.submit(replace(submission, placement=place))
        except RayJobError as error:
            is_passing = isinstance(error, UnreachableError | NoSuchClusterError) and not has_begun
            if not is_passing and await self._clusters.live(warm.cluster or ""):
                raise
            _logger.debug("The job has to wait for %s. %s", warm.name, error)
            return None

    async def _defer(self, submission: Submission, name: str, placement: Placement) -> JobState:
        spec, progress = submission.spec, submission.progress
        job_id = spec.submission_id or new_job_id(spec.name, command_of(spec))
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(scratch_folder()))
            packed = await pack_files(submission.files, scratch, progress)
            warm = await self._clusters.ensure(name, placement, progress)
            try:
                request, ticket = self._draft(
                    as_direct(spec, placement.deadline_seconds), job_id, packed, warm
                )
                status = self._jobs.status_of(ticket, warm)
                delivery = WarmDelivery(
                    self._api,
                    self._dashboards,
                    self._memory,
                    status=status,
                    ticket=ticket,
                    request=request,
                    packed=packed,
                    placement=placement,
                )
                await submission.on_sending(job_id, packed.files)
                await delivery.line_up(warm)
            except BaseException:
                with ignoring(RayJobError):
                    await asyncio.shield(self._clusters.withdraw_if_unused(warm))
                raise
            self._memory.upload_steps[ticket.uid] = delivery.explain
            stack.callback(self._memory.upload_steps.pop, ticket.uid)
            stack.callback(self._jobs.forget_listings)
            delivery.start(stack.pop_all(), name)
        _logger.warning("%s waits for the warm cluster %s. %s", job_id, name, KEEP_RUNNING)
        return delivery.explain(status, self._api, self._dashboards)

    def _draft(
        self, spec: JobSpec, job_id: str, packed: Packed, warm: WarmRayJob
    ) -> tuple[Json, Ticket]:
        """Returns what is to be sent to Ray, and the ticket that stands for it until then."""
        now, uid = self._api.clock.now(), secrets.token_hex(8)
        if any(other.job_id == job_id and other.is_waiting(now) for other in warm.tickets.values()):
            raise DuplicateJobError(
                f"A job {job_id!r} already waits for {warm.name}. Stop it, or choose another name."
            )
        request = job_request(spec, packed.files.runtime_env)
        queue = dig(warm.rayjob, "metadata", "labels", QUEUE_LABEL)
        wait = {"uid": uid, "queue": queue, "submitted": int(now.timestamp() * 1000)}
        request["metadata"][job_info.WAITED_KEY] = json.dumps(wait)
        if spec.submission_id:  # An earlier job may have had this id.
            request["metadata"][NONCE_KEY] = uid
        shown = job_info.masked(request)
        info = {key: shown[key] for key in ("entrypoint", "metadata")}
        return request, Ticket(uid, {**info, "submission_id": job_id}, now)
