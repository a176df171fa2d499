"""Starts each trial when there is room, follows it, and publishes the state of all."""

from __future__ import annotations

import json
import os
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..rayjob_runner.dashboard import Dashboard, Json, retrying
from ..rayjob_runner.faults import ignoring
from ..rayjob_runner.protocol import CONFIG_VARIABLE, NONCE_KEY, PROGRESS, SWEEP_STATE
from . import FOLDER, SECRET_VARIABLE, SWEEP_KEY, VERSION
from .gathering import gather
from .room import trials_at_once
from .trial import Trial

_TICK_SECONDS, _NODES_SECONDS = 0.3, 10
# Of the 3 seconds that Ray allows after a stop.
_STOPPING_SECONDS = 1.5
# Short, since a trial whose node is gone holds up the copies of the others.
_GATHERING_SECONDS = 3


class Coordinator:
    def __init__(
        self, dashboard: Dashboard, plan: Json, numbers: Iterable[int], outputs: Path
    ) -> None:
        self._dashboard, self._plan, self._outputs = dashboard, plan, outputs
        metadata = json.loads(os.environ[CONFIG_VARIABLE])["metadata"]
        own_id = metadata["job_submission_id"]
        own = dashboard.own_job(own_id)
        self._secrets = [os.environ[SECRET_VARIABLE.format(n)] for n in range(plan["secrets"])]
        self._nonce = metadata.get(NONCE_KEY, "")
        shared = {
            "runtime_env": _without_this_package(own["runtime_env"]),
            "metadata": {SWEEP_KEY: f"{own_id}/{own['start_time']}", NONCE_KEY: self._nonce},
        }
        self._trials = [
            Trial(dashboard, own_id, number, plan["trials"][number - 1], shared, self._secrets)
            for number in numbers
        ]
        self._gathering = ThreadPoolExecutor(2)
        self._published: object = None
        self._room, self._room_due = 1, 0.0

    def run(self) -> int:
        try:
            self._publish()
            while not all(trial.has_ended for trial in self._trials):
                self._advance()
                self._publish()
                time.sleep(_TICK_SECONDS)
        finally:
            self._stop_the_rest()
        self._gathering.shutdown()
        tally = Counter(trial.status for trial in self._trials)
        print("Trial status:", " | ".join(f"{n} {status}" for status, n in sorted(tally.items())))
        return int(tally["FAILED"] == len(self._trials))

    def _advance(self) -> None:
        for trial in self._active():
            self._follow(trial)
        waiting = [trial for trial in self._trials if not (trial.is_active or trial.has_ended)]
        for trial in waiting[: max(self._limit() - len(self._active()), 0)]:
            trial.start()
            self._say(trial, "started")
            self._follow(trial)

    def _follow(self, trial: Trial) -> None:
        trial.follow()
        if trial.has_ended:
            self._say(trial, trial.status.lower())
            if self._plan["gathers"] and trial.info.get("driver_node_id"):
                self._gathering.submit(self._gather, trial)

    def _gather(self, trial: Trial) -> None:
        try:
            retrying(
                lambda: gather(self._dashboard, trial, self._nonce, self._outputs),
                _GATHERING_SECONDS,
            )
        except Exception as error:  # Its pool would drop any error in silence.
            self._say(trial, f"may lose files with this cluster ({error})")

    def _limit(self) -> int:
        if time.monotonic() > self._room_due and not self._plan["max_parallel"]:
            self._room_due = time.monotonic() + _NODES_SECONDS
            with ignoring(OSError, LookupError):
                nodes, before = self._dashboard.listed("nodes", state="ALIVE"), self._room
                self._room = trials_at_once(nodes, self._plan["needs"], self._plan["span"])
                if self._room != before:
                    print(f"Sweep: up to {self._room} trials are submitted at once.")
        return int(self._plan["max_parallel"] or self._room)

    def _active(self) -> list[Trial]:
        return [trial for trial in self._trials if trial.is_active]

    def _stop_the_rest(self) -> None:
        give_up_at = time.monotonic() + _STOPPING_SECONDS
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(Trial.stop, self._active()))
        self._publish()
        while self._active() and time.monotonic() < give_up_at:
            for trial in self._active():
                self._follow(trial)
            self._publish()
            time.sleep(0.1)

    def _say(self, trial: Trial, event: str) -> None:
        print(f"Trial {trial.number} of {len(self._plan['trials'])} {event}: {trial.label}")

    def _publish(self) -> None:
        trials = [trial.state() for trial in self._trials]
        if trials != self._published:
            done = sum(trial.has_ended for trial in self._trials)
            with ignoring(OSError):  # A full disk may pass.
                self._write(SWEEP_STATE, {"version": VERSION, "trials": trials})
                self._write(PROGRESS, {"done": done, "total": len(trials), "what": "trials"})
                self._published = trials

    def _write(self, name: str, content: Json) -> None:
        (path := self._outputs / name).parent.mkdir(exist_ok=True)
        (draft := self._outputs.with_name("draft")).write_text(json.dumps(content))
        draft.replace(path)


def _without_this_package(runtime_env: Json) -> Json:
    modules = [uri for uri in runtime_env["py_modules"] if Path(uri).stem != FOLDER.parent.name]
    theirs = {key: value for key, value in runtime_env.items() if key != "_ray_commit"}
    return {**theirs, "py_modules": modules}
