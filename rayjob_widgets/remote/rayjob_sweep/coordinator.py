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
from ..rayjob_runner.protocol import (
    CONFIG_VARIABLE,
    LINEAGE_KEY,
    NONCE_KEY,
    PROGRESS,
    SETTINGS_KEY,
    STOP_VARIABLE,
    SWEEP_STATE,
    lineage_of,
    on_volume,
)
from . import FOLDER, SECRET_VARIABLE, SWEEP_KEY, TALLY, VERSION, trial_id
from .gathering import gather
from .journal import Journal
from .room import trials_at_once
from .trial import Trial

_TICK_SECONDS, _NODES_SECONDS = 0.3, 10
# Of the seconds that Ray allows after a stop, this many are left to the runner.
_RUNNERS_SECONDS = 1.5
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
        settings, lineage = (
            json.loads(metadata.get(SETTINGS_KEY, "{}")),
            lineage_of(own_id, metadata),
        )
        runtime_env = _without_this_package(own["runtime_env"])
        marks = {SWEEP_KEY: f"{own_id}/{own['start_time']}", NONCE_KEY: self._nonce}
        self._trials = []
        for number in numbers:
            planned = plan["trials"][number - 1]
            ours = {LINEAGE_KEY: trial_id(lineage, number), **_with_inputs(planned, settings)}
            shared = {"runtime_env": runtime_env, "metadata": {**marks, **ours}}
            self._trials.append(Trial(dashboard, own_id, number, planned, shared, self._secrets))
        volume = settings.get("output_volume") if plan["gathers"] else None
        self._journal = Journal(Path(on_volume(volume, lineage)), outputs) if volume else None
        self._gathering = ThreadPoolExecutor(2)
        self._published: object = None
        self._room, self._room_due = 1, 0.0

    def run(self) -> int:
        try:
            self._restore()
            self._publish()
            while not all(trial.has_ended for trial in self._trials):
                self._advance()
                self._publish()
                time.sleep(_TICK_SECONDS)
        finally:
            self._stop_the_rest()
        self._gathering.shutdown()
        tally = Counter(trial.status for trial in self._trials)
        print(TALLY, " | ".join(f"{n} {status}" for status, n in sorted(tally.items())))
        return int(tally["FAILED"] == len(self._trials))

    def _restore(self) -> None:
        for trial in self._trials:
            with ignoring(OSError, ValueError):  # Then it runs again.
                if self._journal and self._journal.restore(trial):
                    self._say(trial, f"{trial.status.lower()} on an earlier cluster")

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
            if self._journal:
                self._journal.add(trial)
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
        began = time.monotonic()
        give_up_at = began + float(os.environ.get(STOP_VARIABLE, 3)) - _RUNNERS_SECONDS
        # At an eviction the preStop hook signals the trials that run.
        is_eviction = self._outputs.with_name("evicted").exists()
        unsignalled = [t for t in self._active() if not is_eviction or t.status == "PENDING"]
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(Trial.stop, unsignalled))
        self._publish()
        while self._active() and time.monotonic() < give_up_at:
            if all(trial.status == "PENDING" for trial in self._active()):  # Ray may not end those.
                give_up_at = min(give_up_at, began + _RUNNERS_SECONDS)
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


def _with_inputs(planned: Json, sweep_settings: Json) -> Json:
    """The plan is made before the inputs are hashed, so only the sweep's own job names them."""
    if "inputs" not in sweep_settings:
        return {}
    settings = json.loads(planned["request"]["metadata"].get(SETTINGS_KEY, "{}"))
    return {SETTINGS_KEY: json.dumps({**settings, "inputs": sweep_settings["inputs"]})}


def _without_this_package(runtime_env: Json) -> Json:
    modules = [uri for uri in runtime_env["py_modules"] if Path(uri).stem != FOLDER.parent.name]
    theirs = {key: value for key, value in runtime_env.items() if key != "_ray_commit"}
    return {**theirs, "py_modules": modules}
