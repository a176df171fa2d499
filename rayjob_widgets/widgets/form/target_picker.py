"""Chooses the cluster that a form's jobs run on, and shows whether it answers."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from html import escape

from rayjob_widgets.client.clusters import environment, saved_targets
from rayjob_widgets.client.clusters.saved_targets import SavedTarget
from rayjob_widgets.client.job_client import JobClient, async_client
from rayjob_widgets.client.kuberay_client import KubeRayClient, async_kuberay
from rayjob_widgets.client.local_cluster import LocalCluster
from rayjob_widgets.client.ray_client import RayJobClient
from rayjob_widgets.model.errors import RayJobError, UnauthorizedError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.widgets.core import parts
from rayjob_widgets.widgets.core.deferred import Box, set_visible
from rayjob_widgets.widgets.core.page_visibility import PageVisibility
from rayjob_widgets.widgets.core.sign_in import SignInRow, TokenRow
from rayjob_widgets.widgets.form.cluster_choices import THIS_MACHINE, Choice, ClusterChoices
from rayjob_widgets.widgets.status.cluster_usage import usage_html
from rayjob_widgets.widgets.status.warm_cluster_bar import WarmClusterBar

_OTHER_RAY = "Another Ray cluster…"
_OTHER_KUBE = "OpenShift AI or Kubernetes…"
_CONNECTED = '<span class="rjw-succeeded" aria-hidden="true">●</span> connected'
_REFRESH_SECONDS = 5
# A check waits this long, so that several changes cause one, and a new form is drawn first.
SETTLE_SECONDS = 0.15


class TargetPicker(Box):
    def __init__(
        self,
        given: Choice | None,
        on_change: Callable[[], None],
        warm_bar: WarmClusterBar,
        *,
        offers_others: bool,
    ) -> None:
        self._on_change, self._warm_bar = on_change, warm_bar
        self._offers_others = offers_others
        self._given = given.client if given else None
        self._clusters = ClusterChoices()
        self._saved = saved_targets.load() if offers_others else []
        self._is_rewriting = False
        self.is_failing = False
        self._dropdown = parts.Dropdown(description="Run on")
        self._connection = parts.markup("rjw-muted rjw-grow")
        self._rows = {
            _OTHER_RAY: SignInRow(
                {"Address": "http://ray-head:8265"}, "if it needs one", "Connect", self._add_ray
            ),
            _OTHER_KUBE: SignInRow(
                {"Namespace": "the current one", "API server": "the current one"},
                "oc whoami -t, if needed",
                "Connect",
                self._add_kube,
            ),
        }
        self.token_row = TokenRow()
        self.token_row.signed_in.connect(on_change)
        client = self._given or (RayJobClient() if environment.names_a_dashboard() else None)
        first = self._clusters.add(client or LocalCluster.shared().client())
        if given and given.cluster:
            first, self._clusters.cluster_names = given.cluster, [given.cluster]
        if offers_others:
            self._clusters.dashboards.setdefault(THIS_MACHINE, LocalCluster.shared().client())
        self._offer(first)
        parts.on_edit(self._dropdown, self._on_choice)
        top = parts.box("rjw-row", self._dropdown, self._connection)
        super().__init__(
            [top, warm_bar, *self._rows.values(), self.token_row], _dom_classes=["rjw-picker"]
        )

    @property
    def choice(self) -> Choice | None:
        return self._clusters.choices.get(self._dropdown.value)

    def has_chosen(self, cluster: str) -> bool:
        return bool(self.choice and self.choice.cluster == cluster)

    def snapshot(self) -> tuple[ClusterChoices, str]:
        return replace(
            self._clusters, dashboards=dict(self._clusters.dashboards)
        ), self._dropdown.value

    def restore(self, clusters: ClusterChoices, chosen: str) -> None:
        """Restores earlier choices, but keeps the newer client that this picker was given."""
        self._clusters = clusters
        is_outdone = isinstance(self._given, KubeRayClient) and not clusters.label_for(
            async_client(self._given).address or "", None, is_local=False
        )
        if self._given and not is_outdone:
            clusters.add(self._given)
        self._choose(chosen if chosen in clusters.choices else next(iter(clusters.choices)))

    def choose_cluster(self, status: JobState, cluster: str | None, *, is_local: bool) -> bool:
        """Chooses the cluster where a job ran, and returns whether it is among the choices."""
        if label := self._clusters.label_for(
            status.address, cluster, is_local=is_local, is_warm=status.rayjob.is_warm
        ):
            self._choose(label)
        return label is not None

    async def watch_connection(
        self, visibility: PageVisibility, on_answer: Callable[[], None]
    ) -> None:
        self._connection.value, self.is_failing, is_saved = "", False, not self._offers_others
        self._warm_bar.hide()
        await asyncio.sleep(SETTLE_SECONDS)
        if self._offers_others and self._clusters.kube is None and environment.is_in_kubernetes():
            with ignoring(RayJobError):
                self._clusters.add(await asyncio.to_thread(KubeRayClient))
                self._offer(self._dropdown.value)
                await self._list_clusters()
        while choice := self.choice:
            client = async_client(choice.client)
            if not client.target.is_running:
                self._connection.value = "○ Ray starts at the first Submit"
                await visibility.pause(0.5)
                continue
            try:
                self._connection.value, self.is_failing = await self._connection_html(choice), False
            except RayJobError as error:
                self._connection.value, self.is_failing = parts.warning_html(error), True
                self.token_row.want(self, client if isinstance(error, UnauthorizedError) else None)
            else:
                self.token_row.want(self, None)
                on_answer()
                if not is_saved and (target := client.saved_target):
                    is_saved = True
                    await asyncio.to_thread(saved_targets.remember, target)
            await visibility.pause(_REFRESH_SECONDS)

    async def _connection_html(self, choice: Choice) -> str:
        client = async_client(choice.client)
        if choice.client is not self._clusters.kube:
            return _CONNECTED + usage_html(await client.usage())
        troubles = await self._list_clusters()
        if choice.cluster in self._clusters.warm:
            return self._warm_html(choice.cluster or "")
        absence = f"The {client.target.label} has no cluster {choice.cluster} now."
        if choice.cluster and (trouble := troubles.get(choice.cluster, absence)):
            return parts.warning_html(trouble)
        html = f"{_CONNECTED} · {escape(client.target.label)}"
        with ignoring(RayJobError):  # A RayJob can run even if we cannot reach its dashboard.
            html += usage_html(await client.usage(choice.cluster))
        return html

    def _warm_html(self, name: str) -> str:
        assert self._clusters.kube is not None
        client, cluster = async_kuberay(self._clusters.kube), self._clusters.warm[name]
        self._warm_bar.show(client.warm_cluster(name), cluster, [])
        end = "" if cluster else " · It has ended, and Submit starts it again."
        return f"{_CONNECTED} · {escape(client.target.label)}{end}"

    async def _list_clusters(self) -> dict[str, str | None]:
        assert self._clusters.kube is not None
        client, warm = async_kuberay(self._clusters.kube), []
        troubles = await client.clusters()
        with ignoring(UnauthorizedError):  # An account may have RayClusters, and no RayJobs.
            warm = await client.warm_clusters()
        self._clusters.note_clusters(troubles, warm, self.choice.cluster if self.choice else None)
        self._offer(self._dropdown.value)
        return troubles

    @property
    def _earlier(self) -> dict[str, SavedTarget]:
        """The saved targets that are not connected now."""
        at_hand = {
            async_client(choice.client).saved_target for choice in self._clusters.choices.values()
        }
        return {
            f"Earlier: {f'{saved.namespace} on ' if saved.namespace else ''}{saved.server}": saved
            for saved in self._saved
            if saved not in at_hand
        }

    def _offer(self, chosen: str) -> None:
        others = (*self._earlier, *self._rows) if self._offers_others else ()
        labels = (*self._clusters.choices, *others)
        options = tuple((self._clusters.text_of(label), label) for label in labels)
        self._is_rewriting = True
        try:
            with self._dropdown.hold_sync():
                if options != self._dropdown.options:
                    self._dropdown.options = options
                self._dropdown.value = chosen if chosen in labels else labels[0]
        finally:
            self._is_rewriting = False

    def _choose(self, label: str) -> None:
        self._offer(label)
        self._on_choice()

    def _on_choice(self) -> None:
        if self._is_rewriting:
            return
        wanted = self._dropdown.value
        if earlier := self._earlier.get(wanted):
            wanted = _OTHER_KUBE if earlier.namespace else _OTHER_RAY
            self._rows[wanted].try_with(*filter(None, [earlier.namespace, earlier.server]))
        for label, row in self._rows.items():
            set_visible(row, label == wanted)
        self.token_row.withdraw_all()
        self._on_change()

    async def _add_ray(self, address: str, token: str | None) -> None:
        await self._connect(await asyncio.to_thread(RayJobClient, address, token=token), token)

    async def _add_kube(self, namespace: str, server: str, token: str | None) -> None:
        client = await asyncio.to_thread(
            KubeRayClient, namespace or None, server=server or None, token=token
        )
        await self._connect(client, token)

    async def _connect(self, client: JobClient, token: str | None) -> None:
        """Connects a client. Unless the cluster accepts it, the row stays with what was typed."""
        await async_client(client).enter(token)
        self._saved = await asyncio.to_thread(saved_targets.load)
        self._choose(self._clusters.add(client))
