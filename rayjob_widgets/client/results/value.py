"""A function's value or exception. Only ``Job.result`` unpickles, through this."""

import pickle
from dataclasses import dataclass
from typing import IO, Any

from rayjob_widgets.client.results.results import Results
from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.remote.rayjob_runner.protocol import VALUE
from rayjob_widgets.runs.report import Envelope


class RemoteTraceback(Exception):  # noqa: N818 - As in concurrent.futures, which users know.
    """The cause of an exception that a job raised. Its text is the traceback on the cluster."""


@dataclass(frozen=True, repr=False)
class PickledValue:
    envelope: Envelope
    # None if it could not be pickled.
    file: IO[bytes] | None

    def load(self) -> Any:
        """On the caller's thread, since it may import much, and run any code."""
        text = self.envelope.traceback
        cause = RemoteTraceback(f"\n\n{text.rstrip()}") if text else None
        try:
            value = self._unpickled()
        except RayJobError as error:
            raise error from cause or error.__cause__
        if cause and isinstance(value, Exception):
            raise value from cause
        return value

    def _unpickled(self) -> Any:
        envelope = self.envelope
        verb = "raised" if envelope.traceback else "returned"
        what = f"The job {verb} a value of type {envelope.type}"
        if self.file is None:
            raise RayJobError(
                f"{what}, which could not be pickled: {envelope.pickling_error}. "
                f"Return plain data, or write a file. It was:\n{envelope.repr}"
            )
        try:
            with self.file:
                return pickle.load(self.file)
        except Exception as error:
            where = f"The pickle is {self.file.name}. " if hasattr(self.file, "name") else ""
            raise RayJobError(
                f"{what}, which does not load here: {shorten(repr(error))}. Install the job's "
                f"packages, and call result() again. {where}It holds:\n{envelope.repr}"
            ) from error


async def fetch_value(results: Results, status: JobState) -> PickledValue:
    failure = f"Job {status.job_id!r} has no result, since it is {status.phase}. {status.reason}"
    has_succeeded = status.phase is Phase.SUCCEEDED
    try:
        report, envelope = await results.report(), await results.envelope()
    except RayJobError as error:
        raise (error if has_succeeded else type(error)(f"{failure} {error}")) from None
    # Another rank may have failed after the first had returned.
    if not (has_succeeded or (envelope and envelope.traceback and status.phase is Phase.FAILED)):
        raise RayJobError(failure)
    if envelope is None:
        hint = "Only a function or a %%rayjob cell that returns, and does not exit, has one."
        raise RayJobError(" ".join([f"Job {status.job_id!r} left no value.", hint, *report.notes]))
    if (file := report.find(VALUE)) is None and not envelope.pickling_error:
        raise RayJobError(f"The job's value did not come back. {' '.join(report.notes)}")
    return PickledValue(envelope, await results.open(file) if file else None)
