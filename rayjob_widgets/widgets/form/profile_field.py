"""The menu of hardware profiles."""

from collections.abc import Callable, Sequence
from html import escape

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.spec.cluster.cluster_spec import clean_cluster_field
from rayjob_widgets.spec.cluster.profile import Profile, find_profile
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import set_visible
from rayjob_widgets.widgets.form.field import Field

_NO_PROFILE = "No profile"


class ProfileField(Field):
    """Its text is the profile's name, which is kept even if the cluster has no such profile."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        super().__init__("profile", "Profile", "", title="Size", clean=clean_cluster_field)
        self.profiles: Sequence[Profile] = ()
        self._is_rewriting = False
        self._menu = parts.Dropdown(description="Size", options=[(_NO_PROFILE, "")])
        self.children = [self._menu, *self.children]
        set_visible(self.input, False)
        parts.on_edit(self._menu, self._on_choice)
        parts.on_edit(self.input, self._show)
        parts.on_edit(self.input, on_change)

    @property
    def chosen(self) -> Profile | None:
        with ignoring(InvalidInputError):
            return find_profile(self.text, self.profiles) if self.text else None
        return None

    @property
    def summary(self) -> str:
        return self.chosen.label if self.chosen else self.text

    def offer(self, profiles: Sequence[Profile]) -> None:
        self.profiles = profiles
        self._show()

    def _on_choice(self) -> None:
        if not self._is_rewriting:
            self.text = self._menu.value

    def _show(self) -> None:
        chosen = self.chosen
        name = chosen.name if chosen else self.text
        labels = {name: name} | {"": _NO_PROFILE} | {p.name: p.label for p in self.profiles}
        order = dict.fromkeys(["", *(profile.name for profile in self.profiles), name])
        self._is_rewriting = True
        try:
            with self._menu.hold_sync():
                self._menu.options = [(labels[value], value) for value in order]
                self._menu.value = name
        finally:
            self._is_rewriting = False
        self.note.value = escape(_effects(chosen)) if chosen else ""


def _effects(profile: Profile) -> str:
    taints = ", ".join(
        str(toleration.get("key", "any taint")) for toleration in profile.tolerations
    )
    labels = ", ".join(f"{key}={value}" for key, value in profile.node_selector.items())
    effects = [
        "For each worker",
        profile.queue and f"queue {profile.queue}",
        profile.priority and f"priority {profile.priority}",
        labels and f"on nodes with {labels}",
        taints and f"tolerates {taints}",
    ]
    return " · ".join(filter(None, effects))
