"""The changes to a job that its status panel offers."""

from dataclasses import dataclass, replace

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.model.state import Remedy
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec, given_settings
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
    remedy: Remedy | None = None

    @property
    def label(self) -> str:
        if self.remedy:
            return self.remedy.label
        if self.taint:
            return f"Tolerate {self.taint}"
        return f"Add {self.package}" if self.package else f"Include {self.include}"

    def of_spec(self, spec: JobSpec) -> JobSpec:
        if self.include:
            return replace(spec, includes=[*spec.includes, literal_pattern(self.include)])
        return with_package(spec, self.package) if self.package else spec

    def of_placement(self, placement: Placement | None) -> Placement | None:
        if not (placement and (self.taint or self.remedy)):
            return placement
        if isinstance(cluster := placement.cluster, str):
            raise InvalidInputError(
                f"This job was sent to {cluster} by its name. To change that cluster, describe "
                "it as a new one."
            )
        if self.taint:
            cluster = with_toleration(cluster, self.taint)
        if self.remedy:
            cluster = ClusterSpec(**given_settings(cluster) | self.remedy.cluster)
            placement = replace(placement, queue=self.remedy.queue or placement.queue)
        return replace(placement, cluster=cluster)
