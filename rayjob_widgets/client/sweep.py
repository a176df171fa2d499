"""The blocking handle of a sweep."""

from typing import Any, Literal

from rayjob_widgets.client import loop
from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.async_sweep import AsyncSweep
from rayjob_widgets.client.comparison import ranking
from rayjob_widgets.client.job import Job, show_job
from rayjob_widgets.model.status import JobStatus


class Sweep:
    """One job run with many parameters. Get one from a client's ``submit_sweep`` or ``sweep``.

    A small job on the cluster starts the trials, so the sweep goes on without this kernel. As
    a cell's value it shows a live leaderboard, and the trials' charts.

    Example:
        >>> sweep = client.submit_sweep(JobSpec("python train.py --lr {lr}"), {"lr": [0.1, 0.01]})
        >>> sweep.wait()
        >>> sweep.best("val_loss").params
        {'lr': 0.01}
    """

    def __init__(self, job: AsyncJob) -> None:
        self._async = AsyncSweep(job)
        self._jobs: dict[AsyncJob, Job] = {}

    @property
    def id(self) -> str:
        """The id by which ``client.sweep`` finds it again. It is also that of its own job."""
        return self._async.job.status.job_id

    @property
    def jobs(self) -> list[Job]:
        """Its trials, in the order of their parameters. Those that wait are ``QUEUED``."""
        return list(map(self._job, loop.run(self._async.checked_trials())))

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Block until every trial has ended and is saved, and return the status of the whole.

        That is ``SUCCEEDED`` unless all trials failed, and its reason counts those that did.
        It logs a warning if some trials' logs or results could not be saved in time.

        Args:
            timeout: The most seconds to wait. By default there is no limit.

        Raises:
            WaitTimeoutError: The time ran out. The sweep runs on.
        """
        return loop.run(self._async.wait(timeout)).public()

    def stop(self) -> JobStatus:
        """Stop the trials that run, and start no more.

        Raises:
            RayJobError: The cluster cannot be reached, or refuses.
        """
        loop.run(self._async.stop())
        return self._async.job.status.public()

    def results(self) -> list[dict[str, Any]]:
        """Return a row for each trial so far, failed ones too: ``pandas.DataFrame(rows)``.

        A row has ``job_id``, ``phase``, the parameters, each metric's last value under its name
        and its best under ``best_`` and its name, ``seconds`` and ``reason``. If a trial could
        not be read whole, its ``reason`` says so, and a warning is logged.
        """

        async def rows() -> list[dict[str, Any]]:
            return await ranking.result_rows(await self._async.checked_trials())

        return loop.run(rows())

    def best(self, metric: str, mode: Literal["min", "max"] | None = None) -> Job:
        """Return the trial that has reached the best value. A failed one is the last resort.

        It logs a warning that names the trials that could not be read whole, if there are any.

        Args:
            metric: A name that the trials print, or a key of the dict that they return.
            mode: Whether lower or higher is better. By default the name tells, or else it
                is guessed from the curves, with a warning.

        Raises:
            RayJobError: No trial has that metric. The message lists those that they have.
        """

        async def best() -> AsyncJob:
            return await ranking.best_of(await self._async.checked_trials(), metric, mode)

        return self._job(loop.run(best()))

    def __repr__(self) -> str:
        return repr(Job(self._async.job)).replace("<Job", "<Sweep", 1)

    def _ipython_display_(self) -> None:
        show_job(Job(self._async.job))

    def _job(self, trial: AsyncJob) -> Job:
        return self._jobs.setdefault(trial, Job(trial))
