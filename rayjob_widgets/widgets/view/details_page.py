"""The facts about a run that its status panel has no room for."""

from html import escape

import ipywidgets

from rayjob_widgets.client.async_job import AsyncJob
from rayjob_widgets.client.comparison.params import given_params
from rayjob_widgets.formatting import format_params, format_time, shorten
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box


class DetailsPage(Box):
    def __init__(self, versions: ipywidgets.Widget) -> None:
        self._facts = parts.markup()
        super().__init__([self._facts, versions], _dom_classes=["rjw-page"])

    def show(self, job: AsyncJob) -> None:
        status = job.status
        facts = {
            "Name": status.name if status.name != status.job_id else None,
            "Entrypoint": shorten(status.entrypoint, 2000),
            "Parameters": format_params(given_params(status)),
            "Address": status.address,
            "Cluster": status.cluster,
            "Queue": status.rayjob.queue,
            "Started": status.started_at and format_time(status.started_at),
            "Ended": status.ended_at and format_time(status.ended_at),
            "In code": None if job.is_deleted else job.reattach_code,
        }
        rows = "".join(
            f'<tr><th scope="row">{name}</th><td>{escape(text)}</td></tr>'
            for name, text in facts.items()
            if text
        )
        self._facts.value = f'<table class="rjw-facts">{rows}</table>'
