"""Makes exactly one job from one submit, whatever the network does."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.backends.http.failures import RefusedRequestError
from rayjob_widgets.backends.http.retrying import retry
from rayjob_widgets.backends.packing import pack_files
from rayjob_widgets.backends.ray.job_info import JobInfo
from rayjob_widgets.backends.ray.job_request import job_request
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.backends.ray.upload import Upload
from rayjob_widgets.errors import (
    DuplicateJobError,
    InvalidInputError,
    JobNotFoundError,
    NoListenerError,
    RayJobError,
    UnreachableError,
)
from rayjob_widgets.spec.job_id import new_job_id
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.runtime_env import Prepared, scratch_folder


class Submitter:
    def __init__(self, api: JobsApi, default_env: Mapping[str, str]) -> None:
        self._api = api
        self._default_env = default_env
        # The ids of requests that were sent and never answered. Sending one again takes
        # the same id, so it finds the job if the first did arrive.
        self._unconfirmed: dict[str, str] = {}

    async def submit(self, spec: JobSpec, base: Path, progress: Progress) -> JobInfo:
        with scratch_folder() as scratch:
            prepared = await pack_files(spec, base, Path(scratch), progress)
            request = job_request(spec, prepared.runtime_env, self._default_env)
            key = json.dumps([spec.submission_id, request], sort_keys=True)
            job_id = self._unconfirmed.get(key) or await retry(
                partial(self._unused_id, spec), progress, give_up_on=NoListenerError
            )
            await self.upload(prepared, progress)
        self._unconfirmed.pop(key, None)
        try:
            return await self.create(job_id, request, progress)
        except (RayJobError, asyncio.CancelledError) as error:
            if not isinstance(error, DuplicateJobError):
                self._unconfirmed[key] = job_id
            if isinstance(error, UnreachableError):
                raise UnreachableError(
                    f"{error} Job {job_id!r} may have been created; "
                    "submitting the same job again will not make a second one."
                ) from None
            raise

    async def upload(self, prepared: Prepared, progress: Progress) -> None:
        await retry(partial(self._upload, prepared, progress), progress)

    async def create(self, job_id: str, request: Mapping[str, Any], progress: Progress) -> JobInfo:
        progress("Submitting…")
        return await retry(partial(self._create, job_id, request), progress)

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
        for name in prepared.uploads:
            if await self._api.has_package(name):
                continue
            if name not in local:
                raise InvalidInputError(
                    f"The cluster no longer has the uploaded files gcs://{name}. "
                    "Submit the job again from its folder.",
                    "working_dir",
                )
            await self._api.upload(Upload(local[name], progress))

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
