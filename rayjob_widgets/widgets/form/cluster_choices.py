"""The clusters that a form offers, by their labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rayjob_widgets.client.job_client import JobClient, async_client
from rayjob_widgets.client.kuberay_client import KubeRayClient
from rayjob_widgets.model.warm_cluster import WarmCluster
from rayjob_widgets.spec.cluster.placement import Placement

THIS_MACHINE = "This machine"
NEW_CLUSTER = "New cluster for this job"


@dataclass(frozen=True)
class Choice:
    client: JobClient
    cluster: str | None = None

    @property
    def makes_cluster(self) -> bool:
        return isinstance(self.client, KubeRayClient) and self.cluster is None

    @property
    def placement(self) -> Placement | None:
        """On the existing cluster that it names, if any."""
        return Placement(self.cluster) if self.cluster else None


@dataclass
class ClusterChoices:
    """Any number of dashboards, and one namespace with its clusters."""

    dashboards: dict[str, JobClient] = field(default_factory=dict)
    kube: KubeRayClient | None = None
    cluster_names: list[str] = field(default_factory=list)
    # Each that has been seen, by its name. It is None once it has ended.
    warm: dict[str, WarmCluster | None] = field(default_factory=dict)

    @property
    def choices(self) -> dict[str, Choice]:
        plain = {label: Choice(client) for label, client in self.dashboards.items()}
        if self.kube is None:
            return plain
        clusters = {name: Choice(self.kube, name) for name in (*self.warm, *self.cluster_names)}
        return {**clusters, NEW_CLUSTER: Choice(self.kube), **plain}

    def text_of(self, label: str) -> str:
        """Returns a choice's text in the menu."""
        if label not in self.warm:
            return label
        warm = self.warm[label]
        return f"Warm: {warm.size}, {warm.end}" if warm else f"Warm: {label}, ended"

    def note_clusters(
        self, names: Iterable[str], warm: list[WarmCluster], chosen: str | None
    ) -> None:
        """The ``chosen`` one stays among the choices, whatever has become of it."""
        was_warm = dict.fromkeys([chosen] if chosen in self.warm and chosen else [])
        self.warm = was_warm | {cluster.name: cluster for cluster in warm}
        self.cluster_names = sorted({*names, *filter(None, [chosen])} - self.warm.keys())

    def add(self, client: JobClient) -> str:
        """Adds a client, and returns its label."""
        if isinstance(client, KubeRayClient):
            if self.kube is None or async_client(self.kube).address != async_client(client).address:
                self.cluster_names, self.warm = [], {}
            self.kube = client
            return NEW_CLUSTER
        target = async_client(client).target
        self.dashboards[label := THIS_MACHINE if target.is_local else target.label] = client
        return label

    def label_for(
        self, address: str, cluster: str | None, *, is_local: bool, is_warm: bool = False
    ) -> str | None:
        """Returns the label of the cluster where a job ran, if it is among the choices."""
        if self.kube and async_client(self.kube).address == address:
            if cluster and is_warm:
                self.warm.setdefault(cluster)
            elif cluster:
                self.cluster_names = sorted({*self.cluster_names, cluster})
            return cluster or NEW_CLUSTER
        for label, client in self.dashboards.items():
            if async_client(client).address == address:
                return label
        return THIS_MACHINE if is_local and THIS_MACHINE in self.dashboards else None
