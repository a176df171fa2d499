"""The client for RayJob resources, on OpenShift AI or any Kubernetes with KubeRay."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from rayjob_widgets.backends.http.credentials import Token
from rayjob_widgets.backends.http.network import Verify
from rayjob_widgets.backends.kuberay.api import KubeApi
from rayjob_widgets.backends.kuberay.backend import KubeRayBackend
from rayjob_widgets.backends.kuberay.login import LoginSource
from rayjob_widgets.client import loop
from rayjob_widgets.client.job import Job
from rayjob_widgets.client.job_client import FixedTarget, JobClient, require_spec
from rayjob_widgets.client.progress_line import run_with_progress
from rayjob_widgets.client.ray_client import RayJobClient
from rayjob_widgets.spec.cluster_spec import ClusterSpec
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.placement import Placement
from rayjob_widgets.spec.problem import Problem


class KubeRayClient(JobClient):
    """Runs jobs as RayJob resources. Creating one makes no request.

    It signs in with ``token`` or ``api_client``, else the kubeconfig, else the service account.

    Args:
        namespace: By default the workbench's, or else the kubeconfig's.
        token: A bearer token, or a function that is asked again when one is refused.
        server: The API server, if not the kubeconfig's or the pod's own.
        api_client: A ``kubernetes.client.ApiClient`` whose settings to use.
        verify: The path of a CA bundle, or False to accept any certificate.
    """

    def __init__(
        self,
        namespace: str | None = None,
        *,
        token: Token | None = None,
        server: str | None = None,
        api_client: Any = None,
        verify: Verify = None,
    ) -> None:
        self._sign_in(LoginSource(namespace, token, server, api_client, verify))

    @property
    def namespace(self) -> str:
        return self._backend.api.namespace

    def submit(
        self,
        spec: JobSpec,
        *,
        cluster: str | ClusterSpec | None = None,
        queue: str | None = None,
        priority: str | None = None,
        ttl_seconds: int | None = None,
        deadline_seconds: int | None = None,
        retries: int | None = None,
    ) -> Job:
        """Create a RayJob.

        Args:
            spec: What to run.
            cluster: An existing RayCluster's name, or one to make: by default ``ClusterSpec()``.
            queue: A Kueue LocalQueue: by default the namespace's default, and "" for none.
            priority: A Kueue WorkloadPriorityClass.
            ttl_seconds: How long the job's own cluster stays after the end.
            deadline_seconds: How long the job may take, not counting time in a queue.
            retries: How often a failed job runs again, each time on a new cluster.
        """
        placement = Placement(
            cluster or ClusterSpec(), queue, priority, ttl_seconds, deadline_seconds, retries
        )
        return run_with_progress(partial(self._submit, spec, Path.cwd(), placement=placement))

    def manifest(
        self, spec: JobSpec, *, cluster: str | ClusterSpec | None = None, **options: Any
    ) -> dict[str, Any]:
        """The RayJob that ``submit`` would send, given the same arguments. Nothing is created."""
        placement = Placement(cluster or ClusterSpec(), **options)
        return loop.run(self._backend.submitter.manifest(require_spec(spec), Path.cwd(), placement))

    def dashboard(self, cluster: str) -> RayJobClient:
        """A client for the dashboard of the RayCluster ``cluster``, by the first way that works."""
        return RayJobClient._on(FixedTarget(loop.run(self._backend.ray(cluster))))

    def _capacity_problems(self, spec: JobSpec, cluster: str | ClusterSpec | None) -> list[Problem]:
        return super()._capacity_problems(spec, cluster or ClusterSpec())

    def _with_token(self, token: str) -> Self:
        client = type(self).__new__(type(self))
        client._sign_in(replace(self._source, token=token, namespace=self.namespace))
        return client

    def _sign_in(self, source: LoginSource) -> None:
        self._source = source
        self._backend = KubeRayBackend(KubeApi(source), source.verify)
        self._target = FixedTarget(self._backend, f"namespace {self.namespace}")
