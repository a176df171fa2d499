"""How far a running job has got, where Ray's numbers can honestly say."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from rayjob_widgets.backends.ray.cluster_state import ClusterState, filters

_LEAST_TASKS = 4


@dataclass(frozen=True)
class WorkDone:
    done: int
    total: int
    what: str


class WorkMeter:
    """For one job. Ask it no more often than ``ClusterState`` renews its answers."""

    def __init__(self) -> None:
        self._last_total = 0

    async def read(self, state: ClusterState, ray_job_id: str) -> WorkDone | None:
        answer = await state.ask(f"/api/data/datasets/{quote(ray_job_id, safe='')}")
        try:
            if datasets := answer and answer["datasets"]:
                return _of_datasets(datasets)  # Ray Data adds tasks as it goes.
            route = f"/api/v0/tasks/summarize?{filters(job_id=ray_job_id)}"
            return self._of_tasks((await state.ask(route))["data"]["result"])
        except (LookupError, TypeError):
            return None

    def _of_tasks(self, result: dict[str, Any]) -> WorkDone | None:
        kinds = result["result"]["node_id_to_summary"]["cluster"]["summary"].values()
        counts = [kind["state_counts"] for kind in kinds if kind["type"] == "NORMAL_TASK"]
        total = sum(sum(each.values()) for each in counts)
        done = sum(each.get("FINISHED", 0) + each.get("FAILED", 0) for each in counts)
        is_steady, self._last_total = total == self._last_total, total
        is_whole = result["num_after_truncation"] >= result["num_filtered"]
        if is_steady and is_whole and done < total and total >= _LEAST_TASKS:
            return WorkDone(done, total, "tasks submitted so far")
        return None


def _of_datasets(datasets: list[dict[str, Any]]) -> WorkDone | None:
    for dataset in datasets:
        if dataset["state"] == "RUNNING" and (total := dataset["total"]):
            return WorkDone(
                min(int(dataset["progress"]), int(total)), int(total), "Ray Data blocks"
            )
    return None
