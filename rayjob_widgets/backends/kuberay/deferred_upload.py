"""Submits a job with large files to the cluster that KubeRay makes for it.

In InteractiveMode nobody else submits, so this does it again after each preemption.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, suppress

from rayjob_widgets.backends.kuberay import creation
from rayjob_widgets.backends.kuberay.api import KubeApi, NoSuchObjectError
from rayjob_widgets.backends.kuberay.dashboards import Dashboards, NoSuchClusterError
from rayjob_widgets.backends.kuberay.manifest import Plan
from rayjob_widgets.backends.kuberay.objects import STOPPED_ANNOTATION, Json, dig, name_of
from rayjob_widgets.errors import RayJobError, UnreachableError, explained
from rayjob_widgets.spec.runtime_env import Prepared

KEEP_RUNNING = "Keep this kernel running until the job starts: it uploads the files."
# How long a ready cluster's dashboard may stay out of reach.
DASHBOARD_TIMEOUT_SECONDS = 120.0
_ENDS = {"Complete", "Failed", "ValidationFailed"}


class DeferredUpload:
    def __init__(
        self,
        api: KubeApi,
        dashboards: Dashboards,
        plan: Plan,
        prepared: Prepared,
        deadline_seconds: int | None,
    ) -> None:
        self._api, self._dashboards = api, dashboards
        self._plan, self._prepared = plan, prepared
        self._deadline_seconds = deadline_seconds
        self._name = name_of(plan.rayjob)
        # The cluster that has the job.
        self._served: str | None = None
        # What is being done, while the job waits for us.
        self.step: str | None = None

    @property
    def is_pending(self) -> bool:
        return self._served is None

    async def run(self, uid: str, on_failure: Callable[[RayJobError], None]) -> None:
        try:
            async with aclosing(self._api.watch("rayjobs", self._name)) as changes:
                while await self._advance(uid):
                    await anext(changes)
        except Exception as error:
            on_failure(explained(error))
            await creation.withdraw(self._api, self._plan.rayjob)
        except asyncio.CancelledError:
            if self.is_pending:  # The kernel is ending, and the job could never start.
                await creation.withdraw(self._api, self._plan.rayjob)
            raise

    async def _advance(self, uid: str) -> bool:
        """Do what the RayJob now needs, and say whether it may need more."""
        failing_since = time.monotonic()
        while True:
            try:
                rayjob = await self._api.get("rayjobs", self._name)
                return rayjob["metadata"]["uid"] == uid and await self._serve(rayjob)
            except NoSuchObjectError:
                return False
            except RayJobError as error:
                is_passing = isinstance(error, UnreachableError | NoSuchClusterError)
                is_late = time.monotonic() > failing_since + DASHBOARD_TIMEOUT_SECONDS
                # A job that runs is never ended over a fault of ours.
                if self.is_pending and (is_late or not is_passing):
                    raise
            await asyncio.sleep(1 if self.is_pending else 10)

    async def _serve(self, rayjob: Json) -> bool:
        state = dig(rayjob, "status", "jobDeploymentStatus")
        cluster = dig(rayjob, "status", "rayClusterName")
        if state in _ENDS or dig(rayjob, "metadata", "annotations", STOPPED_ANNOTATION):
            return False
        if self._served and cluster != self._served:
            self._served = None
            await self._set_deadline(self._plan.rayjob["spec"]["activeDeadlineSeconds"])
        if state in {"Waiting", "Running"} and cluster and self.is_pending:
            self.step = "Reaching the dashboard…"
            try:
                submitter = (await self._dashboards.find(cluster)).submitter
                await submitter.upload(self._prepared, self._note_step)
                await submitter.create(self._name, self._plan.request, self._note_step)
            finally:
                self.step = None
            self._served = cluster
        if self._served and rayjob["spec"].get("activeDeadlineSeconds") != self._deadline_seconds:
            await self._set_deadline(self._deadline_seconds)
        return True

    async def _set_deadline(self, seconds: int | None) -> None:
        with suppress(NoSuchObjectError):
            await self._api.patch(
                "rayjobs", self._name, {"spec": {"activeDeadlineSeconds": seconds}}
            )

    def _note_step(self, step: str) -> None:
        self.step = step
