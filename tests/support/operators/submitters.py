"""Kubernetes' Job controller, for submitters. A Job outlives its RayJob's end and its cluster."""

import time
from dataclasses import dataclass, field

from tests.support.kubelet import NODE

_GRACE_SECONDS = 30


@dataclass
class _Run:
    job: dict
    pods: list = field(default_factory=list)
    process: object = None
    is_pending: bool = False
    outcome: str = ""


class Submitters:
    def __init__(self, objects, kubelet):
        # While it is set, new pods stay in ContainerCreating.
        self.is_pulling = False
        self._objects, self._kubelet = objects, kubelet
        self._runs = {}
        self._made = 0
        # The process of each pod that is being deleted, and when it is killed.
        self._leaving = {}

    def create(self, name, template, backoff_limit):
        spec = {"template": template, "backoffLimit": backoff_limit}
        self._runs[name] = _Run(self._objects.create("Job", name, spec=spec))

    def outcome(self, name):
        """Complete, Failed, Suspended, or nothing yet."""
        return self._runs[name].outcome if name in self._runs else ""

    def running_pod(self, name):
        run = self._runs.get(name)
        return run.pods[-1] if run and run.process and run.process.poll() is None else None

    def process(self, name):
        return self._runs[name].process

    def fail_pod(self, name):
        """As after five minutes without a dashboard."""
        self._runs[name].process.kill()

    def remove(self, name):
        """The Job goes at once. A pod that runs gets SIGTERM, and stays until it has ended."""
        if run := self._runs.pop(name, None):
            self._delete_pods(run)
            self._objects.delete("Job", name)

    def suspend(self, name):
        """A Job that has not ended loses its pods, and makes no more."""
        if (run := self._runs.get(name)) and not run.outcome:
            self._delete_pods(run)
            run.outcome = "Suspended"

    def _delete_pods(self, run):
        if run.process:
            pod = run.pods.pop()
            self._objects.delete("Pod", pod, _GRACE_SECONDS)
            self._leaving[pod] = run.process, time.monotonic() + _GRACE_SECONDS
            run.process.terminate()
        for pod in run.pods:
            self._objects.delete("Pod", pod)
        run.process, run.pods = None, []

    def close(self):
        for name in list(self._runs):
            self.remove(name)
        self._reap(float("inf"))

    def _reap(self, now):
        for pod, (process, kill_at) in list(self._leaving.items()):
            if process.poll() is not None or now > kill_at:
                process.kill()
                process.wait()
                self._objects.delete("Pod", pod)
                del self._leaving[pod]

    def reconcile(self):
        self._reap(time.monotonic())
        present = (
            {job["metadata"]["name"] for job in self._objects.list("Job")} if self._runs else ()
        )
        for name, run in list(self._runs.items()):
            if name not in present:
                self.remove(name)
            elif run.process:
                self._note_end(run)
            elif not run.outcome:
                self._start(name, run)

    def _start(self, name, run):
        spec = run.job["spec"]["template"]["spec"]
        if not run.is_pending:
            self._made += 1
            run.pods.append(f"{name}-{self._made}")
            run.is_pending = True
            self._objects.create(
                "Pod",
                run.pods[-1],
                labels={"batch.kubernetes.io/job-name": name},
                spec={"serviceAccountName": "default", **spec, "nodeName": NODE},
                status=_status("Pending", waiting={"reason": "ContainerCreating"}),
            )
        if not self.is_pulling and (
            process := self._kubelet.run(self._objects, run.pods[-1], spec)
        ):
            run.process, run.is_pending = process, False
            self._objects.set_status("Pod", run.pods[-1], **_status("Running", running={}))

    def _note_end(self, run):
        if (code := run.process.poll()) is None:
            return
        words = self._kubelet.last_words(self._objects.name, run.pods[-1])
        end = {"exitCode": code, "message": words, "reason": "Error" if code else "Completed"}
        status = _status("Failed" if code else "Succeeded", terminated=end)
        self._objects.set_status("Pod", run.pods[-1], **status)
        run.process = None
        if not code or len(run.pods) > run.job["spec"]["backoffLimit"]:
            run.outcome = "Failed" if code else "Complete"


def _status(phase, **state):
    return {"phase": phase, "containerStatuses": [{"name": "ray-job-submitter", "state": state}]}
