"""Buttons that run a job again with the change that its status calls for."""

from collections.abc import Callable
from functools import partial

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.async_rerun import AsyncRerun
from rayjob_widgets.client.submit.variant import Variant
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box

_MOST = 3


class RemedyButtons(Box):
    """With ``fills_a_form``, a choice does not run the job by itself."""

    def __init__(self, on_choice: Callable[[Variant], None], *, fills_a_form: bool) -> None:
        self._on_choice, self._fills_a_form = on_choice, fills_a_form
        self._called_for: tuple[AsyncJob, list[Variant]] | None = None
        super().__init__(_dom_classes=["rjw-row"])

    def is_outdated_by(self, job: AsyncJob) -> bool:
        """Takes the buttons away if the job now calls for others."""
        if is_outdated := (called_for := (job, _variants(job))) != self._called_for:
            self._called_for, earlier, self.children = called_for, self.children, []
            for button in earlier:
                parts.close_tree(button)
        return is_outdated

    async def offer_for(self, job: AsyncJob) -> None:
        variants = [found for found in _variants(job) if await AsyncRerun(job).is_possible(found)]
        self.children = [
            parts.button(self._label(variant), partial(self._on_choice, variant))
            for variant in variants[:_MOST]
        ]

    def _label(self, variant: Variant) -> str:
        if not self._fills_a_form:
            return f"{variant.label} and run again"
        return f"{variant.label} to the packages" if variant.package else variant.label


def _variants(job: AsyncJob) -> list[Variant]:
    status, diagnosis = job.status, job.diagnosis
    if job.is_deleted:
        return []
    if (status.taints or status.remedies) and (
        status.rayjob.has_own_cluster or status.rayjob.is_warm
    ):
        tolerations = [Variant(taint=taint) for taint in status.taints]
        return tolerations + [Variant(remedy=remedy) for remedy in status.remedies]
    if diagnosis and diagnosis.left_out:
        return [Variant(include=diagnosis.left_out)]
    return (
        [Variant(package=diagnosis.missing_package)]
        if diagnosis and diagnosis.missing_package
        else []
    )
