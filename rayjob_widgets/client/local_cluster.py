"""A real Ray on this machine, for when there is no cluster."""

from typing import Self

from rayjob_widgets.backends.base import ignore_progress
from rayjob_widgets.client import loop
from rayjob_widgets.client.async_client import AsyncClient
from rayjob_widgets.client.clusters import ray_process
from rayjob_widgets.client.ray_client import RayJobClient, blocking_client
from rayjob_widgets.spec.quantities import parse_whole


class LocalCluster:
    """A private Ray that starts on first use, and ends at the latest with this process.

    It listens on loopback only, and wants its own token where Ray supports one.

    Args:
        num_cpus: How many CPUs Ray may hand out. By default all that the machine has.
        num_gpus: How many GPUs. By default all that the machine has.

    Example:
        >>> with LocalCluster(num_cpus=2) as cluster:
        ...     print(cluster.client().submit(JobSpec("echo hello")).wait())
    """

    def __init__(self, *, num_cpus: int | None = None, num_gpus: int | None = None) -> None:
        options = {
            name.replace("_", "-"): parse_whole(value, name)
            for name, value in (("num_cpus", num_cpus), ("num_gpus", num_gpus))
            if value is not None
        }
        self._ray = ray_process.LocalRay(options)

    @classmethod
    def shared(cls) -> Self:
        """The cluster behind the console's "This machine": one for the whole kernel."""
        cluster = cls()
        cluster._ray = ray_process.shared
        return cluster

    @property
    def address(self) -> str:
        """The dashboard's URL. Reading it starts the cluster."""
        return loop.run(self._ray.connect(ignore_progress)).address

    @property
    def token(self) -> str:
        """What the dashboard's page and Ray's own client must give to get in."""
        return self._ray.token

    def client(self) -> RayJobClient:
        """A client whose first submit starts the cluster."""
        return blocking_client(AsyncClient(self._ray))

    def start(self) -> Self:
        """Start the cluster if it is not running, and wait until it takes jobs.

        Raises:
            RayJobError: Ray did not start. The message names the cause.
        """
        loop.run(self._ray.connect(ignore_progress))
        return self

    def stop(self) -> None:
        """End the cluster and all its jobs, and remove its files. Their logs are saved first."""
        loop.run(self._ray.stop())

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        endpoint = self._ray.endpoint if self._ray.is_running else None
        return f"<LocalCluster {endpoint.address if endpoint else 'not running'}>"
