"""A job that a coordinator submits to its own cluster, from its wait to its end."""

from __future__ import annotations

import time

from .dashboard import PATIENCE_SECONDS, BadRequestError, Dashboard, Json
from .faults import ignoring, log_error

_ENDS = {"SUCCEEDED", "FAILED", "STOPPED"}
_REPORTED = ("status", "start_time", "end_time", "driver_exit_code", "driver_node_id", "job_id")
_LONGEST_MESSAGE, _SHORTEST_SECRET = 1500, 4
# With fewer, one slow answer would use up all patience.
_LEAST_MISSES = 5
_START_TIMEOUT = "Job supervisor actor failed to start within"


class ChildJob:
    """``owner_key`` names the entry of its metadata that tells it from other jobs of its id."""

    def __init__(
        self, dashboard: Dashboard, first_id: str, request: Json, owner_key: str, secrets: list[str]
    ) -> None:
        self._dashboard, self._first_id = dashboard, first_id
        self._request, self._owner_key = request, owner_key
        self.secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
        # Ray's id for the present submit, and what Ray last said of that.
        self.id: str | None = None
        self.info: Json = {}
        self._submits = 0
        self._stopped_id: str | None = None
        # When Ray has denied having the job, since it last had it.
        self._misses: list[float] = []
        self._timed_out: list[str] = []

    @property
    def entrypoint(self) -> str:
        return str(self._request["entrypoint"])

    @property
    def status(self) -> str:
        return str(self.info.get("status", "PENDING"))

    @property
    def has_ended(self) -> bool:
        return self.status in _ENDS

    @property
    def is_active(self) -> bool:
        return self.id is not None and not self.has_ended

    def start(self) -> None:
        self._submits += 1
        self.id = self._first_id + (f"-{self._submits}" if self._submits > 1 else "")
        self.info, self._misses = {}, []

    def follow(self) -> None:
        """A request that fails is made again at the next call."""
        assert self.id is not None
        with ignoring(OSError):
            info = self._dashboard.job(self.id)
            self._misses = [*self._misses, time.monotonic()] if info is None else []
            if info is None and not self.info:
                self._submit()
            elif info is None:
                if self._is_long_missing():
                    self._fail("Its job was deleted from the cluster.")
            elif not self._is_ours(info):
                self.start()
            elif info["status"] == "FAILED" and _START_TIMEOUT in (info["message"] or ""):
                self._timed_out.append(self.id)  # Ray would bring it back if it were deleted now.
                self.start()
            else:
                self._note(info)

    def stop(self) -> None:
        """A request that fails is made again at the next call."""
        with ignoring(OSError):
            if self.id and self.id != self._stopped_id:
                self._dashboard.stop(self.id)
                self._stopped_id = self.id

    def _is_ours(self, info: Json) -> bool:
        key = self._owner_key
        return bool((info["metadata"] or {}).get(key) == self._request["metadata"][key])

    def _submit(self) -> None:
        try:
            self._dashboard.submit({**self._request, "submission_id": self.id})
        except OSError as error:
            log_error(OSError(self._masked(str(error))))  # Ray may quote the request.
            is_invalid = isinstance(error, BadRequestError) and len(self._misses) >= _LEAST_MISSES
            if is_invalid or self._is_long_missing():
                self._fail(f"Its job could not be submitted. {error}")

    def _is_long_missing(self) -> bool:
        """A head that is restarting denies jobs that it has, and refuses new ones."""
        misses = self._misses
        return len(misses) >= _LEAST_MISSES and misses[-1] - misses[0] >= PATIENCE_SECONDS

    def _note(self, info: Json) -> None:
        self.info = {key: info[key] for key in _REPORTED if info.get(key) is not None}
        if self.status == "FAILED":
            self._fail(info["message"] or "")
        while self._timed_out and self.status != "PENDING":
            with ignoring(OSError):
                self._dashboard.delete(self._timed_out.pop())

    def _masked(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "*" * len(secret))
        return text

    def _fail(self, message: str) -> None:
        first, _, rest = self._masked(message).partition("\n")
        message = f"{first[:_LONGEST_MESSAGE]}\n{rest[-_LONGEST_MESSAGE:]}"
        self.info = {**self.info, "status": "FAILED", "message": message}
