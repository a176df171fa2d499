"""Chooses the cluster that a form's jobs run on, and shows whether it answers."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from typing import Any

import ipywidgets

from rayjob_widgets.backends.kuberay import login
from rayjob_widgets.backends.kuberay.objects import name_of
from rayjob_widgets.backends.ray.address import address_in_environment
from rayjob_widgets.client.job_client import JobClient
from rayjob_widgets.client.kuberay_client import KubeRayClient
from rayjob_widgets.client.local import ray_process
from rayjob_widgets.client.local.cluster import LocalCluster
from rayjob_widgets.client.ray_client import RayJobClient
from rayjob_widgets.errors import InvalidInputError, RayJobError, UnauthorizedError
from rayjob_widgets.widgets import parts
from rayjob_widgets.widgets.cluster_usage import usage_html
from rayjob_widgets.widgets.sign_in import SignInRow

_THIS_MACHINE = "This machine"
_NEW_CLUSTER = "New cluster for this job"
_OTHER_RAY = "Another Ray cluster…"
_OTHER_KUBE = "OpenShift AI or Kubernetes…"
_CONNECTED = '<span class="rjw-succeeded" aria-hidden="true">●</span> connected'
_REFRESH_SECONDS = 5


@dataclass(frozen=True)
class Choice:
    client: JobClient
    cluster: str | None = None

    @property
    def makes_cluster(self) -> bool:
        return isinstance(self.client, KubeRayClient) and self.cluster is None


class TargetPicker(ipywidgets.Box):
    def __init__(
        self, client: JobClient | None, on_change: Callable[[], None], *, offers_others: bool
    ) -> None:
        self._on_change = on_change
        self._offers_others = offers_others
        self._plain: dict[str, Choice] = {}
        self._kube: KubeRayClient | None = None
        self._cluster_names: list[str] = []
        self._is_rewriting = False
        with suppress(InvalidInputError):  # RAY_ADDRESS may be meant for ray.init().
            client = client or (RayJobClient() if address_in_environment() else None)
        self._dropdown = ipywidgets.Dropdown(description="Run on")
        self._connection = parts.markup("rjw-muted rjw-grow")
        self._rows = {
            _OTHER_RAY: SignInRow(
                {"Address": "http://ray-head:8265"}, "if it needs one", "Connect", self._add_ray
            ),
            _OTHER_KUBE: SignInRow(
                {"Namespace": "the current one", "API server": "the current one"},
                "from oc whoami -t, if needed",
                "Connect",
                self._add_kube,
            ),
        }
        self._token_row = SignInRow({}, "from oc whoami -t", "Sign in", self._sign_in)
        first = self._add(client or LocalCluster.shared().client())
        if offers_others:
            self._plain.setdefault(_THIS_MACHINE, Choice(LocalCluster.shared().client()))
        self._offer(first)
        self._dropdown.observe(self._on_choice, "value")
        top = parts.box("rjw-row", self._dropdown, self._connection)
        super().__init__([top, *self._rows.values(), self._token_row], _dom_classes=["rjw-picker"])

    @property
    def choice(self) -> Choice | None:
        return self._choices().get(self._dropdown.value)

    async def watch_connection(self) -> None:
        self._connection.value = ""
        if self._offers_others and self._kube is None and login.is_in_a_pod():
            with suppress(RayJobError):
                self._add(await asyncio.to_thread(KubeRayClient))
                self._offer(self._dropdown.value)
                await self._list_clusters()
        while choice := self.choice:
            target = choice.client._target
            is_idle = isinstance(target, ray_process.LocalRay) and not target.is_running
            if target.backend is None or is_idle:
                self._connection.value = "○ Ray starts at the first Submit"
                await asyncio.sleep(0.5)
                continue
            try:
                self._connection.value = await self._connection_html(choice)
                parts.set_visible(self._token_row, False)
            except RayJobError as error:
                self._connection.value = parts.warning_html(error)
                self.offer_sign_in(error)
            await asyncio.sleep(_REFRESH_SECONDS)

    def offer_sign_in(self, error: Exception) -> None:
        if (
            isinstance(error, UnauthorizedError)
            and self.choice
            and self.choice.client is self._kube
        ):
            parts.set_visible(self._token_row, True)

    async def _connection_html(self, choice: Choice) -> str:
        backend = choice.client._target.backend
        assert backend is not None
        if choice.client is not self._kube:
            return _CONNECTED + usage_html(await (await backend.ray(None)).state.usage())
        await self._list_clusters()
        html = f"{_CONNECTED} · {escape(choice.client._target.label)}"
        with suppress(RayJobError):  # A RayJob can run even if we cannot reach its dashboard.
            html += usage_html(await (await backend.ray(choice.cluster)).state.usage())
        return html

    async def _list_clusters(self) -> None:
        assert self._kube is not None
        clusters = await self._kube._backend.api.list("rayclusters")
        # One that a RayJob owns is removed with that job.
        names = [name_of(each) for each in clusters if not _belongs_to_a_job(each)]
        chosen = self.choice.cluster if self.choice else None
        self._cluster_names = sorted({*names, *filter(None, [chosen])})
        self._offer(self._dropdown.value)

    def _choices(self) -> dict[str, Choice]:
        if self._kube is None:
            return self._plain
        clusters = {name: Choice(self._kube, name) for name in self._cluster_names}
        return {**clusters, _NEW_CLUSTER: Choice(self._kube), **self._plain}

    def _offer(self, chosen: str) -> None:
        options = (*self._choices(), *(self._rows if self._offers_others else ()))
        self._is_rewriting = True
        try:
            with self._dropdown.hold_sync():
                if options != self._dropdown.options:
                    self._dropdown.options = options
                self._dropdown.value = chosen
        finally:
            self._is_rewriting = False

    def _add(self, client: JobClient) -> str:
        if isinstance(client, KubeRayClient):
            self._kube = client
            return _NEW_CLUSTER
        is_local = isinstance(client._target, ray_process.LocalRay)
        label = _THIS_MACHINE if is_local else client._target.label
        self._plain[label] = Choice(client)
        return label

    def _choose(self, label: str) -> None:
        self._offer(label)
        self._on_choice(None)

    def _on_choice(self, _change: object) -> None:
        if self._is_rewriting:
            return
        for label, row in self._rows.items():
            parts.set_visible(row, label == self._dropdown.value)
        parts.set_visible(self._token_row, False)
        self._on_change()

    def _add_ray(self, address: str, token: str | None) -> None:
        self._choose(self._add(RayJobClient(address, token=token)))

    def _add_kube(self, namespace: str, server: str, token: str | None) -> None:
        client = KubeRayClient(namespace or None, server=server or None, token=token)
        self._cluster_names = []
        self._choose(self._add(client))

    def _sign_in(self, token: str | None) -> None:
        if not token:
            raise InvalidInputError("Paste the token that `oc whoami -t` prints.")
        assert self._kube is not None
        self._add(self._kube._with_token(token))
        self._on_choice(None)


def _belongs_to_a_job(cluster: dict[str, Any]) -> bool:
    return any(
        owner["kind"] == "RayJob" for owner in cluster["metadata"].get("ownerReferences", [])
    )
