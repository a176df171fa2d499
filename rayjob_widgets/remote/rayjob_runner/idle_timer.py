"""The entrypoint of a warm cluster's RayJob. It ends when the cluster has been idle for long
enough, and KubeRay then removes the cluster.

Its log has one line for each change of its state. docs/internals/formats.md describes those.
"""

from __future__ import annotations

import json
import os
import time
from importlib import import_module
from pathlib import Path

from .dashboard import Dashboard, Json
from .faults import ignoring, log_to
from .protocol import ATTEMPT_KEY, HELPER_KEY, HOLD, IDLE_TIMER, TIMER_MARK, VERSION

# How long a new cluster waits for the kernel that made it, however short its idle time is.
_FIRST_JOB_SECONDS = 180
_LOOK_SECONDS = 1
_MOST_NAMED, _MOST_ENDS = 20, 200
_ENDS = {"SUCCEEDED", "FAILED", "STOPPED"}


class IdleTimer:
    def __init__(self, idle_seconds: float, now: float) -> None:
        self._idle_seconds = idle_seconds
        self._first_job_due, self._held_until = now + _FIRST_JOB_SECONDS, 0.0
        self._last_active = now
        self._active: list[Json] = []

    def observe(self, jobs: list[Json], now: float) -> None:
        """What it has seen of a job counts even after that job is deleted."""
        was_active, self._active = bool(self._active), []
        for job in jobs:
            if (purpose := _purpose(job)).startswith(HOLD):
                with ignoring(ValueError):
                    self._held_until = max(self._held_until, int(purpose[len(HOLD) :]))
            elif purpose != IDLE_TIMER:
                self._first_job_due = 0
                self._last_active = max(self._last_active, (job.get("end_time") or 0) / 1000)
                self._active += [] if job["status"] in _ENDS else [job]
        if was_active or self._active:
            self._last_active = now

    @property
    def ends_at(self) -> float | None:
        if self._active:
            return None
        return max(self._last_active + self._idle_seconds, self._held_until, self._first_job_due)

    def state(self) -> Json:
        names = sorted(_name(job) for job in self._active if _is_users(job))
        return {
            "version": VERSION,
            "ends_at": self.ends_at,
            "held_until": self._held_until,
            "jobs": names[:_MOST_NAMED],
            "job_count": len(names),
        }


def main(idle_seconds: float) -> None:
    log_to(Path("/dev/stderr"))
    timer, dashboard, printed = IdleTimer(idle_seconds, time.time()), Dashboard(), None
    while True:
        asked_at = time.time()
        # While the dashboard fails, a job may be running. The hard limit covers a lasting fault.
        with ignoring(Exception):
            timer.observe(jobs := dashboard.get("/api/jobs/"), asked_at)
            if timer.ends_at and timer.ends_at < asked_at:
                break
            if (state := timer.state()) != printed:
                print(TIMER_MARK + json.dumps(printed := state), flush=True)
        time.sleep(max(_LOOK_SECONDS, 10 * min(time.time() - asked_at, 1)))
    with ignoring(Exception):
        _leave_ends(jobs)


def _purpose(job: Json) -> str:
    return str((job.get("metadata") or {}).get(HELPER_KEY, ""))


def _name(job: Json) -> str:
    return str(job.get("submission_id") or f"the driver {job['job_id']}")


def _is_users(job: Json) -> bool:
    is_part = ATTEMPT_KEY in (job.get("metadata") or {}) or "-trial-" in _name(job)
    return not (_purpose(job) or is_part)


def _leave_ends(jobs: list[Json]) -> None:
    """Ends this job with a message that says how the others ended.

    KubeRay copies that into the RayJob, which is all that outlives the cluster. Ray has no public
    way to set the message of a job that succeeds.
    """
    users = sorted(filter(_is_users, jobs), key=lambda job: job["end_time"] or 0)[-_MOST_ENDS:]
    keys = ("submission_id", "status", "driver_exit_code", "start_time", "end_time")
    ends = {"version": VERSION, "jobs": [[job.get(key) for key in keys] for job in users]}
    [own] = (job for job in jobs if _purpose(job) == IDLE_TIMER and job["status"] not in _ENDS)
    gcs = import_module("ray._raylet").GcsClient(address=os.environ["RAY_ADDRESS"])
    key = f"_ray_internal_job_info_{own['submission_id']}".encode()
    info = json.loads(gcs.internal_kv_get(key, b"job"))
    info["status"], info["end_time"] = "SUCCEEDED", int(time.time() * 1000)
    info["message"] = TIMER_MARK + json.dumps(ends, separators=(",", ":"))
    gcs.internal_kv_put(key, json.dumps(info).encode(), True, b"job")
    time.sleep(60)  # At our exit Ray would write its own message. It ends us, or KubeRay does.
