"""Chooses the cluster that the console's jobs run on, and shows whether it answers."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from html import escape

import ipywidgets

from rayjob_widgets.backends.ray.address import address_in_environment
from rayjob_widgets.client import local_ray
from rayjob_widgets.client.job_client import JobClient
from rayjob_widgets.client.local_cluster import LocalCluster
from rayjob_widgets.client.ray_client import RayJobClient
from rayjob_widgets.errors import InvalidInputError, RayJobError
from rayjob_widgets.widgets import parts
from rayjob_widgets.widgets.vault import Vault

_THIS_MACHINE = "This machine"
_ANOTHER = "Another Ray cluster…"


class TargetPicker(ipywidgets.Box):
    def __init__(self, client: JobClient | None, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._clients: dict[str, JobClient] = {}
        with suppress(InvalidInputError):  # RAY_ADDRESS may be meant for ray.init().
            client = client or (RayJobClient() if address_in_environment() else None)
        if client:
            self._clients[_label(client)] = client
        self._clients.setdefault(_THIS_MACHINE, LocalCluster.shared().client())
        self._choice = ipywidgets.Dropdown(description="Run on", options=[*self._clients, _ANOTHER])
        self._choice.observe(self._on_choice, "value")
        self._connection = parts.markup("rjw-muted rjw-grow")
        self._address = ipywidgets.Text(
            description="Address", placeholder="http://ray-head:8265", continuous_update=False
        )
        self._token = ipywidgets.Password(
            description="Token", placeholder="if it needs one", continuous_update=False
        )
        self._vault = Vault(holds_variables=False)
        self._held_token: str | None = None
        self._address.observe(self._hide_login, "value")
        self._token.observe(self._take_token, "value")
        connect = parts.button("Connect", self._connect, "rjw-submit")
        self._new_target = parts.box("rjw-row rjw-new-target", self._address, self._token, connect)
        parts.set_visible(self._new_target, False)
        children = [parts.box("rjw-row", self._choice, self._connection), self._new_target]
        super().__init__(children, _dom_classes=["rjw-picker"])

    @property
    def client(self) -> JobClient | None:
        return self._clients.get(self._choice.value)

    async def watch_connection(self) -> None:
        self._connection.value = ""
        while client := self.client:
            target = client._target
            is_idle = isinstance(target, local_ray.LocalRay) and not target.is_running
            if target.backend is None or is_idle:
                self._connection.value = "○ Ray starts at the first Submit"
                await asyncio.sleep(0.5)
                continue
            try:
                self._connection.value = _connected(await target.backend.free_resources())
            except RayJobError as error:
                self._connection.value = f'<div class="rjw-warning">{escape(str(error))}</div>'
            await asyncio.sleep(5)

    def _on_choice(self, _change: object) -> None:
        parts.set_visible(self._new_target, self.client is None)
        self._on_change()

    def _hide_login(self, _change: object) -> None:
        self._address.value = self._vault.hide(self._address.value)

    def _take_token(self, _change: object) -> None:
        """A password field's text is widget state too, so it is not left there."""
        if self._token.value:
            self._held_token = self._token.value
            self._token.value, self._token.placeholder = "", "received"

    def _connect(self) -> None:
        try:
            address = self._vault.reveal(self._address.value, "address")
            client = RayJobClient(address, token=self._held_token)
        except RayJobError as error:
            self._connection.value = parts.error_html(error)
            return
        self._held_token, self._token.placeholder = None, "if it needs one"
        self._clients[_label(client)] = client
        self._choice.options = [*self._clients, _ANOTHER]
        self._choice.value = _label(client)


def _label(client: JobClient) -> str:
    target = client._target
    if isinstance(target, local_ray.LocalRay):
        return _THIS_MACHINE
    return target.label


def _connected(free: dict[str, float]) -> str:
    amounts = ", ".join(f"{free[name]:g} {name}" for name in ("CPU", "GPU") if name in free)
    return '<span class="rjw-succeeded">●</span> connected' + (
        f" · {amounts} free" if amounts else ""
    )
