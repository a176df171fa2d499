"""Chooses the cluster that a form's jobs run on, and shows whether it answers."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from html import escape

import ipywidgets

from rayjob_widgets.client import environment
from rayjob_widgets.client.job_client import JobClient, async_client
from rayjob_widgets.client.kuberay_client import KubeRayClient, async_kuberay
from rayjob_widgets.client.local_cluster import LocalCluster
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
        client = client or (RayJobClient() if environment.names_a_dashboard() else None)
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
        parts.on_edit(self._dropdown, self._on_choice)
        top = parts.box("rjw-row", self._dropdown, self._connection)
        super().__init__([top, *self._rows.values(), self._token_row], _dom_classes=["rjw-picker"])

    @property
    def choice(self) -> Choice | None:
        return self._choices().get(self._dropdown.value)

    async def watch_connection(self) -> None:
        self._connection.value = ""
        if self._offers_others and self._kube is None and environment.is_in_kubernetes():
            with suppress(RayJobError):
                self._add(await asyncio.to_thread(KubeRayClient))
                self._offer(self._dropdown.value)
                await self._list_clusters()
        while choice := self.choice:
            if not async_client(choice.client).target.is_running:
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
        client = async_client(choice.client)
        if choice.client is not self._kube:
            return _CONNECTED + usage_html(await client.usage())
        await self._list_clusters()
        html = f"{_CONNECTED} · {escape(client.target.label)}"
        with suppress(RayJobError):  # A RayJob can run even if we cannot reach its dashboard.
            html += usage_html(await client.usage(choice.cluster))
        return html

    async def _list_clusters(self) -> None:
        assert self._kube is not None
        names = await async_kuberay(self._kube).clusters()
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
        target = async_client(client).target
        label = _THIS_MACHINE if target.is_local else target.label
        self._plain[label] = Choice(client)
        return label

    def _choose(self, label: str) -> None:
        self._offer(label)
        self._on_choice()

    def _on_choice(self) -> None:
        if self._is_rewriting:
            return
        for label, row in self._rows.items():
            parts.set_visible(row, label == self._dropdown.value)
        parts.set_visible(self._token_row, False)
        self._on_change()

    async def _add_ray(self, address: str, token: str | None) -> None:
        self._choose(self._add(await asyncio.to_thread(RayJobClient, address, token=token)))

    async def _add_kube(self, namespace: str, server: str, token: str | None) -> None:
        client = await asyncio.to_thread(
            KubeRayClient, namespace or None, server=server or None, token=token
        )
        self._cluster_names = []
        self._choose(self._add(client))

    async def _sign_in(self, token: str | None) -> None:
        if not token:
            raise InvalidInputError("Paste the token that `oc whoami -t` prints.")
        assert self._kube is not None
        await async_kuberay(self._kube).sign_in(token)
        self._on_choice()
