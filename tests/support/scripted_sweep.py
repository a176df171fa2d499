"""A sweep on a scripted dashboard: the files that its coordinator and the runners would leave."""

import hashlib
import json

from rayjob_widgets.model.sweep_facts import SweepFacts
from rayjob_widgets.remote.rayjob_runner.protocol import PREFIX, REPORT, SWEEP_STATE, run_folder
from rayjob_widgets.remote.rayjob_sweep import SWEEP_KEY, trial_id


def add_sweep(ray, sweep_id, count, *, failed=(), retry=None):
    """One that has ended, and printed nothing. Trial N has lr=N, and prints loss=N.5.

    `ray.logs` must be a folder.
    """
    facts = SweepFacts(count, retry)
    sweep = ray.add(sweep_id, entrypoint=PREFIX + facts.command("python fit.py"), metadata={})
    metadata, trials = {SWEEP_KEY: f"{sweep_id}/{sweep.info['start_time']}"}, []
    for number in facts.numbers:
        job_id = trial_id(sweep_id, number)
        job = ray.add(job_id, entrypoint=PREFIX + "python fit.py", metadata=metadata)
        job.end(*(("FAILED", 1) if number in failed else ()))
        _leave_files(ray, job_id, f"loss={number}.5\n")
        trials.append({"number": number, "params": {"lr": number}, "id": job_id, "info": job.info})
    _leave_files(ray, sweep_id, "", json.dumps({"version": 1, "trials": trials}).encode())
    sweep.end()
    return sweep


def _leave_files(ray, job_id, log, state=None):
    (ray.logs / f"job-driver-{job_id}.log").write_text(log or "\n")
    (folder := ray.logs / run_folder(job_id, "")).joinpath("files").mkdir(parents=True)
    files = []
    if state:
        (folder / "files/0").write_bytes(state)
        part = {"name": "files/0", "size": len(state), "sha256": hashlib.sha256(state).hexdigest()}
        files.append({"name": SWEEP_STATE, "size": len(state), "parts": [part]})
    (folder / REPORT).write_text(json.dumps({"version": 1, "python": "3.12.0", "files": files}))
