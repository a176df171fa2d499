"""The form's fields for a cluster that is made for the job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from rayjob_widgets.formatting import format_quantity
from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.cluster.cluster_spec import (
    USUAL_AMOUNTS,
    ClusterSpec,
    clean_cluster_field,
    given_settings,
    image_of,
)
from rayjob_widgets.spec.cluster.placement import Offers, Placement, Queues, clean_placement_field
from rayjob_widgets.spec.cluster.pod_text import NOTATIONS, Settings, items_in
from rayjob_widgets.spec.cluster.profile import Profile
from rayjob_widgets.spec.cluster.quota import USUAL_GPU, format_number_of
from rayjob_widgets.spec.problem import Problem, as_problem
from rayjob_widgets.spec.quantities import format_seconds
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import set_visible
from rayjob_widgets.widgets.core.tabs import Disclosure
from rayjob_widgets.widgets.form.choice_field import ChoiceField
from rayjob_widgets.widgets.form.field import Field, read_drafts
from rayjob_widgets.widgets.form.more_field import MoreField
from rayjob_widgets.widgets.form.profile_field import ProfileField
from rayjob_widgets.widgets.form.section import Section, Setting

_NO_QUEUE = "No queue"
# These are offered to users who may not list nodes, as most may not.
_USUAL_ACCELERATORS = (USUAL_GPU, "amd.com/gpu", "intel.com/gpu", "habana.ai/gaudi")
_USUAL_SIZE = "1 worker with {cpu} CPU and {memory}".format_map(USUAL_AMOUNTS)
_CLUSTER_FIELDS = [field.name for field in fields(ClusterSpec)]


@dataclass(frozen=True)
class Snapshot:
    texts: list[str]
    queues: Queues
    profiles: Sequence[Profile]
    queue: str | None
    shows_more: bool


class ClusterSection(Section):
    def __init__(self) -> None:
        self.queue_choice = parts.Dropdown(description="Queue", options=[_NO_QUEUE])
        self._queue = Field("queue", "Queue", "its name", clean=_clean)
        self._queue.children = [self.queue_choice, *self._queue.children]
        self._queues = Queues(None)
        self._default_queue: str | None = None
        self._more = MoreField(
            "cluster_more", _CLUSTER_FIELDS, '{"labels": {"team": "vision"}}', clean_cluster_field
        )
        self._more.title = "More of the cluster"
        self.profile = ProfileField(self._on_profile)
        self._amounts = [
            ChoiceField("accelerators", "Worker GPUs", "", _clean, "Kind", _with_kind),
            _field("cpu", "Worker CPUs", ""),
            _field("memory", "Worker RAM", ""),
        ]
        self._main = [
            _field("workers", "Workers", "1"),
            _field("idle_minutes", "Keep warm", "such as 20m, for the next job"),
            _list_field("volumes", "Volumes", "claim:/mount/path"),
            _list_field("env_from_secrets", "Connections", "Secrets, as variables"),
        ]
        # Keep warm has taken its place, so it is shown only for a job that has one.
        self._ttl = _field("ttl_seconds", "Keep for", "after the end, outside the quota")
        # The short fields are together, or the grid would show them in another order than Tab's.
        self._rest = [
            _field("head_cpu", "Head CPUs", "2"),
            _field("head_memory", "Head RAM", "8Gi"),
            _field("deadline_seconds", "Deadline", "such as 2h, for each attempt"),
            _field("retries", "Retries", "0"),
            self._ttl,
            _field("priority", "Priority", "a Kueue priority class"),
            self._queue,
            Field("image", "Image", _default_image(), clean=_clean, is_multiline=True),
            _list_field("tolerations", "Tolerations", "taints, as key or key=value"),
            _list_field("node_selector", "Node labels", "key=value, for the workers' nodes"),
            _list_field("pull_secrets", "Pull secrets", "for a private image"),
            ChoiceField(
                "service_account", "Run as", "a service account", _clean, "Pick", _replaced
            ),
            self._more,
        ]
        self._advanced = Disclosure("More cluster settings", "rjw-grid rjw-whole-row")
        self._advanced_row = parts.box("rjw-row rjw-indent rjw-whole-row", self._advanced.opener)
        super().__init__(
            "New cluster",
            "The cluster is removed when the job ends. With Keep warm it takes your next jobs "
            "too, and ends itself after that long with none. Commas separate the items of a list. "
            "More takes any argument of ClusterSpec.",
            self.profile,
            *self._amounts,
            *self._main,
            *self._rest,
        )
        parts.on_edit(self._ttl.input, self._arrange)
        self._show_queue(None)
        self._arrange()
        self.offer({})

    def reveal(self, field: Field) -> None:
        if not self.shows(field):
            self._advanced.set_open(True)

    def shows(self, field: Field) -> bool:
        return self._advanced.is_open or field not in self._advanced.children

    def settings(self) -> list[Setting]:
        given = [setting for setting in super().settings() if setting.field is not self._queue]
        found = given or [Setting(self._main[0], self.title, _USUAL_SIZE)]
        queue = self._queue.summary or self.queue_choice.value
        return found + ([] if queue == _NO_QUEUE else [Setting(self._queue, "Queue", queue)])

    def watch(self, on_change: Callable[[], None]) -> None:
        """Calls ``on_change`` for what is no edit of a field's text."""
        parts.on_edit(self.queue_choice, on_change)
        self._advanced.toggled.connect(on_change)

    @property
    def placement(self) -> Placement:
        return self._placement_of({f.name: f.read() for f in self.fields if f is not self._queue})

    def read_draft(self) -> tuple[Placement | None, list[Problem]]:
        """The place as far as it is typed and valid, and what is not valid."""
        values, problems = read_drafts(field for field in self.fields if field is not self._queue)
        try:
            return self._placement_of(values), problems
        except InvalidInputError as error:
            return None, [*problems, as_problem(error)]

    def show_problems(self, problems: Sequence[Problem]) -> None:
        for field in self.fields:
            field.show_problems([problem for problem in problems if problem.field == field.name])

    def _placement_of(self, values: Mapping[str, Any]) -> Placement:
        given = {name: value for name, value in values.items() if value is not None}
        more = given.pop(self._more.name, {})
        cluster = {name: given.pop(name) for name in list(given) if name in _CLUSTER_FIELDS}
        for name in cluster.keys() & NOTATIONS.keys():
            cluster |= cluster.pop(name)
        if _is_head_alone(cluster | more) and "node_selector" in cluster:
            cluster["head_node_selector"] = cluster.pop("node_selector")
        return Placement(
            ClusterSpec(**self._joined(cluster, more)), queue=self._chosen_queue, **given
        )

    def write(self, placement: Placement) -> None:
        assert isinstance(placement.cluster, ClusterSpec)
        settings = given_settings(placement.cluster)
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
        hidden = (field for field in self.fields if field in self._advanced.children)
        has_other_queue = placement.queue not in {None, self._default_queue or ""}
        self._advanced.set_open(has_other_queue or not all(field.is_blank for field in hidden))

    def snapshot(self) -> Snapshot:
        queue = self._chosen_queue if self._queues.names else None
        texts = [field.text for field in self.fields]
        return Snapshot(texts, self._queues, self.profile.profiles, queue, self._advanced.is_open)

    def restore(self, snapshot: Snapshot) -> None:
        self._advanced.set_open(snapshot.shows_more)
        self.offer_places(snapshot.queues, snapshot.profiles)
        self.profile.text = snapshot.texts[self.fields.index(self.profile)]
        self._show_queue(snapshot.queue)
        for field, text in zip(self.fields, snapshot.texts, strict=True):
            field.text = text

    def offer(self, offers: Offers) -> None:
        kinds = offers.get("accelerators") or {kind: kind for kind in _USUAL_ACCELERATORS}
        for field in self.fields:
            if isinstance(field, ChoiceField):
                field.offer({**offers, "accelerators": kinds}.get(field.name, {}))

    def offer_places(self, queues: Queues, profiles: Sequence[Profile]) -> None:
        if (queues, profiles) != (self._queues, self.profile.profiles):
            queue = self._own_queue
            self._queues = queues
            self.profile.offer(profiles)
            self._show_queue(queue)
            self._arrange()

    def _on_profile(self) -> None:
        self._show_queue(self._own_queue)
        self._arrange()

    def _arrange(self) -> None:
        """Where there are profiles, their menu takes the place of the amounts."""
        has_menu, chosen = bool(self.profile.profiles or self.profile.text), self.profile.chosen
        first, rest = ([], self._amounts) if has_menu else (self._amounts, [])
        self._advanced.children = [*rest, *self._rest]
        last = [self._advanced_row, self._advanced, self.hint]
        self.children = [self.profile, *first, *self._main, *last]
        if not all(field.is_blank for field in rest):
            self._advanced.set_open(True)
        set_visible(self.profile, has_menu)
        set_visible(self._ttl, not self._ttl.is_blank)
        for field in self._amounts:
            field.input.placeholder = _amount_hint(field.name, chosen)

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
        is_offered = self._queues.names is None or self.queue_choice.options != (_NO_QUEUE,)
        return None if not is_offered else "" if chosen == _NO_QUEUE else chosen

    @property
    def _own_queue(self) -> str | None:
        """The chosen queue, or None if that is only the default."""
        with ignoring(InvalidInputError):
            is_default = self._queues.names and self._chosen_queue == (self._default_queue or "")
            return None if is_default else self._chosen_queue
        return None

    def _show_queue(self, queue: str | None) -> None:
        """A queue that the namespace lacks stays on show, and Submit says what is wrong."""
        names, profile = self._queues.names, self.profile.chosen
        self._default_queue = (profile and profile.queue) or self._queues.default
        no_queue = [] if self._queues.is_required else [_NO_QUEUE]
        label = next(iter(no_queue), "default") if queue == "" else queue
        shown = label or self._default_queue or _NO_QUEUE
        self.queue_choice.options = list(dict.fromkeys([*(names or []), shown, *no_queue]))
        self.queue_choice.value = shown
        self._queue.input.placeholder = self._default_queue or "its name"
        self._queue.note.value = self._queues.note
        self._queue.input.value = (label or "") if names is None else ""
        set_visible(self.queue_choice, names is not None)
        set_visible(self._queue.input, names is None)


def _field(name: str, label: str, placeholder: str) -> Field:
    return Field(name, label, placeholder, clean=_clean, is_short=True)


def _list_field(name: str, label: str, placeholder: str) -> ChoiceField:
    return ChoiceField(name, label, placeholder, _clean, "Add", _with_item)


def _default_image() -> str:
    try:
        return image_of(ClusterSpec())
    except InvalidInputError as error:
        return str(error)


def _amount_hint(name: str, profile: Profile | None) -> str:
    """Says what an empty field means, and what the profile allows."""
    resource = (
        next(iter(profile.accelerators), name) if profile and name == "accelerators" else name
    )
    if bounds := profile and profile.amounts.get(resource):
        return f"{format_number_of(resource, bounds.default)} ({bounds.describe(resource)})"
    return str(USUAL_AMOUNTS.get(name, "none"))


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
        pairs = [f"{key}={count}".removeprefix(f"{USUAL_GPU}=") for key, count in value.items()]
        return pairs[0] if len(pairs) == 1 else ""
    if name.endswith(("_seconds", "_minutes")):
        return format_seconds(value * (60 if name == "idle_minutes" else 1)) if value else ""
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
        return clean_cluster_field(name, {resource.strip() or USUAL_GPU: count})
    return (clean_cluster_field if name in _CLUSTER_FIELDS else clean_placement_field)(name, text)
