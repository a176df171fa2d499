"""CodeFlare's two descriptions of a cluster."""

from dataclasses import dataclass, field
from typing import Any

from rayjob_widgets.codeflare.translation import cluster_spec_of, with_unit
from rayjob_widgets.spec.cluster.cluster_spec import RAY_NAMES

_MEMORY_FIELDS = [
    f"{pod}_memory_{bound}" for pod in ("head", "worker") for bound in ("requests", "limits")
]
_GPUS = dict.fromkeys(("nvidia.com/gpu", "intel.com/gpu", "amd.com/gpu"), "GPU")


@dataclass(repr=False)
class ManagedClusterConfig:
    """A cluster that is made for one ``RayJob``, with CodeFlare's fields and defaults.

    Each field means what the ``ClusterSpec`` argument of like name does. Memory that is given as
    a number is in gigabytes.

    Raises:
        InvalidInputError: A value cannot be used.

    Example:
        >>> config = ManagedClusterConfig(num_workers=2, worker_accelerators={"nvidia.com/gpu": 1})
    """

    head_cpu_requests: float | str = 2
    head_cpu_limits: float | str = 2
    head_memory_requests: float | str = 8
    head_memory_limits: float | str = 8
    head_accelerators: dict[str, int] = field(default_factory=dict)
    head_tolerations: list[Any] | None = None
    worker_cpu_requests: float | str = 1
    worker_cpu_limits: float | str = 1
    num_workers: int = 1
    worker_memory_requests: float | str = 2
    worker_memory_limits: float | str = 2
    worker_tolerations: list[Any] | None = None
    envs: dict[str, str] = field(default_factory=dict)
    image: str = ""
    image_pull_secrets: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    worker_accelerators: dict[str, int] = field(default_factory=dict)
    accelerator_configs: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    volumes: list[Any] = field(default_factory=list)
    volume_mounts: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        cluster_spec_of(self)

    def __repr__(self) -> str:
        return f"<ManagedClusterConfig {cluster_spec_of(self)!r}>"


@dataclass(repr=False)
class ClusterConfiguration:
    """A cluster, with the fields and defaults of codeflare-sdk 0.40's class of this name.

    ``RayJob`` makes a cluster from it, and refuses by name a field that it cannot honour.
    codeflare-sdk's ``Cluster`` takes it too. Memory that is given as a number is in gigabytes.

    Example:
        >>> config = ClusterConfiguration(worker_extended_resource_requests={"nvidia.com/gpu": 1})
        >>> RayJob("train", "python train.py", cluster_config=config).submit()
    """

    name: str | None = None
    namespace: str | None = None
    head_cpu_requests: float | str = 1
    head_cpu_limits: float | str = 2
    head_memory_requests: float | str = 5
    head_memory_limits: float | str = 8
    head_extended_resource_requests: dict[str, int | str] = field(default_factory=dict)
    head_tolerations: list[Any] | None = None
    worker_cpu_requests: float | str = 1
    worker_cpu_limits: float | str = 1
    num_workers: int = 1
    worker_memory_requests: float | str = 3
    worker_memory_limits: float | str = 6
    worker_tolerations: list[Any] | None = None
    envs: dict[str, str] = field(default_factory=dict)
    image: str = ""
    image_pull_secrets: list[str] = field(default_factory=list)
    write_to_file: bool = False
    verify_tls: bool = True
    labels: dict[str, str] = field(default_factory=dict)
    worker_extended_resource_requests: dict[str, int | str] = field(default_factory=dict)
    extended_resource_mapping: dict[str, str] = field(default_factory=dict)
    overwrite_default_resource_mapping: bool = False
    local_queue: str | None = None
    enable_autoscaling: bool = False
    min_workers: int | None = None
    max_workers: int | None = None
    annotations: dict[str, str] = field(default_factory=dict)
    volumes: list[Any] = field(default_factory=list)
    volume_mounts: list[Any] = field(default_factory=list)
    additional_worker_groups: list[Any] = field(default_factory=list)
    enable_gcs_ft: bool = False
    enable_usage_stats: bool = False
    redis_address: str | None = None
    redis_password_secret: dict[str, str] | None = None
    external_storage_namespace: str | None = None
    # Only older releases of codeflare-sdk have this field.
    appwrapper: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        # codeflare-sdk's Cluster expects these fields to be normalised already.
        for name in _MEMORY_FIELDS:
            setattr(self, name, with_unit(getattr(self, name)))
        self.extended_resource_mapping = {**_GPUS, **RAY_NAMES, **self.extended_resource_mapping}
        self.envs = {**self.envs, "RAY_USAGE_STATS_ENABLED": str(int(self.enable_usage_stats))}

    def __repr__(self) -> str:
        return f"<ClusterConfiguration {self.name or 'for a RayJob'}>"
