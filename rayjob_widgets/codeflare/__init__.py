"""CodeFlare's job classes, for notebooks that move over from codeflare-sdk.

They only translate. The names in ``__all__`` are public.
"""

from rayjob_widgets.client.ray_client import RayJobClient
from rayjob_widgets.codeflare.cluster_config import ClusterConfiguration, ManagedClusterConfig
from rayjob_widgets.codeflare.ddp import DDPJobDefinition
from rayjob_widgets.codeflare.ray_job import CodeflareRayJobStatus, RayJob

__all__ = [
    "ClusterConfiguration",
    "CodeflareRayJobStatus",
    "DDPJobDefinition",
    "ManagedClusterConfig",
    "RayJob",
    "RayJobClient",
]
