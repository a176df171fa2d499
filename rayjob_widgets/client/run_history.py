"""Makes handles from run records, and finds their clusters again."""

import asyncio
from functools import partial

from rayjob_widgets.backends.base import Backend, Endpoint
from rayjob_widgets.backends.http.credentials import Credentials
from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.login import LoginSource
from rayjob_widgets.backends.kuberay.backend import NAMESPACE_PATH, KubeRayEndpoint
from rayjob_widgets.backends.ray.backend import RayEndpoint
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.clusters import ray_process
from rayjob_widgets.client.clusters.codeflare_cluster import codeflares_sign_in
from rayjob_widgets.client.clusters.sign_ins import sign_ins_at
from rayjob_widgets.client.clusters.target import Target
from rayjob_widgets.client.connection import Connection
from rayjob_widgets.client.handle.binding import Binding, Origin
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.runs.record import RunRecord
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec.inputs.names import JOB_SCHEME, JobOrigin


def job_from(record: RunRecord, local: Target[Backend] | None = None) -> AsyncJob:
    """``local`` is where a local job runs again: by default on its own cluster, or the shared."""
    if record.is_ephemeral:
        local = local or ray_process.running.get(record.status.address, ray_process.shared)
    origin = Origin(partial(_endpoint_of, record), local, is_from_record=True)
    return AsyncJob(Binding(record.status, origin))


async def find_run(origin: str, connection: Connection[Backend]) -> tuple[Watcher, Results]:
    """The job that an input names: its handle's, else one on record, else the cluster's."""
    job_id, address = origin.removeprefix(JOB_SCHEME), connection.backend.endpoint.address
    if isinstance(origin, JobOrigin):
        job: AsyncJob = origin.job._async  # noqa: SLF001 - Its class imports this module.
    elif records := await asyncio.to_thread(RunStore().with_id, job_id):
        job = job_from(min(records, key=lambda record: record.status.address != address))
    else:
        watcher = await connection.open(job_id)
        return watcher, connection.tracker.results(watcher)
    return job.binding.open(), job.results.open()


def _endpoint_of(record: RunRecord) -> Endpoint[Backend]:
    address = record.status.address
    sign_ins, local = sign_ins_at(address), ray_process.running.get(address)
    if known := sign_ins.submitter_of(record.status) or (local and local.endpoint):
        return known
    if latest := sign_ins.latest():
        return latest
    server, is_kuberay, namespace = address.rpartition(NAMESPACE_PATH)
    if is_kuberay and "/" not in namespace:
        return _namespace_endpoint(server, namespace)
    dashboard = Dashboard(address, Credentials(), use_proxy=not record.is_ephemeral)
    return RayEndpoint(dashboard, is_ephemeral=record.is_ephemeral)


def _namespace_endpoint(server: str, namespace: str) -> KubeRayEndpoint:
    if api_client := codeflares_sign_in():
        api = KubeApi(LoginSource(namespace, api_client=api_client))
        if api.login.server == server:
            return KubeRayEndpoint(api)
    return KubeRayEndpoint(KubeApi(LoginSource(namespace, server=server, may_be_anonymous=True)))
