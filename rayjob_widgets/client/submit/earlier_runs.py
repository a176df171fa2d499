"""Makes inputs of what earlier runs have left: their outputs, and a checkpoint to resume from."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from typing import IO

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.client.connection import Connection
from rayjob_widgets.client.results.checkpoints import require_checkpoints, require_entries
from rayjob_widgets.client.results.results import Results
from rayjob_widgets.client.status.watcher import Watcher
from rayjob_widgets.model.errors import InvalidInputError, JobActiveError, RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.rayjob_runner.protocol import (
    PART_BYTES,
    path_in_logs,
    run_folder,
)
from rayjob_widgets.remote.rayjob_runner.staging.manifests import Entry, split
from rayjob_widgets.runs.report import OutputFile
from rayjob_widgets.spec.inputs.input import Input
from rayjob_widgets.spec.inputs.names import JOB_SCHEME
from rayjob_widgets.tracing import ignoring


async def read_outputs(
    origins: Mapping[str, str], connection: Connection[Backend], warn: Callable[[str], None]
) -> dict[str, Input]:
    """Returns an input for each of ``origins`` that is a job."""
    # Handles are made by the layer above this module, so that is found by name.
    find = resolve_name("rayjob_widgets.client.run_history:find_run")
    inputs = {}
    for name, origin in origins.items():
        if origin.startswith(JOB_SCHEME):
            about = f"The input {name} is the outputs of {origin.removeprefix(JOB_SCHEME)}"
            try:
                watcher, results = await find(origin, connection)
                inputs[name] = await _outputs_of(watcher, results, about, warn)
            except InvalidInputError:
                raise
            except RayJobError as error:
                raise InvalidInputError(f"{about}. {error}", "inputs") from None
    return inputs


async def read_resumed(
    watcher: Watcher, results: Results, warn: Callable[[str], None]
) -> Input | str:
    """Returns a run's checkpoint, or its folder if that is on a volume."""
    home = require_checkpoints(status := await watcher.refresh())
    if not status.phase.is_final:
        raise JobActiveError(f"Job {status.job_id!r} has not ended. Stop it, and wait for that.")
    if home.volume:
        with ignoring(RayJobError):  # The volume outlives the cluster that could say more.
            if warning := (await results.checkpoint()).warning:
                warn(warning)
        return home.volume
    checkpoint = require_entries(await results.checkpoint(), status)
    if checkpoint.warning:
        warn(f"{checkpoint.warning} The new job starts from the one before.")
    entries = [entry.as_json() for entry in checkpoint.entries]
    return _input_of(entries, checkpoint.files, status, results)


async def _outputs_of(
    watcher: Watcher, results: Results, about: str, warn: Callable[[str], None]
) -> Input:
    if (status := await watcher.refresh()).phase is not Phase.SUCCEEDED:
        fix = "Give a job that has." if status.phase.is_final else "Wait for it first."
        raise InvalidInputError(
            f"{about}, which has not succeeded: it is {status.phase}. {fix}", "inputs"
        )
    report = await results.report()
    if not (files := [file for file in report.files if file.is_users]):
        fix = "Give one of its trials." if status.sweep else "Name them in its outputs=[...]."
        raise InvalidInputError(
            f"{about}, which has none. {' '.join(report.notes) or fix}", "inputs"
        )
    for note in report.notes:
        warn(f"{about}. {note}")
    entries = [{"name": file.name, "parts": await _parts_of(file, results)} for file in files]
    return _input_of(entries, files, status, results)


async def _parts_of(file: OutputFile, results: Results) -> list[tuple[str, int]]:
    """A runner that had no time or no room has left the file whole, and it is split here."""
    if all(part.sha256 and part.size <= PART_BYTES for part in file.parts):
        return [(str(part.sha256), part.size) for part in file.parts]
    with await results.open(file) as copy:
        return await asyncio.to_thread(lambda: [(sha, len(part)) for sha, part in split(copy)])


def _input_of(
    entries: list[Entry], files: Sequence[OutputFile], status: JobState, results: Results
) -> Input:
    run, by_name = run_folder(status.submission_id or "", status.nonce), {f.name: f for f in files}
    nearby = {
        part.sha256: path_in_logs(run, part.name)
        for file in files
        for part in file.parts
        if part.sha256 and part.size <= PART_BYTES
    }

    async def open_file(name: str) -> IO[bytes]:
        return await results.open(by_name[name])

    return Input(entries, open_file, nearby)
