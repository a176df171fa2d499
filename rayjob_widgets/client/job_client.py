"""What every blocking client can do: submit a job, find one again, list them all."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.client import loop
from rayjob_widgets.client.async_client import AsyncClient
from rayjob_widgets.client.job import Job
from rayjob_widgets.client.submit.progress_line import run_with_progress
from rayjob_widgets.client.sweep import Sweep
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.calls.function import as_keywords
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.sweep import Grid, Trials


class JobClient:
    _async: AsyncClient[Backend]

    def submit(self, spec: JobSpec) -> Job:
        """Upload what the job needs, start it, and return its handle.

        Args:
            spec: What to run. Its relative paths start at the current folder.

        Raises:
            InvalidInputError: The spec or its files cannot be used.
            DuplicateJobError: The spec's ``submission_id`` is taken.
            UnreachableError: The cluster does not answer.
            UnauthorizedError: The cluster refuses the credentials.
        """
        base = Path.cwd()
        return Job(run_with_progress(lambda feedback: self._async.submit(spec, base, feedback)))

    def run(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Job:
        """Submit a call of a function. For packages or resources, ``submit`` a ``JobSpec`` of it.

        Args:
            function: It takes along its helpers, its globals and the local modules it imports.
            arguments: The function's.
            keywords: The function's. ``submit`` names the errors.

        Example:
            >>> client.run(score, frame, k=5).result()
        """
        if not callable(function):
            raise InvalidInputError(
                "run takes a function, and then its arguments: run(train, lr=0.1). "
                'For a command, use submit(JobSpec("python train.py")).'
            )
        function, params = as_keywords(function, arguments, keywords)
        return self.submit(JobSpec(function, params=params))

    def submit_sweep(self, spec: JobSpec, grid: Grid, *, max_parallel: int | None = None) -> Sweep:
        """Run a job once for each set of parameters. The folder is packed only now.

        Args:
            spec: What to run. Each trial's parameters are added to its ``params``.
            grid: For each parameter a list of values, of which every combination runs; or a
                list of dicts, one for each trial. The limit is 1,000 trials.
            max_parallel: The most trials to run at once. By default it is as many as fit.

        Raises:
            InvalidInputError: The spec or the grid cannot be used. ``submit`` names the others.

        Example:
            >>> spec = JobSpec("python train.py --lr {lr}", working_dir=".")
            >>> sweep = client.submit_sweep(spec, {"lr": [0.1, 0.01]}, max_parallel=2)
        """
        base, trials = Path.cwd(), Trials.of(grid, max_parallel)
        return Sweep(
            run_with_progress(lambda told: self._async.submit(spec, base, told, None, trials))
        )

    def sweep(self, sweep_id: str) -> Sweep:
        """Reattach to a sweep. If the cluster cannot tell of it, open it from its record.

        Args:
            sweep_id: As ``sweep.id`` gave it.

        Raises:
            JobNotFoundError: Neither the cluster nor the records know it.
            InvalidInputError: The id is that of a single job.
        """
        return Sweep(loop.run(self._async.job(sweep_id)))

    def job(self, job_id: str) -> Job:
        """Reattach to a job. If the cluster cannot tell of it, open it from its record.

        Args:
            job_id: As ``job.id`` gave it.

        Raises:
            JobNotFoundError: Neither the cluster nor the records know the job.
            UnreachableError: The cluster does not answer, and the job is not on record.
        """
        return Job(loop.run(self._async.job(job_id)))

    def jobs(self) -> list[Job]:
        """Return every job that the cluster has, whoever submitted it, newest first.

        A sweep is one job. Its trials are in ``client.sweep(job.id).jobs``.

        Raises:
            UnreachableError: The cluster does not answer.
            UnauthorizedError: The cluster refuses the credentials.
        """
        return [Job(job) for job in loop.run(self._async.jobs())]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._async.target.label}>"


def async_client(client: JobClient) -> AsyncClient[Backend]:
    return client._async  # noqa: SLF001 - The async API stays unexported.
