"""Creates a RayJob with its Secret: exactly one of each, or nothing."""

import asyncio
import logging
import re
from functools import partial

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.backends.http.retrying import retry
from rayjob_widgets.backends.kuberay.api.kube_api import (
    ConflictError,
    KubeApi,
    NoSuchObjectError,
    RefusedObjectError,
)
from rayjob_widgets.backends.kuberay.api.objects import Json, dig, name_of
from rayjob_widgets.backends.kuberay.manifest import rayjob_manifest, submitter_pod
from rayjob_widgets.model.errors import (
    TURNED_AWAY,
    DuplicateJobError,
    InvalidInputError,
    RayJobError,
    UnreachableError,
)
from rayjob_widgets.tracing import ignoring

_logger = logging.getLogger(__name__)


async def dry_run(api: KubeApi, rayjob: Json, secret: Json | None) -> None:
    """Have the API server check rights, quotas and fields, and create nothing."""
    await _dry_run_rayjob(api, rayjob)
    if secret:
        await api.create("secrets", secret, is_trial=True)


async def is_blocked_by_kueue(api: KubeApi, rayjob: Json) -> bool:
    """Kueue refuses a RayJob for an existing cluster, or suspends it and never looks again."""
    try:
        return bool(dig(await _dry_run_rayjob(api, rayjob), "spec", "suspend"))
    except RefusedObjectError as error:
        if re.search(r"(?is)denied (?:the )?request.*kueue|kueue\S*\W+denied", str(error)):
            return True
        raise


async def create(api: KubeApi, rayjob: Json, secret: Json | None, progress: Progress) -> Json:
    """An error says whether it has ``left_no_job``."""
    may_exist = False

    async def attempt() -> Json:
        nonlocal may_exist
        may_have_existed, may_exist = may_exist, True
        try:
            return await _create_rayjob(api, rayjob)
        except (*TURNED_AWAY, RefusedObjectError, DuplicateJobError, InvalidInputError):
            may_exist = may_have_existed
            raise

    progress("Creating the RayJob…")
    submitter_pod.stamp(rayjob, api.clock.now())
    created = None
    try:
        created = await retry(attempt, progress, "Kubernetes")
        if secret:
            owner = {key: created[key] for key in ("apiVersion", "kind")}
            owner |= {key: created["metadata"][key] for key in ("name", "uid")}
            owned = {**secret, "metadata": {**secret["metadata"], "ownerReferences": [owner]}}
            with ignoring(ConflictError):  # Its name is random, so an earlier try made it.
                await retry(partial(api.create, "secrets", owned), progress, "Kubernetes")
    except BaseException as error:
        is_gone = not may_exist or await asyncio.shield(withdraw(api, rayjob))
        if isinstance(error, RayJobError):
            may_arrive_late = may_exist and not created and isinstance(error, UnreachableError)
            error.left_no_job = is_gone and not may_arrive_late
            if created and not is_gone:
                error.args = (
                    f"{error} The RayJob {name_of(rayjob)!r} was created, but not its Secret. It "
                    "cannot run, and holds its cluster until you stop it.",
                )
        raise
    return created


async def withdraw(api: KubeApi, rayjob: Json) -> bool:
    """Delete the RayJob, with its Secret, if this submit made it. Returns whether it is gone."""
    try:
        with ignoring(NoSuchObjectError):
            if found := await _ours(api, rayjob):
                await api.delete("rayjobs", name_of(found), found["metadata"]["uid"])
    except RayJobError as error:
        name = name_of(rayjob)
        _logger.warning(
            "The RayJob %s may be left. `oc delete rayjob %s` removes it. %s", name, name, error
        )
        return False
    return True


async def _dry_run_rayjob(api: KubeApi, rayjob: Json) -> Json:
    try:
        return await api.create("rayjobs", rayjob, is_trial=True)
    except ConflictError:
        raise _duplicate(api, rayjob) from None
    except RefusedObjectError as error:
        if re.search(r"(?i)kueue.managed job.*autoscaling", str(error)):
            raise InvalidInputError(
                "A cluster in a queue cannot autoscale, since Kueue reserves a fixed size. "
                "Leave out min_workers and max_workers, and give the number of workers.",
                "max_workers",
            ) from None
        raise


async def _create_rayjob(api: KubeApi, rayjob: Json) -> Json:
    try:
        return await api.create("rayjobs", rayjob)
    except ConflictError:
        # An earlier try of ours may have arrived, with its answer lost.
        if found := await _ours(api, rayjob):
            return found
        raise _duplicate(api, rayjob) from None


async def _ours(api: KubeApi, rayjob: Json) -> Json | None:
    found = await api.get("rayjobs", name_of(rayjob))
    return (
        found
        if rayjob_manifest.secret_name_of(found) == rayjob_manifest.secret_name_of(rayjob)
        else None
    )


def _duplicate(api: KubeApi, rayjob: Json) -> DuplicateJobError:
    return DuplicateJobError(
        f"The namespace {api.namespace} already has a RayJob {name_of(rayjob)!r}. "
        "Delete it, or choose another name."
    )
