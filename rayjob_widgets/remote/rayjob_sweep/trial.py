"""One trial of a sweep."""

from __future__ import annotations

from ..rayjob_runner.child_job import ChildJob
from ..rayjob_runner.dashboard import Dashboard, Json
from . import SECRET_MARK, SWEEP_KEY, trial_id


class Trial(ChildJob):
    def __init__(
        self,
        dashboard: Dashboard,
        sweep_id: str,
        number: int,
        planned: Json,
        shared: Json,
        secrets: list[str],
    ) -> None:
        self.number, self._planned = number, planned
        request = dict(planned["request"])
        for index, secret in enumerate(secrets):
            request["entrypoint"] = request["entrypoint"].replace(SECRET_MARK.format(index), secret)
        request = {**request, **shared, "metadata": {**request["metadata"], **shared["metadata"]}}
        super().__init__(dashboard, trial_id(sweep_id, number), request, SWEEP_KEY, secrets)

    @property
    def label(self) -> str:
        return str(self._planned["label"])

    def state(self) -> Json:
        shown = {key: self._planned[key] for key in ("params", "command")}
        return {"number": self.number, **shown, "id": self.id, "info": self.info}
