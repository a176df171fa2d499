"""Finds the cluster and the job that the options mean."""

import asyncio
from argparse import Namespace

from rayjob_widgets.client import run_history
from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.clusters import environment
from rayjob_widgets.client.job_client import JobClient, async_client
from rayjob_widgets.client.kuberay_client import KubeRayClient
from rayjob_widgets.client.ray_client import RayJobClient
from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError, JobNotFoundError
from rayjob_widgets.runs.store import RunStore

_FOR_KUBERAY = ("cluster", "queue", "profile", "keep_warm")


def named_client(options: Namespace) -> JobClient | None:
    wants_kuberay = [name for name in _FOR_KUBERAY if getattr(options, name, None)]
    if wants_kuberay and options.address:
        option = wants_kuberay[0].replace("_", "-")
        raise InvalidInputError(f"--{option} is for KubeRay. Leave out --address.")
    if options.namespace or wants_kuberay:
        return KubeRayClient(options.namespace, verify=options.verify)
    if options.address or options.verify:
        return RayJobClient(options.address, verify=options.verify or True)
    return None


def default_client() -> JobClient | None:
    if environment.names_a_dashboard():
        return RayJobClient()
    return KubeRayClient() if environment.is_in_kubernetes() else None


async def find_job(job_id: str, client: JobClient | None) -> AsyncJob:
    """With no ``client``, it is looked for in the history first."""
    if client is None:
        if job := await _from_history(job_id):
            return job
        if (client := default_client()) is None:
            raise JobNotFoundError(
                f"Your history has no job {shorten(job_id, 80)!r}. `rayjob-widgets list` shows "
                "those that it has. For another job, give --address or --namespace."
            )
    return await async_client(client).job(job_id)


async def _from_history(job_id: str) -> AsyncJob | None:
    named = await asyncio.to_thread(RunStore().with_id, job_id)
    if len(addresses := {record.status.address for record in named if not record.is_ephemeral}) > 1:
        raise InvalidInputError(
            f"{job_id} has run on {' and '.join(sorted(addresses))}. Give --address or --namespace."
        )
    if named:
        return run_history.job_from(named[0])
    sweep_id = job_id.rpartition("-trial-")[0]
    sweep = await _from_history(sweep_id) if sweep_id else None
    return await sweep.neighbour(job_id) if sweep else None
