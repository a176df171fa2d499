"""The form's fields for a cluster that is made for the job."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import ipywidgets

from rayjob_widgets.formatting import format_quantity
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.cluster.cluster_spec import ClusterSpec, clean_cluster_field, image_of
from rayjob_widgets.spec.cluster.placement import Offers, Placement, Queues, clean_placement_field
from rayjob_widgets.spec.cluster.pod_text import NOTATIONS, Settings, items_in
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.fields import Field, Section
from rayjob_widgets.widgets.form.choice_field import ChoiceField
from rayjob_widgets.widgets.form.more_field import MoreField

_NO_QUEUE = "No queue"
_USUAL_GPU = "nvidia.com/gpu"
# These are offered to users who may not list nodes, as most may not.
_USUAL_ACCELERATORS = (_USUAL_GPU, "amd.com/gpu", "intel.com/gpu", "habana.ai/gaudi")
_CLUSTER_FIELDS = [field.name for field in fields(ClusterSpec)]


class ClusterSection(Section):
    def __init__(self) -> None:
        self.queue_choice = ipywidgets.Dropdown(description="Queue", options=[_NO_QUEUE])
        self._queue = _field("queue", "Queue", "its name")
        self._queue.children = [self.queue_choice, *self._queue.children]
        self._queues = Queues(None)
        self._more = MoreField(
            "cluster_more", _CLUSTER_FIELDS, '{"max_workers": 4}', clean_cluster_field
        )
        super().__init__(
            "New cluster",
            "The cluster is removed when the job ends, or after Keep for. A cluster that is kept "
            "is outside its queue's quota, and Kueue may suspend it. The deadline starts again at "
            "each retry and preemption. "
            "Commas separate the items of a list. More takes any argument of ClusterSpec.",
            _field("image", "Image", _default_image()),
            _field("workers", "Workers", "1"),
            ChoiceField("accelerators", "Worker GPUs", "such as 1", _clean, "Kind", _with_kind),
            _field("cpu", "Worker CPUs", "1"),
            _field("memory", "Worker RAM", "4Gi"),
            _field("head_cpu", "Head CPUs", "2"),
            _field("head_memory", "Head RAM", "8Gi"),
            _list_field("volumes", "Volumes", "claim:/mount/path, or claim:/path:ro"),
            _list_field("env_from_secrets", "Connections", "Secrets, as variables"),
            _list_field("tolerations", "Tolerations", "taints, as key or key=value"),
            _list_field("node_selector", "Node labels", "key=value, for the workers' nodes"),
            _list_field("pull_secrets", "Pull secrets", "for a private image"),
            ChoiceField(
                "service_account", "Run as", "a service account", _clean, "Pick", _replaced
            ),
            self._queue,
            _field("priority", "Priority", "a Kueue priority class"),
            _field("deadline_seconds", "Deadline", "seconds for each attempt; none"),
            _field("retries", "Retries", "0"),
            _field("ttl_seconds", "Keep for", "seconds after the end, outside the quota"),
            self._more,
        )
        self.add_class("rjw-cluster")
        self._show_queue(None)
        self.offer({})

    @property
    def placement(self) -> Placement:
        plain = (field for field in self.fields if field not in (self._more, self._queue))
        given = {field.name: value for field in plain if (value := field.read()) is not None}
        cluster = {name: given.pop(name) for name in list(given) if name in _CLUSTER_FIELDS}
        for name in cluster.keys() & NOTATIONS.keys():
            cluster |= cluster.pop(name)
        more = self._more.read()
        if _is_head_alone(cluster | more) and "node_selector" in cluster:
            cluster["head_node_selector"] = cluster.pop("node_selector")
        return Placement(
            ClusterSpec(**self._joined(cluster, more)), queue=self._chosen_queue, **given
        )

    def write(self, placement: Placement) -> None:
        cluster, default = placement.cluster, ClusterSpec()
        assert isinstance(cluster, ClusterSpec)
        settings = {
            name: value
            for name in _CLUSTER_FIELDS
            if (value := getattr(cluster, name)) != getattr(default, name)
        }
        lists = {name: _take_list(name, settings) for name in NOTATIONS}
        for field in self.fields:
            if field.name in lists:
                field.write(lists[field.name])
            elif field.name in _CLUSTER_FIELDS:
                field.write(text := _text_of(field.name, settings.get(field.name)))
                if text:
                    del settings[field.name]
            elif field not in (self._more, self._queue):
                field.write(_text_of(field.name, getattr(placement, field.name)))
        self._more.write(settings)
        self._show_queue(placement.queue)

    def snapshot(self) -> tuple[list[str], Queues, str | None, bool]:
        queue = self._chosen_queue if self._queues.names else None
        return [field.text for field in self.fields], self._queues, queue, self.opener.value

    def restore(self, snapshot: tuple[list[str], Queues, str | None, bool]) -> None:
        texts, self._queues, queue, self.opener.value = snapshot
        self._show_queue(queue)
        for field, text in zip(self.fields, texts, strict=True):
            field.text = text

    def offer(self, offers: Offers) -> None:
        kinds = offers.get("accelerators") or {kind: kind for kind in _USUAL_ACCELERATORS}
        for field in self.fields:
            if isinstance(field, ChoiceField):
                field.offer({**offers, "accelerators": kinds}.get(field.name, {}))

    def offer_queues(self, queues: Queues) -> None:
        if queues != self._queues:
            is_default = self._queues.names and self._chosen_queue == (self._queues.default or "")
            chosen = None if is_default else self._chosen_queue
            self._queues = queues
            self._show_queue(chosen)

    def _joined(self, plain: Settings, more: Mapping[str, Any]) -> Settings:
        """Merges in the More field, which may add to a list, such as a volume that is no claim."""
        joined = plain | dict(more)
        for name in plain.keys() & more.keys():
            if not isinstance(plain[name], list | tuple):
                raise InvalidInputError(
                    f"{name} is also in its own field. Keep one.", self._more.name
                )
            joined[name] = [*plain[name], *more[name]]
        return joined

    @property
    def _chosen_queue(self) -> str | None:
        """The chosen queue, where None is the namespace's default, and "" is no queue."""
        if self._queues.names is None and self._queue.input.value.strip() != _NO_QUEUE:
            typed: str | None = self._queue.read()
            return typed
        chosen: str = self.queue_choice.value
        is_offered = self._queues.names is None or len(self.queue_choice.options) > 1
        return None if not is_offered else "" if chosen == _NO_QUEUE else chosen

    def _show_queue(self, queue: str | None) -> None:
        """A queue that the namespace lacks stays on show, and Submit says what is wrong."""
        names, label = self._queues.names, _NO_QUEUE if queue == "" else queue
        self.queue_choice.options = list(
            dict.fromkeys([*(names or []), label or _NO_QUEUE, _NO_QUEUE])
        )
        self.queue_choice.value = label or self._queues.default or _NO_QUEUE
        self._queue.note.value = self._queues.note
        self._queue.input.value = (label or "") if names is None else ""
        parts.set_visible(self.queue_choice, names is not None)
        parts.set_visible(self._queue.input, names is None)


def _field(name: str, label: str, placeholder: str) -> Field:
    return Field(name, label, placeholder, clean=_clean)


def _list_field(name: str, label: str, placeholder: str) -> ChoiceField:
    return ChoiceField(name, label, placeholder, _clean, "Add", _with_item)


def _default_image() -> str:
    try:
        return image_of(ClusterSpec())
    except InvalidInputError as error:
        return str(error)


def _with_item(text: str, item: str) -> str:
    return ", ".join(items_in(f"{text},{item}"))


def _with_kind(text: str, kind: str) -> str:
    return f"{kind}={text.rpartition('=')[2].strip() or 1}"


def _replaced(_text: str, choice: str) -> str:
    return choice


def _is_head_alone(settings: Mapping[str, Any]) -> bool:
    has_others = settings.get("max_workers") or settings.get("worker_groups")
    return settings.get("workers") == 0 and not has_others


def _take_list(name: str, settings: Settings) -> str:
    """Returns the text for one list field, and removes what it holds from ``settings``."""
    notation, stored_as = NOTATIONS[name], NOTATIONS[name].names
    if name == "node_selector" and _is_head_alone(settings):
        stored_as = ("head_node_selector",)
    own = {key: settings.get(at, {}) for key, at in zip(notation.names, stored_as, strict=True)}
    if items := notation.write(own):
        for key in stored_as:
            del settings[key]
    return ", ".join(items)


def _text_of(name: str, value: Any) -> str:
    """Returns a value as its field's text, or "" if the field cannot hold it."""
    if value is None or isinstance(value, tuple):
        return ""
    if name == "accelerators":
        pairs = [f"{key}={count}".removeprefix(f"{_USUAL_GPU}=") for key, count in value.items()]
        return pairs[0] if len(pairs) == 1 else ""
    return format_quantity(value) if name.endswith("memory") else str(value)


def _clean(name: str, text: str) -> Any:
    if not (text := text.strip()) or (name, text) == ("queue", _NO_QUEUE):
        return None
    if name in NOTATIONS:
        return NOTATIONS[name].read(items_in(text))
    if name == "accelerators":
        resource, _, count = text.rpartition("=")
        if not count.strip().isdigit():
            raise InvalidInputError("Write a number of GPUs, or one such as amd.com/gpu=1.", name)
        return clean_cluster_field(name, {resource.strip() or _USUAL_GPU: count})
    return (clean_cluster_field if name in _CLUSTER_FIELDS else clean_placement_field)(name, text)
