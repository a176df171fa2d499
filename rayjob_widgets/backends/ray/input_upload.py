"""Sends a cluster the parts of a job's inputs that it lacks.

Each package passes through the head's memory, from where a helper job moves it to the disk. Only a
few are under way at once, so that memory does not grow with the input.
"""

import asyncio
import gzip
import itertools
import json
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, NamedTuple

from rayjob_widgets.backends.base import Progress
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.http.retrying import retry
from rayjob_widgets.backends.ray import job_info
from rayjob_widgets.backends.ray.helper_jobs import HelperJobs
from rayjob_widgets.backends.ray.job_request import ON_THE_HEAD
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.backends.ray.log_routes import RayLogRoutes
from rayjob_widgets.backends.ray.upload import Upload
from rayjob_widgets.formatting import format_size, shorten
from rayjob_widgets.model.errors import (
    InvalidInputError,
    LogBlockedError,
    NoSuchFileError,
    RayJobError,
    UploadGoneError,
)
from rayjob_widgets.remote.rayjob_runner.staging import tickets
from rayjob_widgets.remote.rayjob_runner.staging.manifests import size_of
from rayjob_widgets.spec.inputs.input import Input
from rayjob_widgets.spec.wrappers import sweep_facts
from rayjob_widgets.tracing import ignoring

_PACKAGES_AT_ONCE, _LAST_PACKAGE_SECONDS = 6, 2
_POLL_SECONDS, _JOB_POLL_SECONDS, _SILENCE_SECONDS = 0.05, 2, 300
_INTAKE = "python3 -m rayjob_runner.staging.intake "


class InputUploader:
    """``send_runner`` uploads the runner, and returns a ``runtime_env`` that has it."""

    def __init__(
        self,
        api: JobsApi,
        logs: RayLogRoutes,
        send_runner: Callable[[Progress], Awaitable[dict[str, Any]]],
    ) -> None:
        self._api, self._logs, self._send_runner = api, logs, send_runner
        self._helpers = HelperJobs(api)

    async def send(
        self, request: Mapping[str, Any], inputs: Iterable[Input], progress: Progress
    ) -> None:
        """See that the cluster has each input of ``request``, from ``inputs`` if need be."""
        local, missing = {found.digest: found for found in inputs}, []
        for digest in dict.fromkeys(job_info.inputs_of(request)):
            if await self._read(tickets.whole_file(digest), progress) is None:
                if digest not in local:
                    raise UploadGoneError(
                        "The cluster no longer has this job's inputs. Submit it again with their "
                        "paths.",
                        "inputs",
                    )
                missing.append(local[digest])
        if missing:
            ticket = secrets.token_hex(8)
            intake = {
                "entrypoint": _INTAKE + ticket,
                "runtime_env": await self._send_runner(progress),
                "entrypoint_resources": ON_THE_HEAD["resources"],
            }
            progress("Asking which inputs the cluster lacks…")
            copied = sum(size_of(found.entries) for found in local.values())
            async with self._helpers.running("inputs", intake) as job_id:
                transfer = _Transfer(self._api, self._read, job_id, ticket, progress)
                await transfer.run(missing, copied if _runs_on_the_head(request) else 0)

    async def _read(self, filename: str, progress: Progress) -> Any:
        """A JSON file on the head, or None if there is none."""
        try:
            with ignoring(NoSuchFileError):
                content = await retry(partial(self._logs.head_file, filename), progress)
                return json.loads(content)
        except (LogBlockedError, ValueError):
            raise RayJobError(
                f"Inputs need the routes /api/v0/nodes and /api/v0/logs of {self._api.address}, "
                "which do not answer. Ask its administrator to let them through."
            ) from None
        return None


class _Transfer:
    def __init__(
        self,
        api: JobsApi,
        read: Callable[[str, Progress], Awaitable[Any]],
        job_id: str,
        ticket: str,
        progress: Progress,
    ) -> None:
        self._api, self._read, self._job_id = api, read, job_id
        self._ticket, self._progress = ticket, progress
        self._taken = 0

    async def run(self, inputs: list[Input], more_bytes: int) -> None:
        order = await asyncio.to_thread(_order, inputs, more_bytes)
        await self._await(tickets.state_file(self._ticket), lambda _: True)
        await self._put(tickets.ORDER, order, lambda _: None)
        places = await self._await(tickets.lacking_file(self._ticket), lambda _: True)
        parts = await asyncio.to_thread(_distinct_parts, inputs)
        lacking = [parts[place] for place in places]
        number, total = 0, sum(part.size for part in lacking)
        async with aclosing(_packages(lacking)) as packages:
            async for content in packages:
                show = partial(self._show, number * tickets.PACKAGE_BYTES, total)
                number += 1
                await self._await_taken(number - _PACKAGES_AT_ONCE)
                await self._put(number, content, show)
        await self._await(tickets.state_file(self._ticket), lambda state: state.get("is_done"))

    def _show(self, done: int, total: int, sent: int) -> None:
        self._progress(f"Sending {format_size(total)} of inputs… {(done + sent) / total:.0%}")

    async def _put(
        self, step: object, content: bytes | bytearray, on_sent: Callable[[int], None]
    ) -> None:
        upload = Upload.of_bytes(tickets.package_name(self._ticket, step), content, on_sent)
        sending = asyncio.create_task(retry(partial(self._api.upload, upload), self._progress))
        try:
            await asyncio.shield(sending)
        except asyncio.CancelledError:
            # A package that arrives after the helper job has ended would stay in the head's memory.
            await asyncio.wait([sending], timeout=_LAST_PACKAGE_SECONDS)
            raise
        except InvalidInputError:
            raise InvalidInputError(
                f"{self._api.address} refuses a request of {format_size(len(content))}, and inputs "
                "travel in requests of up to 8 MiB. Ask for its proxy's limit to be raised.",
                "inputs",
            ) from None
        finally:
            sending.cancel()

    async def _await_taken(self, count: int) -> None:
        if self._taken < count:
            name = tickets.state_file(self._ticket)
            self._taken = (await self._await(name, lambda state: state["taken"] >= count))["taken"]

    async def _await(self, filename: str, is_ready: Callable[[Any], object]) -> Any:
        """Returns that file of the helper job once it ``is_ready``, or raises the job's error."""
        began = check_at = loop_time()
        while True:
            info = None
            if loop_time() > check_at + _JOB_POLL_SECONDS:  # First, so that no last word is missed.
                info = await retry(partial(self._api.info, self._job_id), self._progress)
                check_at = loop_time()
                _raise_refusal(await self._read(tickets.state_file(self._ticket), self._progress))
            _raise_refusal(found := await self._read(filename, self._progress))
            if found is not None and is_ready(found):
                return found
            if (info and info.get("end_time")) or loop_time() > began + _SILENCE_SECONDS:
                message = str(info["message"]) if info and info.get("end_time") else "It is silent."
                cause = shorten(message.strip().rpartition("\n")[2])
                raise RayJobError(
                    f"The job that takes in the inputs has failed: {cause} "
                    "Submitting again goes on where this was."
                )
            await asyncio.sleep(_POLL_SECONDS)


class _Part(NamedTuple):
    input: Input
    name: str
    offset: int
    size: int


def _distinct_parts(inputs: list[Input]) -> list[_Part]:
    """In the order in which the helper job counts them."""
    parts: dict[str, _Part] = {}
    for found in inputs:
        for entry in found.entries:
            offset = 0
            for digest, size in entry.get("parts", ()):
                parts.setdefault(digest, _Part(found, entry["name"], offset, size))
                offset += size
    return list(parts.values())


async def _packages(parts: list[_Part]) -> AsyncGenerator[bytearray, None]:
    package = bytearray()
    for _, group in itertools.groupby(parts, lambda part: (part.input.digest, part.name)):
        of_one_file = list(group)
        with await of_one_file[0].input.open(of_one_file[0].name) as file:
            for _, name, offset, left in of_one_file:
                file.seek(offset)
                while left:
                    wanted = min(left, tickets.PACKAGE_BYTES - len(package))
                    if len(chunk := await asyncio.to_thread(file.read, wanted)) < wanted:
                        raise InvalidInputError(
                            f"{name or 'A file'} changed while it was sent. Submit the job again.",
                            "inputs",
                        )
                    package += chunk
                    left -= wanted
                    if len(package) == tickets.PACKAGE_BYTES:
                        yield package
                        package = bytearray()
    if package:
        yield package


def _raise_refusal(state: object) -> None:
    if isinstance(state, dict) and "error" in state:
        raise InvalidInputError(shorten(str(state["error"]), 400), "inputs")


def _order(inputs: list[Input], more_bytes: int) -> bytes:
    order = {
        "inputs": {found.digest: found.entries for found in inputs},
        "nearby": {digest: name for found in inputs for digest, name in found.nearby.items()},
        "more_bytes": more_bytes,
    }
    return gzip.compress(json.dumps(order).encode(), 6)


def _runs_on_the_head(request: Mapping[str, Any]) -> bool:
    """Then the head needs room for the job's own copy too."""
    reserves = job_info.settings_of(request).keys() & job_info.SIZE_FIELDS
    return not (reserves or sweep_facts(request["entrypoint"]))
