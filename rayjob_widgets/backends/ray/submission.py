"""Makes exactly one job from one submit, whatever the network does."""

import asyncio
import json
import logging
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rayjob_widgets.backends.base import Progress, Submission
from rayjob_widgets.backends.http.failures import RefusedRequestError
from rayjob_widgets.backends.http.retrying import retry
from rayjob_widgets.backends.packing import pack_files
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.backends.ray.input_upload import InputUploader
from rayjob_widgets.backends.ray.job_info import JobInfo
from rayjob_widgets.backends.ray.job_request import job_request
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.backends.ray.log_routes import RayLogRoutes
from rayjob_widgets.backends.ray.upload import Upload
from rayjob_widgets.model.errors import (
    TURNED_AWAY,
    DuplicateJobError,
    JobNotFoundError,
    NoListenerError,
    RayJobError,
    UploadGoneError,
)
from rayjob_widgets.remote.rayjob_runner.protocol import (
    NONCE_KEY,
    takes_pip_options,
    with_pip_cache,
)
from rayjob_widgets.spec.job_fields import command_of
from rayjob_widgets.spec.job_files import JobFiles, runner_source, scratch_folder, uploads_in
from rayjob_widgets.spec.job_id import new_job_id
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.wrappers import uses_runner

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Unanswered:
    """A request that left, and may have made a job."""

    job_id: str
    was_interrupted: bool

    def is_reusable(self, info: JobInfo) -> bool:
        """Whether a repeat of the same submit should return this job, and not start another."""
        ends = {"STOPPED", "SUCCEEDED", "FAILED"} if self.was_interrupted else {"STOPPED"}
        return info["status"] not in ends


class DashboardSubmitter:
    def __init__(
        self, api: JobsApi, logs: RayLogRoutes, default_env: Mapping[str, str], pip_cache: str
    ) -> None:
        self._api, self._pip_cache = api, pip_cache
        self.inputs = InputUploader(api, logs, self._send_runner)
        self._default_env = default_env
        # The keys are requests. A repeated request reuses its id, so it cannot make a second job.
        self._unanswered: dict[str, _Unanswered] = {}

    async def submit(self, submission: Submission) -> tuple[JobInfo, bool]:
        """Returns the job, and whether this call has made it."""
        spec, progress = submission.spec, submission.progress
        job_id, earlier = await retry(
            partial(self._choose_id, spec, submission.files), progress, give_up_on=NoListenerError
        )
        if earlier:
            _logger.warning("The last submit did make job %s, so no second one was made.", job_id)
            return earlier, False
        files = await self._send_files(submission.files, progress)
        key, request = self._key(spec, files), self._request(spec, files)
        if job_info.inputs_of(request):
            await self.inputs.send(request, files.inputs.values(), progress)
            # Ray keeps an upload for only ten minutes after it was last asked for.
            files = await self._send_files(files, progress)
            key, request = self._key(spec, files), self._request(spec, files)
        await submission.on_sending(job_id, files)
        if uses_runner(spec) and spec.submission_id:  # An earlier job may have had this id.
            request["metadata"][NONCE_KEY] = secrets.token_hex(4)
        try:
            info = await self.create(job_id, request, progress)
        except asyncio.CancelledError:
            self._unanswered[key] = _Unanswered(job_id, was_interrupted=True)
            _logger.warning(
                "The submit was interrupted, but job %s may be running. "
                "client.job(%r) returns it, and so does rw.history().",
                job_id,
                job_id,
            )
            raise
        except RayJobError as error:
            if not error.left_no_job:
                self._unanswered[key] = _Unanswered(job_id, was_interrupted=False)
                error.args = (
                    f"{error} Job {job_id!r} may have been created, and is in rw.history(); "
                    "submitting the same job again with this client will not make a second one.",
                )
            raise
        self._unanswered.pop(key, None)
        return info, True

    async def present(self, names: Iterable[str], progress: Progress) -> set[str]:
        """Returns the packages among ``names`` that the cluster has."""
        return {
            name for name in names if await retry(partial(self._api.has_package, name), progress)
        }

    async def upload(self, names: Iterable[str], packages: list[Path], progress: Progress) -> None:
        """See that the cluster has each of ``names``, from ``packages`` if need be."""
        await retry(partial(self._upload, list(names), packages, progress), progress)

    async def create(self, job_id: str, request: Mapping[str, Any], progress: Progress) -> JobInfo:
        """An error says whether it has ``left_no_job``."""
        may_exist = False

        async def attempt() -> JobInfo:
            nonlocal may_exist
            sent = await self._with_pip_cache({**request, "submission_id": job_id})
            may_have_existed, may_exist = may_exist, True
            try:
                await self._api.create(sent)
            except TURNED_AWAY:
                may_exist = may_have_existed
                raise
            except (DuplicateJobError, RefusedRequestError):
                # Either can follow an attempt of ours that did create the job.
                info = await self._find(job_id)
                if info and info["entrypoint"] == request["entrypoint"]:
                    return info
                may_exist = False
                raise
            return await self._api.info(job_id)

        progress("Submitting…")
        try:
            return await retry(attempt, progress)
        except RayJobError as error:
            error.left_no_job = not may_exist
            raise

    async def _with_pip_cache(self, request: dict[str, Any]) -> dict[str, Any]:
        cached = with_pip_cache(request, self._pip_cache)
        is_possible = cached != request and takes_pip_options(await self._api.ray_version())
        return cached if is_possible else request

    def _request(self, spec: JobSpec, files: JobFiles) -> dict[str, Any]:
        return job_request(spec, files.runtime_env, self._default_env)

    def _key(self, spec: JobSpec, files: JobFiles) -> str:
        return json.dumps([spec.submission_id, self._request(spec, files)], sort_keys=True)

    async def _choose_id(self, spec: JobSpec, files: JobFiles) -> tuple[str, JobInfo | None]:
        """Returns a free id, or the id and record of the job that this request made before."""
        if unanswered := self._unanswered.get(key := self._key(spec, files)):
            if (info := await self._find(unanswered.job_id)) is None:
                return unanswered.job_id, None
            del self._unanswered[key]
            if unanswered.is_reusable(info):
                return unanswered.job_id, info
        for _ in range(3):  # Knowing that the id was free lets us recognise the job as ours later.
            job_id = spec.submission_id or new_job_id(spec.name, command_of(spec))
            if await self._find(job_id) is None:
                return job_id, None
        raise self._api.duplicate(job_id)

    async def _find(self, job_id: str) -> JobInfo | None:
        try:
            return await self._api.info(job_id)
        except JobNotFoundError:
            return None

    async def _send_runner(self, progress: Progress) -> dict[str, Any]:
        files = JobFiles({}, None, [await asyncio.to_thread(runner_source, is_whole=True)])
        return (await self._send_files(files, progress)).runtime_env

    async def _send_files(self, files: JobFiles, progress: Progress) -> JobFiles:
        present = await self.present(uploads_in(files.runtime_env), progress)
        with scratch_folder() as scratch:
            packed = await pack_files(files, Path(scratch), progress, skip=present)
            missing = [name for name in uploads_in(packed.files.runtime_env) if name not in present]
            await self.upload(missing, packed.packages, progress)
        return packed.files

    async def _upload(self, names: list[str], packages: list[Path], progress: Progress) -> None:
        local = {package.name: package for package in packages}
        for name in names:
            if await self._api.has_package(name):
                continue
            if name not in local:
                raise UploadGoneError(
                    f"The cluster no longer has the uploaded files gcs://{name}. "
                    "Submit the job again from its folder.",
                    "working_dir",
                )
            await self._api.upload(Upload.of_file(local[name], progress))
