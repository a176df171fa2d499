"""The client for RayJob resources, on OpenShift AI or any Kubernetes with KubeRay."""

from pathlib import Path
from typing import Any, cast

from rayjob_widgets.backends.http.credentials import Token
from rayjob_widgets.backends.http.network import Verify
from rayjob_widgets.backends.kuberay.api.login import LoginSource
from rayjob_widgets.client import loop
from rayjob_widgets.client.async_kuberay import AsyncKubeRayClient
from rayjob_widgets.client.clusters.codeflare_cluster import (
    CodeFlareCluster,
    is_codeflare_cluster,
    name_and_login,
    refuse_cluster,
)
from rayjob_widgets.client.job import Job, async_job
from rayjob_widgets.client.job_client import JobClient
from rayjob_widgets.client.ray_client import RayJobClient, blocking_client
from rayjob_widgets.client.submit.progress_line import run_with_progress
from rayjob_widgets.client.sweep import Sweep
from rayjob_widgets.spec.cluster import kube_names
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.sweep import Grid, Trials


class KubeRayClient(JobClient):
    """Runs jobs as RayJob resources. Creating one makes no request.

    It signs in with ``token`` or ``api_client``, else the kubeconfig, else the service account.

    Args:
        namespace: By default the workbench's, or else the kubeconfig's.
        token: A bearer token, or a function that is asked again when one is refused.
        server: The API server, if not the kubeconfig's or the pod's own.
        api_client: A ``kubernetes.client.ApiClient`` whose settings to use.
        verify: The path of a CA bundle, or False to accept any certificate.

    Raises:
        UnauthorizedError: No sign-in was found.
        InvalidInputError: An argument or the kubeconfig cannot be used.

    Example:
        >>> client = KubeRayClient()
        >>> job = client.submit(JobSpec("python train.py", working_dir="."), cluster="shared")
    """

    _async: AsyncKubeRayClient

    def __init__(
        self,
        namespace: str | None = None,
        *,
        token: Token | None = None,
        server: str | None = None,
        api_client: Any = None,
        verify: Verify = None,
    ) -> None:
        refuse_cluster(namespace, "A KubeRayClient")
        self._async = AsyncKubeRayClient(LoginSource(namespace, token, server, api_client, verify))

    @property
    def namespace(self) -> str:
        """The namespace in which jobs are made and looked for."""
        return self._async.namespace

    def submit(
        self,
        spec: JobSpec,
        *,
        cluster: str | ClusterSpec | CodeFlareCluster | None = None,
        queue: str | None = None,
        priority: str | None = None,
        ttl_seconds: int | str | None = None,
        deadline_seconds: int | str | None = None,
        retries: int | None = None,
    ) -> Job:
        """Create a RayJob, or use the dashboard of a warm cluster or where Kueue would block one.

        Args:
            spec: What to run.
            cluster: An existing RayCluster's name, or one to make: by default ``ClusterSpec()``.
                codeflare-sdk's ``Cluster`` brings its own namespace and sign-in.
            queue: A Kueue LocalQueue: by default the namespace's default, and "" for none.
            priority: A Kueue WorkloadPriorityClass.
            ttl_seconds: How long the job's own cluster stays after the end, outside any quota.
                This and the next also take text, such as ``"10m"`` or ``"2h"``.
            deadline_seconds: How long each attempt may take, with the start of its cluster.
                It starts again after a retry or a preemption, and time in a queue is free.
            retries: How often a failed job runs again, each time on a new cluster.

        Raises:
            InvalidInputError: The spec or an argument cannot be used, or names what is not there.
            DuplicateJobError: The spec's ``submission_id`` is taken.
            UnreachableError: The API server does not answer.
            UnauthorizedError: The sign-in has expired, or lacks a right.
        """
        client, place = resolve(self, cluster)
        times: dict[str, Any] = {"ttl_seconds": ttl_seconds, "deadline_seconds": deadline_seconds}
        placement = Placement(place, queue, priority, retries=retries, **times)
        base = Path.cwd()
        return Job(run_with_progress(lambda told: client.submit(spec, base, told, placement)))

    def submit_sweep(
        self,
        spec: JobSpec,
        grid: Grid,
        *,
        max_parallel: int | None = None,
        cluster: str | ClusterSpec | CodeFlareCluster | None = None,
        **options: Any,
    ) -> Sweep:
        """Run a job once for each set of parameters. The folder is packed only now.

        Args:
            spec: What to run. Each trial's parameters are added to its ``params``.
            grid: For each parameter a list of values, of which every combination runs; or a
                list of dicts, one for each trial. The limit is 1,000 trials.
            max_parallel: The most trials to run at once. By default it is as many as fit.
            cluster: As for ``submit``. One cluster, and one place in the queue, serve all trials.
            options: The other arguments of ``submit``. They hold for the whole sweep.

        Raises:
            InvalidInputError: The spec or the grid cannot be used. ``submit`` names the others.

        Example:
            >>> spec = JobSpec("python train.py --lr {lr}", working_dir=".")
            >>> sweep = client.submit_sweep(spec, {"lr": [0.1, 0.01]}, cluster="shared")
        """
        client, place = resolve(self, cluster)
        base, placement, trials = (
            Path.cwd(),
            Placement(place, **options),
            Trials.of(grid, max_parallel),
        )
        return Sweep(
            run_with_progress(lambda told: client.submit(spec, base, told, placement, trials))
        )

    def manifest(
        self,
        spec: JobSpec,
        *,
        cluster: str | ClusterSpec | CodeFlareCluster | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Return the RayJob that ``submit`` would send. Nothing is created.

        Args:
            spec: What to run.
            cluster: As for ``submit``.
            options: The other arguments of ``submit``, which also names the errors.
        """
        client, place = resolve(self, cluster)
        return loop.run(client.manifest(spec, Path.cwd(), Placement(place, **options)))

    def end_warm_cluster(self, cluster: Job | Sweep | str) -> None:
        """End a warm cluster now. Its jobs are stopped, and their logs and outputs saved.

        Args:
            cluster: One of its jobs or sweeps, or its name.

        Raises:
            InvalidInputError: That is no warm cluster. The message names those that you have.

        Example:
            >>> client.end_warm_cluster(job)
        """
        if isinstance(cluster, Job | Sweep):
            job = self.job(cluster.id) if isinstance(cluster, Sweep) else cluster
            cluster = async_job(job).status.rayjob.existing_cluster or ""
        loop.run(self._async.end_warm_cluster(str(cluster)))

    def dashboard(self, cluster: str | CodeFlareCluster) -> RayJobClient:
        """Return a client for a RayCluster's dashboard, by the first way that works.

        Args:
            cluster: The RayCluster's name, or codeflare-sdk's ``Cluster``.

        Raises:
            RayJobError: There is no such cluster, or no way to its dashboard.
        """
        client, name = resolve(self, cluster)
        return blocking_client(loop.run(client.dashboard(kube_names.object_name(name, "cluster"))))


def resolve(client: KubeRayClient, cluster: Any) -> tuple[AsyncKubeRayClient, str | ClusterSpec]:
    """Returns the client that should ask for ``cluster``, and the cluster's name or spec."""
    if not is_codeflare_cluster(cluster):
        return async_kuberay(client), cast(str | ClusterSpec, cluster or ClusterSpec())
    name, source = name_and_login(cluster, async_kuberay(client).source)
    return AsyncKubeRayClient(source), name


def client_for(source: LoginSource) -> KubeRayClient:
    client = KubeRayClient.__new__(KubeRayClient)
    client._async = AsyncKubeRayClient(source)  # noqa: SLF001 - The async API stays unexported.
    return client


def async_kuberay(client: KubeRayClient) -> AsyncKubeRayClient:
    return client._async  # noqa: SLF001 - The async API stays unexported.
