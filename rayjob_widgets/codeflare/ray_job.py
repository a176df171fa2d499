"""CodeFlare's ``RayJob``."""

import enum
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from IPython.display import display

from rayjob_widgets.client import loop
from rayjob_widgets.client.clusters.codeflare_cluster import CodeFlareCluster, is_codeflare_cluster
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.client.kuberay_client import KubeRayClient, async_kuberay
from rayjob_widgets.client.submit.submitting import Feedback
from rayjob_widgets.codeflare.script_files import with_script
from rayjob_widgets.codeflare.sign_in import client_of_job
from rayjob_widgets.codeflare.translation import cluster_spec_of
from rayjob_widgets.model.errors import InvalidInputError, JobActiveError
from rayjob_widgets.model.status import Phase
from rayjob_widgets.spec.cluster import kube_names
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_spec import JobSpec

_TIMEOUT_SECONDS = 120


class CodeflareRayJobStatus(enum.Enum):
    """What ``RayJob.status`` reports.

    Example:
        >>> state, has_succeeded = job.status()
        >>> state is CodeflareRayJobStatus.RUNNING
    """

    COMPLETE = 1
    RUNNING = 2
    FAILED = 3
    SUSPENDED = 4
    UNKNOWN = 5
    # CodeFlare calls these COMPLETE, SUSPENDED and UNKNOWN.
    STOPPED = 6
    QUEUED = 7
    STARTING = 8


_STATES = {
    Phase.QUEUED: CodeflareRayJobStatus.QUEUED,
    Phase.STARTING: CodeflareRayJobStatus.STARTING,
    Phase.RUNNING: CodeflareRayJobStatus.RUNNING,
    Phase.STOPPING: CodeflareRayJobStatus.RUNNING,
    Phase.SUSPENDED: CodeflareRayJobStatus.SUSPENDED,
    Phase.SUCCEEDED: CodeflareRayJobStatus.COMPLETE,
    Phase.FAILED: CodeflareRayJobStatus.FAILED,
    Phase.LOST: CodeflareRayJobStatus.FAILED,
    Phase.STOPPED: CodeflareRayJobStatus.STOPPED,
}


class RayJob:
    """A RayJob named ``job_name``, on ``cluster_name`` or on a cluster of its own.

    As a cell's value it shows the live panel.

    Args:
        job_name: The RayJob's name.
        entrypoint: A shell command. A script that it names is uploaded.
        cluster_name: An existing RayCluster's name, or codeflare-sdk's ``Cluster``.
        cluster_config: A cluster to make for the job, in place of ``cluster_name``: a
            ``ClusterConfiguration`` or a ``ManagedClusterConfig``, ours or codeflare-sdk's.
        namespace: By default the workbench's, or else the kubeconfig's.
        runtime_env: Ray's dict of files, packages and variables.
        ttl_seconds_after_finished: How long the job's own cluster stays after the end.
        active_deadline_seconds: How long the job may take.
        local_queue: A Kueue LocalQueue.
        priority_class: A Kueue WorkloadPriorityClass.
        api_client: A ``kubernetes.client.ApiClient`` to sign in with.
        client: A ``KubeRayClient`` to use, or codeflare-sdk's ``Cluster``.

    Raises:
        InvalidInputError: An argument cannot be used.

    Example:
        >>> job = RayJob("train", "python train.py", cluster_name="shared")
        >>> job.submit()
    """

    def __init__(
        self,
        job_name: str,
        entrypoint: str,
        cluster_name: str | CodeFlareCluster | None = None,
        cluster_config: Any = None,
        namespace: str | None = None,
        runtime_env: Mapping[str, Any] | None = None,
        ttl_seconds_after_finished: int = 0,
        active_deadline_seconds: int | None = None,
        local_queue: str | None = None,
        priority_class: str | None = None,
        api_client: Any = None,
        *,
        client: KubeRayClient | CodeFlareCluster | None = None,
    ) -> None:
        cluster = next(filter(is_codeflare_cluster, [cluster_name, client]), None)
        if cluster and cluster_name is None and cluster_config is None:
            cluster_name = cluster
        if (cluster_name is None) == (cluster_config is None):
            raise InvalidInputError(
                "Give either cluster_name, for an existing cluster, or cluster_config, not both."
            )
        self.name = kube_names.rayjob(job_name, "job_name")
        self._spec = JobSpec(entrypoint, submission_id=job_name, runtime_env=runtime_env or {})
        self._client = client_of_job(client, cluster, cluster_config, namespace, api_client)
        self.namespace = self._client.namespace
        self._job: Job | None = None
        self._has_stopped = False
        if cluster_config is None:
            name = cluster_name.config.name if is_codeflare_cluster(cluster_name) else cluster_name
            # CodeFlare ignores the queue and the TTL here too.
            self._placement = Placement(
                kube_names.object_name(name, "cluster_name"),
                deadline_seconds=active_deadline_seconds,
            )
        else:
            queue = (
                getattr(cluster_config, "local_queue", None) if local_queue is None else local_queue
            )
            self._placement = Placement(
                cluster_spec_of(cluster_config),
                queue=queue,
                priority=priority_class,
                ttl_seconds=ttl_seconds_after_finished or None,
                deadline_seconds=active_deadline_seconds,
            )

    @property
    def job(self) -> Job:
        """The ``Job``, which has logs and ``wait``."""
        return self._job or self._current() or self._client.job(self.name)

    @property
    def cluster_name(self) -> str | None:
        """The existing cluster, or the job's own once KubeRay has named it."""
        if self._existing:
            return self._existing
        return job.status().cluster if (job := self._current()) else None

    def submit(self) -> str:
        """Create the RayJob, and return its name."""
        client, self._has_stopped = async_kuberay(self._client), False
        with with_script(self._spec, Path.cwd()) as spec:
            submitting = client.submit(spec, Path.cwd(), Feedback(), self._placement)
            self._job = Job(loop.run(submitting))
        if spec is not self._spec:  # Its folder was temporary, so run it again from the Secret.
            self._job = None
            self._current()
        return self.name

    def stop(self) -> bool:
        """Suspend the job, as CodeFlare does, or stop it where suspending would not work."""
        if self._can_suspend():
            self.job.suspend()
        else:
            self.job.stop()
            self._has_stopped = True
        return True

    def resubmit(self) -> bool:
        """Resume a suspended job, or replace an ended one by a new run of the same name."""
        if self._can_suspend():
            self.job.resume()
            return True
        status = self.job.status()
        if status.phase is Phase.STOPPING:
            self.job.wait(_TIMEOUT_SECONDS)
        elif not status.phase.is_final:
            raise JobActiveError(f"The RayJob {self.name} is {status.phase}. Stop it first.")
        self.delete()
        self.submit()
        return True

    def delete(self) -> bool:
        """Delete the RayJob, even if it runs. Return whether it existed."""
        self._job = None
        return loop.run(async_kuberay(self._client).remove(self.name, self._existing))

    def status(self, print_to_console: bool = True) -> tuple[CodeflareRayJobStatus, bool]:
        """Return the state, and whether the job has succeeded.

        Args:
            print_to_console: Whether to print the status as well.
        """
        if (job := self._current()) is None:
            if print_to_console:
                print(f"The namespace {self.namespace} has no RayJob {self.name}. Submit it first.")
            return CodeflareRayJobStatus.UNKNOWN, False
        status = job.status()
        if print_to_console:
            print(status)
        state = _STATES.get(status.phase, CodeflareRayJobStatus.UNKNOWN)
        return state, state is CodeflareRayJobStatus.COMPLETE

    def __repr__(self) -> str:
        return f"<RayJob {self.name} in {self.namespace}>"

    def _ipython_display_(self) -> None:
        if job := self._current():
            display(job)
        else:
            print(f"{self!r} has not been submitted.")

    @property
    def _existing(self) -> str | None:
        return self._placement.existing_cluster

    def _current(self) -> Job | None:
        """Returns the job that has this name now, ignoring the records of earlier ones."""
        found = loop.run(async_kuberay(self._client).find(self.name, self._existing))
        if found is None:
            return self._job if self._job and self._ended_by_vanishing(self._job) else None
        if self._job is None or async_job(self._job).status.run != found.status.run:
            loop.call(found.open)
            self._job = Job(found)
        return self._job

    def _ended_by_vanishing(self, job: Job) -> bool:
        """Whether the job ended by disappearing.

        A stop may have to delete the RayJob, and a job without a RayJob disappears with its
        cluster.
        """
        if self._has_stopped and job.status().phase is Phase.STOPPED:
            return True
        status = async_job(job).status
        return status.is_direct and not status.has_ended

    def _can_suspend(self) -> bool:
        job = async_job(self.job)
        return not self.job.status().phase.is_final and loop.call(lambda: job.can_suspend)
