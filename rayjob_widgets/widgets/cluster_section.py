"""The form's fields for a cluster that is made for the job."""

from dataclasses import fields
from typing import Any

import ipywidgets

from rayjob_widgets.errors import InvalidInputError
from rayjob_widgets.spec.cluster_spec import ClusterSpec, clean_cluster_field, image_of
from rayjob_widgets.spec.placement import Placement, Queues, clean_placement_field
from rayjob_widgets.widgets import parts
from rayjob_widgets.widgets.fields import Field, Section

_NO_QUEUE = "No queue"
_CLUSTER_FIELDS = {each.name for each in fields(ClusterSpec)}


class ClusterSection(Section):
    def __init__(self) -> None:
        self.queue_choice = ipywidgets.Dropdown(description="Queue", options=[_NO_QUEUE])
        self._queue = _field("queue", "Queue", "its name")
        self._queue.children = [self.queue_choice, *self._queue.children]
        self._queues: Queues | None = None
        super().__init__(
            "New cluster",
            "It is removed when the job ends. For volumes, tolerations and Secrets, "
            "submit with a ClusterSpec from code.",
            _field("image", "Image", image_of(ClusterSpec())),
            _field("workers", "Workers", "1"),
            _field("accelerators", "Worker GPUs", "such as 1, or amd.com/gpu=1"),
            _field("cpu", "Worker CPUs", "1"),
            _field("memory", "Worker RAM", "4Gi"),
            _field("head_cpu", "Head CPUs", "2"),
            _field("head_memory", "Head RAM", "8Gi"),
            self._queue,
            _field("priority", "Priority", "a Kueue priority class"),
            _field("deadline_seconds", "Deadline", "in seconds; none"),
            _field("retries", "Retries", "0"),
            _field("ttl_seconds", "Keep for", "seconds after the end"),
        )
        self.add_class("rjw-cluster")
        self.offer_queues(Queues(None))

    @property
    def placement(self) -> Placement:
        given = {each.name: v for each in self.fields if (v := each.read()) is not None}
        cluster = {name: given.pop(name) for name in list(given) if name in _CLUSTER_FIELDS}
        if self._queues and self._queues.names:
            chosen = self.queue_choice.value
            given["queue"] = "" if chosen == _NO_QUEUE else chosen
        return Placement(ClusterSpec(**cluster), **given)

    def offer_queues(self, queues: Queues) -> None:
        if queues == self._queues:
            return
        self._queues = queues
        self.queue_choice.options = [*(queues.names or []), _NO_QUEUE]
        self.queue_choice.value = queues.default or _NO_QUEUE
        self._queue.note.value = queues.note
        self._queue.input.value = ""
        parts.set_visible(self.queue_choice, queues.names is not None)
        parts.set_visible(self._queue.input, queues.names is None)


def _field(name: str, label: str, placeholder: str) -> Field:
    return Field(name, label, placeholder, clean=_clean)


def _clean(name: str, text: str) -> Any:
    if not (text := text.strip()):
        return None
    if name == "accelerators":
        resource, _, count = text.rpartition("=")
        if not count.strip().isdigit():
            raise InvalidInputError("Write a number of GPUs, or one such as amd.com/gpu=1.", name)
        return clean_cluster_field(name, {resource.strip() or "nvidia.com/gpu": count})
    return (clean_cluster_field if name in _CLUSTER_FIELDS else clean_placement_field)(name, text)
