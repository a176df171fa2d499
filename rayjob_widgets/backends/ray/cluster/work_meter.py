"""Measures a running job's progress, where Ray's counts are reliable enough."""

from typing import Any

from rayjob_widgets.spec.cluster.capacity import WorkDone

_LEAST_TASKS = 4


class TaskMeter:
    """Counts one job's tasks. A total is used only once two answers in a row agree on it."""

    def __init__(self) -> None:
        self._last_summary: object = None
        self._last_total = 0
        self._work: WorkDone | None = None

    def read(self, summary: dict[str, Any]) -> WorkDone | None:
        if summary is not self._last_summary:
            self._last_summary, self._work = summary, self._count(summary)
        return self._work

    def _count(self, summary: dict[str, Any]) -> WorkDone | None:
        kinds = summary["result"]["node_id_to_summary"]["cluster"]["summary"].values()
        counts = [kind["state_counts"] for kind in kinds if kind["type"] == "NORMAL_TASK"]
        total = sum(sum(by_state.values()) for by_state in counts)
        done = sum(by_state.get("FINISHED", 0) + by_state.get("FAILED", 0) for by_state in counts)
        is_steady, self._last_total = total == self._last_total, total
        is_whole = summary["num_after_truncation"] >= summary["num_filtered"]
        if is_steady and is_whole and done < total and total >= _LEAST_TASKS:
            return WorkDone(done, total, "tasks submitted so far")
        return None


def dataset_progress(datasets: list[dict[str, Any]]) -> WorkDone | None:
    for dataset in datasets:
        if dataset["state"] == "RUNNING" and (total := dataset["total"]):
            done = min(int(dataset["progress"]), int(total))
            return WorkDone(done, int(total), "Ray Data blocks")
    return None
