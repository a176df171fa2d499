"""Makes exactly one job from one submit, whatever the network does."""

import asyncio
import json
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.backends.ray.failures import RefusedRequestError
from rayjob_widgets.backends.ray.job_info import JobInfo
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.errors import (
    DuplicateJobError,
    InvalidInputError,
    JobNotFoundError,
    NoListenerError,
    RayJobError,
    UnreachableError,
)
from rayjob_widgets.formatting import format_size
from rayjob_widgets.spec.job_id import new_job_id
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.runtime_env import Prepared, prepare

RETRY_SECONDS = 30.0

_T = TypeVar("_T")


class Submitter:
    def __init__(self, api: JobsApi, default_env: Mapping[str, str]) -> None:
        self._api = api
        self._default_env = default_env
        # The ids of requests that were sent and never answered. Sending one again takes
        # the same id, so it finds the job if the first did arrive.
        self._unconfirmed: dict[str, str] = {}

    async def submit(self, spec: JobSpec, base: Path, progress: Progress) -> JobInfo:
        progress("Packing files…")
        with tempfile.TemporaryDirectory(prefix="rayjob-", ignore_cleanup_errors=True) as scratch:
            prepared = await asyncio.to_thread(prepare, spec, base, Path(scratch))
            request = self._request(spec, prepared)
            key = json.dumps([spec.submission_id, request], sort_keys=True)
            job_id = self._unconfirmed.get(key) or await _retry(
                partial(self._unused_id, spec), progress, give_up_on=NoListenerError
            )
            await _retry(partial(self._upload, prepared, progress), progress)
        self._unconfirmed.pop(key, None)
        progress("Submitting…")
        try:
            return await _retry(partial(self._create, job_id, request), progress)
        except (RayJobError, asyncio.CancelledError) as error:
            if not isinstance(error, DuplicateJobError):
                self._unconfirmed[key] = job_id
            if isinstance(error, UnreachableError):
                raise UnreachableError(
                    f"{error} Job {job_id!r} may have been created; "
                    "submitting the same job again will not make a second one."
                ) from None
            raise

    def _request(self, spec: JobSpec, prepared: Prepared) -> dict[str, Any]:
        runtime_env = dict(prepared.runtime_env)
        if self._default_env:
            runtime_env["env_vars"] = {**self._default_env, **runtime_env.get("env_vars", {})}
        reserved = {key: v for key in job_info.RESERVATION_FIELDS if (v := getattr(spec, key))}
        ours = {
            job_info.NAME_KEY: spec.name,
            job_info.RESERVATIONS_KEY: json.dumps(reserved) if reserved else None,
        }
        return {
            "entrypoint": spec.entrypoint,
            "runtime_env": runtime_env,
            "metadata": {**spec.metadata, **{key: value for key, value in ours.items() if value}},
            **{f"entrypoint_{key}": value for key, value in reserved.items()},
        }

    async def _unused_id(self, spec: JobSpec) -> str:
        """Knowing that the id was free lets us recognise the job as ours later."""
        for _ in range(3):
            job_id = spec.submission_id or new_job_id(spec.name, spec.entrypoint)
            try:
                await self._api.info(job_id)
            except JobNotFoundError:
                return job_id
        raise self._api.duplicate(job_id)

    async def _upload(self, prepared: Prepared, progress: Progress) -> None:
        local = {package.name: package for package in prepared.packages}
        runtime_env = prepared.runtime_env
        for uri in [runtime_env.get("working_dir", ""), *runtime_env.get("py_modules", [])]:
            name = uri.removeprefix("gcs://")
            if name == uri or await self._api.has_package(name):
                continue
            if name not in local:
                raise InvalidInputError(
                    f"The cluster no longer has the uploaded files {uri}. "
                    "Submit the job again from its folder.",
                    "working_dir",
                )
            size = local[name].stat().st_size
            progress(f"Uploading {format_size(size)}…")
            await self._api.upload(local[name], size)

    async def _create(self, job_id: str, request: Mapping[str, Any]) -> JobInfo:
        try:
            await self._api.create({**request, "submission_id": job_id})
        except (DuplicateJobError, RefusedRequestError):
            # Either can follow an attempt of ours that did create the job.
            with suppress(JobNotFoundError):
                info = await self._api.info(job_id)
                if info["entrypoint"] == request["entrypoint"]:
                    return info
            raise
        return await self._api.info(job_id)


async def _retry(
    attempt: Callable[[], Awaitable[_T]],
    progress: Progress,
    give_up_on: type[UnreachableError] | tuple[()] = (),
) -> _T:
    deadline = time.monotonic() + RETRY_SECONDS
    pause = 0.25
    while True:
        try:
            return await attempt()
        except UnreachableError as error:
            if isinstance(error, give_up_on) or time.monotonic() + pause > deadline:
                raise
        progress("Waiting for the dashboard…")
        await asyncio.sleep(pause)
        pause = min(2 * pause, 3)
