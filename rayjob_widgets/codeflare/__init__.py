"""CodeFlare's job classes, so that its notebooks move over by changing an import.

They only translate. The names in ``__all__`` are public.
"""

from rayjob_widgets.codeflare.cluster_config import ManagedClusterConfig
from rayjob_widgets.codeflare.ddp import DDPJobDefinition
from rayjob_widgets.codeflare.ray_job import CodeflareRayJobStatus, RayJob

__all__ = ["CodeflareRayJobStatus", "DDPJobDefinition", "ManagedClusterConfig", "RayJob"]
