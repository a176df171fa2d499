"""The blocking handle of one job, and the history of all."""

from collections.abc import AsyncIterator, Generator, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from rayjob_widgets.client import loop, run_history
from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.submit.progress_line import run_with_progress
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.model.status import JobStatus
from rayjob_widgets.runs.store import RunStore
from rayjob_widgets.spec import values
from rayjob_widgets.spec.job_fields import PathLike
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.local_files import local_path


class Job:
    """A submitted job. Get one from a client's ``submit``, ``job`` or ``jobs``, or ``history()``.

    As a cell's value it shows a live status panel over a log pane. ``await job`` waits
    for its end.

    Example:
        >>> job = client.submit(JobSpec("python train.py", working_dir="."))
        >>> job.wait().phase
        <Phase.SUCCEEDED: 'SUCCEEDED'>
        >>> print(job.logs())
    """

    def __init__(self, job: AsyncJob) -> None:
        self._async = job

    @property
    def id(self) -> str:
        """The id by which ``client.job`` finds this job again."""
        return self._async.status.job_id

    @property
    def spec(self) -> JobSpec:
        """What was asked for, from the run's record or else from the cluster.

        Secrets are never stored. After a restart each is taken from the cluster, or else from
        the environment variable of its name. One that neither has stays masked.

        Raises:
            RayJobError: The job is not on record, and its cluster cannot tell of it.
        """
        return loop.run(self._async.spec())

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that it was given. A function's large ones are not on record, so in
        another kernel each reads like ``"<DataFrame>"``.
        """
        return loop.run(self._async.params())

    def status(self) -> JobStatus:
        """Return the status now, or the last known one with its ``connection_error`` set."""
        return loop.run(self._async.refresh()).public()

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Block until the job ends, well or badly, and return its status.

        Args:
            timeout: The most seconds to wait. By default there is no limit.

        Raises:
            WaitTimeoutError: The time ran out. The job runs on.
        """
        return loop.run(self._async.wait(timeout)).public()

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the job's end, and return its function's value, or raise its exception.

        This unpickles what the cluster sends, which can run any code. Call it only on a job
        that you trust. With several ranks, the value is rank 0's.

        Args:
            timeout: The most seconds to wait for the end. By default there is no limit.

        Raises:
            WaitTimeoutError: The time ran out. The job runs on.
            RayJobError: The job ended without a value, or the value does not load here.

        Example:
            >>> client.run(pow, 2, 10).result()
            1024
        """
        return run_with_progress(
            lambda feedback: self._async.results.value(timeout, feedback)
        ).load()

    def files(self) -> dict[str, int]:
        """Return the names of an ended job's outputs, each with its size in bytes.

        It logs a warning for anything that is missing, such as a pattern that matched nothing.

        Raises:
            RayJobError: The job has not ended, or its cluster went before they were listed.
        """
        files = loop.run(self._async.results.files(Feedback().warn))
        return {file.name: file.size for file in files}

    def download(self, to: PathLike, *, overwrite: bool = False, checkpoint: bool = False) -> Path:
        """Write an ended job's outputs under a folder, by their names, and return that folder.

        After a cut or an interrupt, calling it again goes on where it was.

        Args:
            to: The folder, which is made if need be.
            overwrite: Whether to replace files there that have other content.
            checkpoint: Write its last checkpoint instead. That works while the job runs, too.

        Raises:
            InvalidInputError: Files are in the way. Nothing was written.
            RayJobError: The job has not ended, or some files cannot be had. The rest are written.

        Example:
            >>> weights = torch.load(job.download("run-1") / "model.pt")
        """
        folder = local_path(values.text(to, "to"), Path.cwd())
        results = self._async.results
        download = results.download_checkpoint if checkpoint else results.download
        run_with_progress(lambda told: download(folder, told, overwrite=overwrite))
        return folder

    def logs(self) -> str:
        """Return all the output so far. A line in the text marks anything that is missing.

        Raises:
            RayJobError: The log cannot be read, and there is no saved copy.
        """
        return loop.run(self._async.logs())

    def tail(self) -> AsyncIterator[str]:
        """Yield the output from its start, in pieces as it comes, until the job has ended.

        Example:
            >>> async for piece in job.tail():
            ...     print(piece, end="")
        """
        return loop.iterate(self._async.tail())

    def metrics(self) -> list[dict[str, float | str]]:
        """Return the metrics so far, a row for each report: ``pandas.DataFrame(rows)``.

        They come from the job's metric files, in rows that have a ``file``, and else from its
        log. It logs a warning if some may be missing.

        Raises:
            RayJobError: The log cannot be read, and there is no saved copy.
        """
        return loop.run(self._async.metrics())

    def stacks(self) -> str:
        """Return where each Python process of a running job is, on every node, as text.

        It takes a few seconds, and the right to submit. Its last lines name any node or worker
        that is missing.

        Raises:
            RayJobError: The job is not running or has no runner, or the cluster cannot be reached.

        Example:
            >>> print(job.stacks())
        """
        return loop.run(self._async.inspection.stacks_text())

    def usage(self) -> list[dict[str, float | str]]:
        """Return the measured use of resources, a row for each sample: ``pandas.DataFrame(rows)``.

        A row has ``seconds`` since the command's start, and a ``source``: ``"job"``, a node or a
        GPU. It logs a warning if part of the job is not measured.

        Raises:
            RayJobError: The cluster cannot be reached, and nothing was measured before.

        Example:
            >>> max(row["memory_bytes"] for row in job.usage() if row["source"] == "job")
            1832000000.0
        """
        return loop.run(self._async.inspection.usage(Feedback().warn)).rows()

    def stop(self) -> JobStatus:
        """Ask for the job to stop. The phase is STOPPING until the cluster confirms.

        Raises:
            RayJobError: The cluster cannot be reached, or refuses.
        """
        loop.run(self._async.stop())
        return self._async.status.public()

    def suspend(self) -> JobStatus:
        """Remove a RayJob's own cluster until ``resume``, which starts its command again.

        Raises:
            RayJobError: The job has ended, or is not of a kind that can be suspended.
        """
        return loop.run(self._async.set_suspended(True)).public()

    def resume(self) -> JobStatus:
        """Start a suspended RayJob again, on a new cluster.

        Raises:
            RayJobError: The job has ended, or is not of a kind that can be suspended.
        """
        return loop.run(self._async.set_suspended(False)).public()

    def delete(self, *, local_only: bool = False) -> None:
        """Remove an ended job from the cluster, and its record and saved copies from this machine.

        Args:
            local_only: Leave the cluster alone, as for one that is gone for good.

        Raises:
            RayJobError: The job has not ended, or the cluster cannot be reached.
        """
        loop.run(self._async.forget() if local_only else self._async.delete())

    def resubmit(
        self,
        *,
        params: Mapping[str, Any] | None = None,
        files: Literal["current", "original"] | None = None,
        resume: bool = False,
    ) -> "Job":
        """Run the same job again in the same place, under a new id.

        Args:
            params: Parameters to change. The others stay as they were.
            files: ``"current"`` uploads the folder as it is now, and ``"original"`` runs the
                files that the job had. The default is ``"current"`` for a handle that was
                returned by a submit of current files. For any other it is ``"original"``,
                with a warning if the folder has changed.
            resume: Start with this ended job's last checkpoint. By default the new job has none.

        Raises:
            InvalidInputError: Those files are not to be had, or a secret is no longer known.
            RayJobError: The cluster cannot be reached, or refuses.
        """
        rerun = AsyncRerun(self._async)
        return Job(
            run_with_progress(lambda told: rerun.resubmit(files, told, params, resume=resume))
        )

    def __await__(self) -> Generator[Any, None, JobStatus]:
        status = yield from loop.run_async(self._async.wait()).__await__()
        return status.public()

    def __repr__(self) -> str:
        status = self._async.status
        is_stale = (status.is_saved_copy or status.connection_error) and not status.phase.is_final
        place = f"in {status.namespace}" if status.namespace else f"on {status.address}"
        return f"<Job {self.id} {'last seen ' if is_stale else ''}{status.phase} {place}>"

    def _ipython_display_(self) -> None:
        show_job(self)


def history() -> list[Job]:
    """Return the jobs that this user has submitted or opened, on any cluster, newest first.

    It makes no request, so it works with every cluster gone. A job asks its cluster when it is
    used, with the credentials of the latest client that was made for that cluster.

    Example:
        >>> last = history()[0]
        >>> last.status().phase, last.spec
    """
    return [Job(run_history.job_from(record)) for record in RunStore().all(warns_again=True)]


def async_job(job: Job) -> AsyncJob:
    return job._async  # noqa: SLF001 - The async API stays unexported.


def show_job(job: Job) -> None:
    # Widgets are a layer above, so they are found by name.
    resolve_name("rayjob_widgets.widgets.view.job_view:show")(job)
