"""CodeFlare's description of a job's own cluster."""

from dataclasses import dataclass, field
from typing import Any

from rayjob_widgets.spec.cluster_spec import ClusterSpec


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


def cluster_spec_of(config: ManagedClusterConfig) -> ClusterSpec:
    return ClusterSpec(
        image=config.image,
        workers=config.num_workers,
        cpu=(config.worker_cpu_requests, config.worker_cpu_limits),
        memory=(_memory(config.worker_memory_requests), _memory(config.worker_memory_limits)),
        accelerators=config.worker_accelerators,
        tolerations=config.worker_tolerations or (),
        head_cpu=(config.head_cpu_requests, config.head_cpu_limits),
        head_memory=(_memory(config.head_memory_requests), _memory(config.head_memory_limits)),
        head_accelerators=config.head_accelerators,
        head_tolerations=config.head_tolerations or (),
        accelerator_names=config.accelerator_configs,
        volumes=config.volumes,
        volume_mounts=config.volume_mounts,
        pull_secrets=config.image_pull_secrets,
        env=config.envs,
        labels=config.labels,
        annotations=config.annotations,
    )


def _memory(amount: float | str) -> str:
    return amount if isinstance(amount, str) else f"{amount}G"
