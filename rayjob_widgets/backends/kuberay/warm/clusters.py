"""Finds, makes, extends and ends the warm clusters of a namespace."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.backends.kuberay.api.kube_api import ConflictError, KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.api.objects import (
    LOST_ANNOTATION,
    STOPPED_ANNOTATION,
    Json,
    annotation,
    created_at,
    name_of,
    newest,
    parse_time,
)
from rayjob_widgets.backends.kuberay.dashboards.dashboards import Dashboards
from rayjob_widgets.backends.kuberay.ends import stopping
from rayjob_widgets.backends.kuberay.queues import workloads
from rayjob_widgets.backends.kuberay.submit import copying, creation, ray_auth
from rayjob_widgets.backends.kuberay.warm import manifest
from rayjob_widgets.backends.kuberay.warm.timer import Timer
from rayjob_widgets.backends.kuberay.warm.warm_rayjob import SERVES_ANNOTATION, Fate, WarmRayJob
from rayjob_widgets.model.errors import (
    DuplicateJobError,
    InvalidInputError,
    RayJobError,
    UnreachableError,
)
from rayjob_widgets.model.warm_cluster import WarmCluster
from rayjob_widgets.spec.cluster.capacity import NodeKinds
from rayjob_widgets.spec.cluster.cluster_spec import WARM_LIMIT_SECONDS
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.tracing import ignoring

# An ended RayJob still says what became of its jobs.
_KEPT = timedelta(days=7)
# The hard limit is moved this much further than needed, so that few submits have to move it.
_LIMIT_SLACK = timedelta(minutes=10)
_TIMER_SECONDS = 5

_logger = logging.getLogger(__name__)


class WarmClusters:
    def __init__(self, api: KubeApi, dashboards: Dashboards) -> None:
        self._api, self._dashboards = api, dashboards

    async def history(self, name: str) -> list[WarmRayJob]:
        """Returns a warm cluster's RayJobs, the latest first."""
        selector = f"{manifest.NAME_LABEL}={manifest.name_in(name)}"
        found = map(WarmRayJob, await self._api.list("rayjobs", labelSelector=selector))
        return sorted(found, key=lambda warm: warm.number, reverse=True)

    async def live(self, name: str) -> WarmRayJob | None:
        """A RayCluster's name finds only the RayJob that has that cluster."""
        for warm in await self.history(name):
            if warm.fate is None and name in {warm.name, warm.cluster}:
                return warm
        return None

    async def ensure(self, name: str, placement: Placement, progress: Progress) -> WarmRayJob:
        """Returns the live RayJob, made if need be. With no spec, it copies the last one."""
        while True:
            history = await self.history(name)
            if history and history[0].fate is None:
                return history[0]
            if history:
                await self.cause_of_end(history[0])
            rayjob, secret = await self.manifest(name, placement, history)
            with ignoring(DuplicateJobError):  # Another kernel was faster.
                await creation.dry_run(self._api, rayjob, secret)
                created = await creation.create(self._api, rayjob, secret, progress)
                await self._remove_old()
                return WarmRayJob(created)
            await asyncio.sleep(0.2)

    async def manifest(
        self, name: str, placement: Placement, history: list[WarmRayJob]
    ) -> tuple[Json, Json | None]:
        api, number = self._api, history[0].number + 1 if history else 1
        if placement.keeps_warm:
            rayjob, secret = manifest.build(await api.user(), placement, api.namespace, number)
        elif history:
            rayjob, secret = await copying.copy_of(api, history[0].rayjob, f"{name}-{number}")
            manifest.set_timer(rayjob, history[0].settings["idle_seconds"])
        else:
            raise InvalidInputError(
                f"The namespace {api.namespace} no longer has the warm cluster {name}. "
                "Describe it as a new cluster that is kept warm.",
                "cluster",
            )
        await ray_auth.choose_mode(api, rayjob)
        return rayjob, secret

    async def timer(self, warm: WarmRayJob) -> Timer:
        return Timer(await self._dashboards.find(warm.cluster, afresh=True), warm)

    @asynccontextmanager
    async def taking_a_job(self, warm: WarmRayJob, deadline: int | None) -> AsyncIterator[None]:
        """Inside this block a ready cluster stays, with time enough for the job."""
        async with (await self.timer(warm)).holding():
            now = self._api.clock.now()
            needed = now + timedelta(seconds=max(WARM_LIMIT_SECONDS, deadline or 0))
            if not (warm.served_cluster and warm.limit_at and warm.limit_at >= needed):
                await self._serve_until(warm, needed + _LIMIT_SLACK)
            yield

    async def annotate(self, warm: WarmRayJob, annotations: Json) -> WarmRayJob:
        metadata = {"uid": warm.rayjob["metadata"]["uid"], "annotations": annotations}
        patched = await self._api.patch("rayjobs", name_of(warm.rayjob), {"metadata": metadata})
        return WarmRayJob(patched)

    async def cause_of_end(self, warm: WarmRayJob) -> str:
        """Says why it has ended. One that Kueue would start again is taken out of its queue."""
        assert warm.fate is not None
        if recorded := annotation(warm.rayjob, LOST_ANNOTATION):
            return recorded
        cause = _sentence(warm.fate)
        if warm.fate is Fate.PREEMPTED:
            with ignoring(RayJobError):
                found = await workloads.list_workloads(self._api, warm.rayjob["metadata"]["uid"])
                cause = f"{cause} {workloads.eviction_cause(newest(found)) or ''}".strip()
            with ignoring(RayJobError):
                await self._retire(warm, {"annotations": {LOST_ANNOTATION: cause}})
        return cause

    async def withdraw_if_unused(self, warm: WarmRayJob) -> None:
        """A cluster that has had no job, and for which none waits, must not take the quota."""
        is_awaited = any(t.is_waiting(self._api.clock.now()) for t in warm.tickets.values())
        if not (warm.fate or warm.served_cluster or is_awaited):
            mark = {"annotations": {LOST_ANNOTATION: _sentence(Fate.UNUSED)}}
            with ignoring(ConflictError):  # It may have a new ticket.
                await self._retire(warm, mark | _as_read(warm))
                return
            if latest := await self.live(warm.name):
                await self.withdraw_if_unused(latest)

    async def mine(self) -> list[WarmCluster]:
        live = [warm for warm in await self._users_rayjobs() if warm.fate is None]
        return list(await asyncio.gather(*map(self._described, live)))

    async def describe(self, name: str) -> WarmCluster | None:
        if warm := await self.live(name):
            return await self._described(warm)
        self._dashboards.note_removal(name)
        return None

    async def nodes(self, name: str) -> NodeKinds | None:
        history = await self.history(name) if manifest.name_in(name) else []
        return list(map(tuple, history[0].settings["nodes"])) if history else None

    async def extend(self, name: str, seconds: int) -> None:
        if not ((warm := await self.live(name)) and warm.is_ready):
            raise RayJobError(f"The warm cluster {name} is not running. A submit starts it.")
        timer = await self.timer(warm)
        await timer.hold_until(timer.earliest_end(await timer.read()) + seconds)
        if (warm := await self.live(name)) and warm.limit_at:
            await self._serve_until(warm, warm.limit_at + timedelta(seconds=seconds))

    async def end(self, name: str) -> None:
        if warm := await self.live(name):
            mark = {STOPPED_ANNOTATION: self._api.clock.now().isoformat()}
            await self._retire(warm, {"annotations": mark})

    async def _described(self, warm: WarmRayJob) -> WarmCluster:
        now = self._api.clock.now()
        described = WarmCluster(
            name=warm.name,
            size=warm.settings["size"],
            idle_time=timedelta(seconds=warm.settings["idle_seconds"]),
            is_ready=warm.is_ready,
            limit_at=warm.limit_at,
            jobs=tuple(t.job_id for t in warm.tickets.values() if t.is_waiting(now)),
        )
        if not warm.is_ready:
            return described
        try:
            async with asyncio.timeout(_TIMER_SECONDS):
                state = await Timer(await self._dashboards.find(warm.cluster), warm).read()
        except (RayJobError, TimeoutError) as error:
            _logger.debug("The timer of %s was not read: %r", warm.name, error)
            return replace(
                described, problem="Its dashboard does not answer, so its jobs are unknown."
            )
        return replace(
            described,
            ends_at=datetime.fromtimestamp(state.ends_at, UTC) if state.ends_at else None,
            jobs=tuple(dict.fromkeys([*state.jobs, *described.jobs])),
            unnamed_jobs=state.job_count - len(state.jobs),
        )

    async def _serve_until(self, warm: WarmRayJob, limit: datetime) -> None:
        """Binds the RayJob to its present cluster, and sets its hard limit."""
        assert warm.started_at is not None
        seconds = min(int((limit - warm.started_at).total_seconds()), 2**31 - 1)
        changes = {
            "metadata": {**_as_read(warm), "annotations": {SERVES_ANNOTATION: warm.cluster}},
            "spec": {**manifest.without_a_second_start(), "activeDeadlineSeconds": seconds},
        }
        try:
            await self._api.patch("rayjobs", name_of(warm.rayjob), changes)
        except (ConflictError, NoSuchObjectError):
            latest = await self.live(warm.cluster or "")
            if not (latest and latest.is_ready):
                raise UnreachableError(f"The warm cluster {warm.name} is ending.") from None
            await self._serve_until(latest, max(limit, latest.limit_at or limit))

    async def _retire(self, warm: WarmRayJob, metadata: Json) -> None:
        """A deadline does not apply in a queue, but ends the RayJob if it is admitted after all."""
        uid = warm.rayjob["metadata"]["uid"]
        await stopping.expire(self._api, warm.rayjob, {"uid": uid, **metadata})
        is_left_in_line = warm.is_suspended and not await workloads.deactivate(self._api, uid)
        if is_left_in_line and not warm.served_cluster:
            await self._api.delete("rayjobs", name_of(warm.rayjob), uid)

    async def _users_rayjobs(self) -> list[WarmRayJob]:
        # Most namespaces have none, and then there is no need to ask who we are.
        found = await self._api.list("rayjobs", labelSelector=manifest.USER_LABEL)
        user = manifest.user_digest(await self._api.user()) if found else None
        return [
            WarmRayJob(r) for r in found if r["metadata"]["labels"][manifest.USER_LABEL] == user
        ]

    async def _remove_old(self) -> None:
        oldest = self._api.clock.now() - _KEPT
        with ignoring(RayJobError):
            for warm in await self._users_rayjobs():
                if warm.fate and (parse_time(created_at(warm.rayjob)) or oldest) < oldest:
                    await self._api.delete("rayjobs", name_of(warm.rayjob))


def _sentence(fate: Fate) -> str:
    return f"Its warm cluster {fate.value}."


def _as_read(warm: WarmRayJob) -> Json:
    """With this metadata, a patch fails if the RayJob has changed since it was read."""
    return {"resourceVersion": warm.rayjob["metadata"].get("resourceVersion")}
