"""Checks the job as far as it is typed, and shows each problem beside its field."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from html import escape
from pathlib import Path

from rayjob_widgets.client.job_client import async_client
from rayjob_widgets.client.kuberay_client import KubeRayClient, async_kuberay
from rayjob_widgets.model.errors import InvalidInputError, RayJobError
from rayjob_widgets.spec.checks.job import find_problems
from rayjob_widgets.spec.job_fields import setting
from rayjob_widgets.spec.job_spec import JobSpec
from rayjob_widgets.spec.problem import Problem
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.form.cluster_choices import Choice
from rayjob_widgets.widgets.form.cluster_section import ClusterSection
from rayjob_widgets.widgets.form.folder_field import Preview, preview_of
from rayjob_widgets.widgets.form.labels import in_labels
from rayjob_widgets.widgets.form.options import Options
from rayjob_widgets.widgets.form.remedies import InputsOffer, VolumeOffer
from rayjob_widgets.widgets.form.spec_fields import SpecFields

_LEAST_REST_SECONDS = 3


def rest_after(seconds: float) -> float:
    """Returns how long to wait before repeating work that took this long."""
    return max(_LEAST_REST_SECONDS, 20 * seconds)


class Review:
    """The form lays out its two offers, and its remarks on the cluster as a whole."""

    def __init__(self, fields: SpecFields, cluster: ClusterSection, options: Options) -> None:
        self._fields, self._cluster, self._options = fields, cluster, options
        volumes = next(field for field in cluster.fields if field.name == "volumes")
        self.inputs_offer = InputsOffer(fields.folder, fields.by_name["inputs"])
        self.volume_offer = VolumeOffer(volumes, fields.by_name["output_volume"])
        self.cluster_remarks = parts.markup("rjw-indent")
        self._preview = Preview()
        # Walking the folder is slow, so a preview is reused for a while.
        self._walked_with: object = None
        self._walked_at = self._walk_seconds = 0.0

    def forget_folder(self) -> None:
        """Makes the next review walk the job's folder again."""
        self._walked_with = None

    async def run(self, choice: Choice | None) -> bool:
        """Shows the problems, and returns whether any may go away without an edit."""
        spec, problems = await asyncio.to_thread(self._fields.read_draft)
        self._fields.entrypoint.note.value = escape(self._fields.describe_sweep())
        problems += await self._local_problems(spec) if spec else []
        has_local = bool(problems or self._preview.large_items)
        if choice and choice.makes_cluster:
            placement, mistyped = self._cluster.read_draft()
        else:
            placement, mistyped = choice.placement if choice else None, []
        if spec and choice and (placement or not mistyped):
            with ignoring(InvalidInputError):  # Submit says it.
                problems += await async_client(choice.client).capacity_problems(spec, placement)
        self._show(problems, mistyped)
        self.volume_offer.offer(await _claims_for_checkpoints(spec, choice))
        return has_local or any(problem.is_error or problem.field == "pip" for problem in problems)

    async def _local_problems(self, spec: JobSpec) -> list[Problem]:
        await self._renew_preview(spec)
        others = await asyncio.to_thread(find_problems, spec, Path.cwd(), walks_folder=False)
        return [*self._preview.problems, *others]

    async def _renew_preview(self, spec: JobSpec) -> None:
        patterns = setting(spec, "excludes"), spec.includes
        settings = setting(spec, "working_dir"), patterns, spec.inputs, spec.checkpoints
        now = time.monotonic()
        if settings == self._walked_with and now < self._walked_at + rest_after(self._walk_seconds):
            return
        self._walked_at = now  # If a key press cancels this review, the next need not walk too.
        preview = await asyncio.to_thread(preview_of, spec)
        if self._preview.large_items and not preview.large_items:
            self._fields.folder.show_error(None)  # Only a submit finds its compressed size.
        self._preview, self._walked_with = preview, settings
        self._walk_seconds = time.monotonic() - now
        self.inputs_offer.offer(preview.large_items)
        self._fields.folder.show(preview)
        self._options.summarize()

    def _show(self, problems: list[Problem], mistyped: list[Problem]) -> None:
        for field in self._fields.by_name.values():
            own = (p for p in problems if self._fields.field_for(p.field) is field)
            field.show_problems(list(dict.fromkeys(own)))
        # Of a name that both have, such as memory, a problem from the cluster means the job's.
        self._cluster.show_problems(
            [*mistyped, *(p for p in problems if p.field not in self._fields.by_name)]
        )
        self.cluster_remarks.value = parts.problems_html(
            replace(p, message=in_labels(p.message, {})) for p in problems if p.field == "cluster"
        )


async def _claims_for_checkpoints(spec: JobSpec | None, choice: Choice | None) -> Mapping[str, str]:
    """The claims to offer, if the job's checkpoints would otherwise end with its cluster."""
    is_at_risk = spec and spec.checkpoints and not spec.output_volume
    if is_at_risk and choice and choice.makes_cluster and isinstance(choice.client, KubeRayClient):
        with ignoring(RayJobError):
            return await async_kuberay(choice.client).claims()
    return {}
