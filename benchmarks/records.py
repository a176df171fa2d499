"""Measures what a long history costs, in CPU time: python -m benchmarks.records [--against COMMIT]

It needs the tests' environment. docs/internals/performance.md describes each measure.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.releases import ROOT, package_of
from rayjob_widgets.stored_json import job_digest
from tests.support.proxy import Proxy
from tests.support.scripted_ray import ScriptedRay

FEW, MANY = 500, 5000
ROUNDS = 5

# These use only the public API, which every version has.
JOBS = """
import json, sys, time
import rayjob_widgets as rw
client, used = rw.RayJobClient(sys.argv[1]), []
for _ in range(int(sys.argv[2])):
    began = time.process_time()
    job = client.submit(rw.JobSpec("python train.py --lr 0.01", runner=False))
    job.wait()
    assert job.logs()
    time.sleep(4 if not used else 0.3)  # For work in the background, of which the first has most.
    used.append(time.process_time() - began)
print(json.dumps(used))
"""
HISTORY = """
import time
from rayjob_widgets import history
began = time.process_time()
assert len(history()) >= 5000
print(time.process_time() - began)
"""
COMMAND = "from rayjob_widgets.cli import main; main()"
IMPORT = "from rayjob_widgets import JobSpec, KubeRayClient, LocalCluster, RayJobClient"


class InstantRay(ScriptedRay):
    def add(self, job_id, /, **info):
        job = super().add(job_id, **info)
        job.say("loss=0.1\n")
        job.end()
        return job


def run(package, home, code, *arguments):
    """What a new process prints, and the CPU time that it took."""
    folders = {f"RAYJOB_WIDGETS_{kind}_DIR": f"{home}/{kind}" for kind in ("CACHE", "DATA")}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.check_output(
        [sys.executable, "-P", "-c", code, *map(str, arguments)],
        env={**os.environ, **folders, "PYTHONPATH": str(package)},
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def copy_run(first, home, count):
    """Fill ``home`` with so many copies of the one run in ``first``, each with its saved log."""
    [record], [log] = first.glob("DATA/runs/*.json"), first.glob("CACHE/logs/*-*")
    status = json.loads(record.read_text())["status"]
    digest = job_digest(status["address"], status["job_id"])
    files = {
        str(path.relative_to(first)): path.read_text()
        for path in (record, record.with_suffix(".hashes"), *log.iterdir())
    }
    for job_id in (f"run-{number}" for number in range(count)):
        for name, text in files.items():
            path = home / name.replace(digest, job_digest(status["address"], job_id))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace(status["job_id"], job_id))


def measure(package, first, address):
    homes = {count: first.with_name(str(count)) for count in (FEW, MANY)}
    for count, home in homes.items():
        shutil.rmtree(home, ignore_errors=True)
        copy_run(first, home, count)
    taken = {}

    def note(name, seconds):
        taken[name] = min(seconds, taken.get(name, seconds))

    for _ in range(ROUNDS):
        note("history", float(run(package, homes[MANY], HISTORY)[0]))
        note("help", run(package, first, COMMAND, "--help")[1])
        note("import", run(package, first, IMPORT)[1])
        for count, home in homes.items():
            note(("status", count), run(package, home, COMMAND, "status", "run-7")[1])
            first_job, *others = json.loads(run(package, home, JOBS, address, 4)[0])
            note(("first job", count), first_job)
            note(("one more job", count), sum(others) / len(others))
    return taken


def compare(name, seconds, peer):
    print(f"{name:<46}{seconds * 1000:7.0f} ms{peer * 1000:7.0f} ms{seconds / peer:7.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="a2ac195", metavar="COMMIT")
    commit = parser.parse_args().against
    with package_of(commit) as earlier, tempfile.TemporaryDirectory() as folder, Proxy() as server:
        server.fault = InstantRay().handle
        run(earlier, first := Path(folder, "first"), JOBS, server.address, 1)
        ours, theirs = (measure(package, first, server.address) for package in (ROOT, earlier))
    for version, taken in (("this checkout", ours), (commit, theirs)):
        print(f"{version}:")
        for name in ("one more job", "first job", "status"):
            compare(f"  {name}, at {MANY} and at {FEW}", taken[name, MANY], taken[name, FEW])
        compare("  --help, and importing the clients", taken["help"], taken["import"])
    compare(f"history() at {MANY}, ours and {commit}'s", ours["history"], theirs["history"])


if __name__ == "__main__":
    main()
