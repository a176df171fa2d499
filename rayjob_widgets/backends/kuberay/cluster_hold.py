"""Keeps an ended job's own cluster for as long as its outputs are being fetched."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from rayjob_widgets.backends.kuberay import as_submitted
from rayjob_widgets.backends.kuberay.api import KubeApi
from rayjob_widgets.backends.kuberay.objects import Json
from rayjob_widgets.errors import RayJobError
from rayjob_widgets.state import JobState

# The hold ends so long after its last renewal, so a killed kernel cannot keep a cluster.
LEASE_SECONDS = 600
LONGEST_SECONDS = 2 * 3600
_RENEWAL_SECONDS = 120


@asynccontextmanager
async def holding(api: KubeApi, rayjob: Json, status: JobState) -> AsyncIterator[None]:
    """If the block fails, the lease runs out by itself, which leaves time for another try."""
    own = as_submitted.ttl_of(rayjob)

    async def set_ttl(seconds: int) -> None:
        changes = {"ttlSecondsAfterFinished": max(seconds, own)}
        await api.patch(
            "rayjobs", status.job_id, {"metadata": {"uid": status.rayjob.uid}, "spec": changes}
        )

    async def renew() -> None:
        now = api.clock.now()
        since_end = (now - (status.ended_at or now)).total_seconds()
        await set_ttl(min(int(max(since_end, 0)) + LEASE_SECONDS, LONGEST_SECONDS))

    async def keep_renewing() -> None:
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            with suppress(RayJobError):
                await renew()

    await renew()
    renewing = asyncio.create_task(keep_renewing())
    try:
        yield
    finally:
        renewing.cancel()
    with suppress(RayJobError):
        await set_ttl(own)
