"""The changes to a job that its status panel offers."""

from dataclasses import dataclass, replace

from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec
from rayjob_widgets.spec.cluster.placement import Placement
from rayjob_widgets.spec.cluster.pod_text import with_toleration
from rayjob_widgets.spec.editing import with_package
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.upload.patterns import literal_pattern


@dataclass(frozen=True)
class Variant:
    package: str | None = None
    taint: str | None = None
    include: str | None = None

    def of_spec(self, spec: JobSpec) -> JobSpec:
        if self.include:
            return replace(spec, includes=[*spec.includes, literal_pattern(self.include)])
        return with_package(spec, self.package) if self.package else spec

    def of_placement(self, placement: Placement | None) -> Placement | None:
        if self.taint and placement and isinstance(placement.cluster, ClusterSpec):
            return replace(placement, cluster=with_toleration(placement.cluster, self.taint))
        return placement
