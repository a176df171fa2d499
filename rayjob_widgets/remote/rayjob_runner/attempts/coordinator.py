"""Starts an attempt, follows it, and starts another if it has lost a node."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path

from ..child_job import ChildJob
from ..dashboard import Dashboard, Json
from ..faults import guarding, ignoring
from ..job_config import JobConfig
from ..log_pieces import LogPieces
from ..metric_files.spool import Spool
from ..protocol import (
    ATTEMPT,
    ATTEMPT_KEY,
    ENDED,
    EVICTED_CODE,
    LINEAGE_KEY,
    NEW_ATTEMPT,
    RESERVATIONS,
    VERSION,
)
from ..stops import Stops, say
from ..storage import RunFolders, write_json
from .losses import find_loss, host_names
from .relay import Relay

_TICK_SECONDS, _ASK_SECONDS = 0.05, 0.3


class Coordinator:
    def __init__(self, config: JobConfig, log: Path) -> None:
        self._config, self._logs = config, log.parent
        self._folders = RunFolders(self._logs, config.folder)
        self._folders.remove()
        self._hold = self._folders.hold()
        self._log = LogPieces(log, self._folders.public)
        self._log.update()
        self._spool = Spool(self._folders)
        self._dashboard = Dashboard()
        self._own = self._dashboard.own_job(config.id)
        self._names: dict[str, str] = {}
        self._stops = Stops(self._folders.eviction_mark)

    def run(self) -> int:
        """Returns the exit code of the last attempt."""
        self._stops.catch_signals()
        most = self._config.settings["restarts"] + 1
        for number in range(1, most + 1):
            attempt, relay = self._run_attempt(number)
            loss = self._loss_of(attempt, relay)
            if not loss:
                self._say_why(attempt)
                break
            if number == most:
                say(ENDED, f"{loss} That was attempt {most} of {most}, so the job has failed.")
            else:
                say(NEW_ATTEMPT, f"{loss} Attempt {number + 1} of {most} starts here.")
        with guarding("pass on the last attempt's outputs"):
            relay.adopt_report()
        self._log.update(has_ended=True)
        os.close(self._hold)
        self._folders.finish([])
        if attempt.status == "SUCCEEDED":
            return 0
        return attempt.info.get("driver_exit_code") or (EVICTED_CODE if self._is_ending() else 1)

    def _is_ending(self) -> bool:
        return bool(self._stops.deadline) or self._folders.eviction_mark.exists()

    def _run_attempt(self, number: int) -> tuple[ChildJob, Relay]:
        first_id = f"{self._config.id}-attempt-{number}"
        attempt = ChildJob(self._dashboard, first_id, self._request(number), ATTEMPT_KEY, [])
        attempt.start()
        relay = Relay(self._dashboard, attempt, self._own, self._folders, self._logs)
        published = named = None
        ask_at = 0.0
        while not attempt.has_ended:
            if time.monotonic() > ask_at:
                ask_at = time.monotonic() + _ASK_SECONDS
                attempt.follow()
                if (node := attempt.info.get("driver_node_id")) and node != named:
                    named, self._names = node, {**self._names, **host_names(self._dashboard)}
                is_waiting = attempt.status == "PENDING"
                # The preStop hook signals an attempt that runs.
                if self._stops.deadline or (is_waiting and self._is_ending()):
                    attempt.stop()
                    if is_waiting:  # If it starts after all, it ends at once.
                        break
            with ignoring(OSError):
                if attempt.info and published != attempt.id:
                    state = {"version": VERSION, "number": number, "id": attempt.id}
                    write_json(self._folders.public / ATTEMPT, state)
                    published = attempt.id
            self._log.update(relay.update())
            with guarding("serve the job's metrics"):
                self._log.metrics = self._spool.serve()
            time.sleep(_TICK_SECONDS)
        relay.finish()
        self._log.update()
        return attempt, relay

    def _request(self, number: int) -> Json:
        config, own = self._config, self._own
        mark = {"id": config.id, "folder": config.folder, "number": number}
        ours = {ATTEMPT_KEY: json.dumps(mark), LINEAGE_KEY: config.lineage}
        # The launcher reserves for its ranks, and needs nothing itself.
        reserved = ["label_selector"] if config.has_ranks else RESERVATIONS
        return {
            "entrypoint": own["entrypoint"],
            "runtime_env": {k: v for k, v in own["runtime_env"].items() if k != "_ray_commit"},
            "metadata": {**own["metadata"], **ours},
            **{f"entrypoint_{k}": config.settings[k] for k in reserved if k in config.settings},
        }

    def _loss_of(self, attempt: ChildJob, relay: Relay) -> str | None:
        if attempt.status != "FAILED" or self._is_ending():
            return None
        loss = find_loss(self._dashboard, attempt.info, relay, self._names, self._is_ending)
        return None if self._is_ending() else loss

    def _say_why(self, attempt: ChildJob) -> None:
        """Says what ended an attempt whose own output does not."""
        if attempt.status == "STOPPED" and not self._stops.deadline:
            say(ENDED, f"Its attempt {attempt.id} was stopped.")
        elif attempt.status == "FAILED" and attempt.info.get("driver_exit_code") is None:
            print(message := attempt.info["message"].strip(), flush=True)
            say(ENDED, message.rpartition("\n")[2] or "Ray gave no reason.")
