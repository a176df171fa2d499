"""Keeps an ended job's own cluster for as long as its outputs are being fetched, and no longer.

The RayJob's TTL does that, since it runs after the end, which then nothing can undo. Kueue has
given the quota back by then, so each of these times is short.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rayjob_widgets.backends.kuberay.api.kube_api import KubeApi
from rayjob_widgets.backends.kuberay.api.objects import Json, dig, name_of, parse_time
from rayjob_widgets.backends.kuberay.manifest import as_submitted
from rayjob_widgets.model.errors import RayJobError

# How long a cluster waits for a kernel to hold it.
GRACE_SECONDS = 30
# A hold ends this long after its last renewal, so a killed kernel cannot keep a cluster.
LEASE_SECONDS = 60
LONGEST_SECONDS = 3600
_RENEWAL_SECONDS = 15

_logger = logging.getLogger(__name__)


@asynccontextmanager
async def holding(api: KubeApi, rayjob: Json) -> AsyncIterator[None]:
    """The last lease runs out by itself, which leaves time for another try or for more files."""
    ended_at = parse_time(dig(rayjob, "status", "endTime")) or api.clock.now()

    async def renew() -> None:
        since_end = max(int((api.clock.now() - ended_at).total_seconds()), 0)
        await _set_ttl(api, rayjob, min(since_end + LEASE_SECONDS, LONGEST_SECONDS))

    async def keep_renewing() -> None:
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            try:
                await renew()
            except RayJobError as error:
                _logger.warning("The cluster of %s may go too soon. %s", name_of(rayjob), error)

    await renew()
    renewing = asyncio.create_task(keep_renewing())
    try:
        yield
    finally:
        renewing.cancel()


async def release(api: KubeApi, rayjob: Json) -> None:
    """Restore the user's own TTL, so that the cluster is removed when they wanted."""
    if (rayjob["spec"].get("ttlSecondsAfterFinished") or 0) > as_submitted.ttl_of(rayjob):
        await _set_ttl(api, rayjob, 0)


async def _set_ttl(api: KubeApi, rayjob: Json, seconds: int) -> None:
    spec = {"ttlSecondsAfterFinished": max(seconds, as_submitted.ttl_of(rayjob))}
    changes = {"metadata": {"uid": rayjob["metadata"]["uid"]}, "spec": spec}
    await api.patch("rayjobs", name_of(rayjob), changes)
