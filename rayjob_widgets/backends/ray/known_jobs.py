"""Caches Ray's records of jobs, so that their fixed parts are fetched only once."""

from rayjob_widgets.backends.ray.job_info import JobInfo
from rayjob_widgets.backends.ray.jobs_api import JobsApi
from rayjob_widgets.model.errors import JobNotFoundError
from rayjob_widgets.model.state import JobState


class KnownJobs:
    def __init__(self, api: JobsApi) -> None:
        self._api = api
        self._infos: dict[str, tuple[float, JobInfo]] = {}

    def remember(self, status: JobState, info: JobInfo) -> None:
        self._infos[status.job_id] = _start_on_ray(status), info

    def remember_listed(self, listed: list[tuple[JobState, JobInfo]]) -> None:
        """Keeps the listed jobs that are active or known. Most ended ones are never opened."""
        self._infos = {
            status.job_id: (_start_on_ray(status), info)
            for status, info in listed
            if not status.has_ended or status.job_id in self._infos
        }

    async def info(self, status: JobState) -> JobInfo:
        start, info = self._infos.get(status.job_id, (None, {}))
        if start != _start_on_ray(status):
            info = await self._api.info(status.job_id)
            if abs((info.get("start_time") or 0) / 1000 - _start_on_ray(status)) > 0.0005:
                raise JobNotFoundError(f"Another job has taken the id {status.job_id!r}.")
            self.remember(status, info)
        return info


def _start_on_ray(status: JobState) -> float:
    reached_at = status.rayjob.reached_ray_at
    return reached_at.timestamp() if reached_at else status.run[0]
