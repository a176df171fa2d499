"""One task that keeps all watched jobs of a cluster fresh, with one request where it can."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from contextlib import aclosing
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from rayjob_widgets.backends.base import Backend
from rayjob_widgets.backends.http.clock import loop_time
from rayjob_widgets.backends.ray.backend import RayBackend
from rayjob_widgets.bug_reports import explained
from rayjob_widgets.client.status.watcher import Interest, Watcher
from rayjob_widgets.client.tasks.recovery import recovering
from rayjob_widgets.client.tasks.signals import Pacer, Wakeup
from rayjob_widgets.model.errors import RayJobError, UnauthorizedError
from rayjob_widgets.model.state import JobState
from rayjob_widgets.model.status import Phase
from rayjob_widgets.tracing import ignoring

_REQUESTS_PER_SECOND = 10
_BACKGROUND_SECONDS = 5.0
_LONGEST_FAILING_SECONDS = {Interest.BACKGROUND: 60.0, Interest.WAITING: 5.0, Interest.SHOWN: 5.0}
# A list of more jobs than this for each that is due costs more than asking for them one by one.
_LISTED_PER_REQUEST = 100
_RELIST_SECONDS = 300
_EXPLANATIONS_PER_POLL = 4
_EXPLANATION_SECONDS = 2.0
# A RayJob says that it runs even when its cluster has forgotten it.
_RAYJOB_CHECK_SECONDS = 20.0


@dataclass(frozen=True)
class _Listing:
    asked_at: float
    statuses: list[JobState]


class Poller:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._watchers: dict[Watcher, None] = {}
        self._wakeup = Wakeup()
        self._pacer = Pacer(_REQUESTS_PER_SECOND)
        self._listing = _Listing(-float("inf"), [])
        self._listing_turn = asyncio.Lock()
        self._list_refused_at = -float("inf")
        self._explained_at: WeakKeyDictionary[Watcher, float] = WeakKeyDictionary()
        # The watchers for which a request is under way.
        self._busy: set[Watcher] = set()
        self._task: asyncio.Task[None] | None = None

    def note_interest(self, watcher: Watcher) -> None:
        if watcher.interest:
            self._watchers[watcher] = None
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(recovering(self._run))
        self._wakeup.set()

    def hurry(self, job_id: str | None = None) -> None:
        """Ask about one job, or about all, as soon as the rate allows."""
        for watcher in self._watchers:
            if job_id in {None, watcher.status.job_id}:
                watcher.hurry()
        self._wakeup.set()

    async def statuses(self, max_age: float = 0) -> tuple[list[JobState], float]:
        """Every job, and when it was asked for. The answer also feeds all watchers."""
        not_before = loop_time() - max_age
        async with self._listing_turn:
            if self._listing.asked_at <= not_before:
                asked_at = loop_time()
                self._listing = _Listing(asked_at, await self._backend.statuses())
                self._share(self._listing)
        return self._listing.statuses, self._listing.asked_at

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            listener = tasks.create_task(self._listen())
            while self._prune():
                idle = [watcher for watcher in self._watchers if watcher not in self._busy]
                first = min(idle, key=self._due_at, default=None)
                if first is None or self._due_at(first) > loop_time():
                    await self._wakeup.wait(self._due_at(first) - loop_time() if first else None)
                    continue
                await self._pacer.turn()
                self._busy.update(batch := self._batch(first, idle))
                tasks.create_task(self._poll(batch))
            listener.cancel()
        if self._prune():  # A watcher was added while the last requests were finishing.
            self._task = asyncio.create_task(recovering(self._run))

    def _prune(self) -> bool:
        self._watchers = {watcher: None for watcher in self._watchers if watcher.interest}
        return bool(self._watchers)

    def _due_at(self, watcher: Watcher) -> float:
        return watcher.asked_at + self._pause(watcher)

    def _pause(self, watcher: Watcher) -> float:
        """Returns the seconds between requests, which grow while the answers stay the same."""
        interest, usual = watcher.interest or Interest.BACKGROUND, self._backend.poll_seconds
        if watcher.status.is_direct:  # No watch tells of its changes.
            usual = RayBackend.poll_seconds
        least = _BACKGROUND_SECONDS if interest is Interest.BACKGROUND else usual / 4
        is_failing = watcher.status.connection_error or watcher.status.phase is Phase.LOST
        most = _LONGEST_FAILING_SECONDS[interest] if is_failing else max(usual, least)
        return min(least + max(watcher.asked_at - watcher.steady_since, 0) / 10, most)

    def _batch(self, first: Watcher, idle: list[Watcher]) -> list[Watcher]:
        """Returns ``first`` alone, or all the watchers that one list request would serve."""
        now, ours = loop_time(), list(filter(self._is_listed, idle))
        due = sum(self._due_at(watcher) - self._pause(watcher) / 2 <= now for watcher in ours)
        is_recent = now < self._listing.asked_at + _RELIST_SECONDS
        is_costly = is_recent and len(self._listing.statuses) > due * _LISTED_PER_REQUEST
        is_refused = now < self._list_refused_at + _RELIST_SECONDS
        return [first] if due < 2 or first not in ours or is_costly or is_refused else ours

    def _is_listed(self, watcher: Watcher) -> bool:
        """Whether a list serves this watcher. One with other credentials is asked about alone."""
        return watcher.backend is self._backend and self._backend.is_listed(watcher.status)

    async def _poll(self, batch: list[Watcher]) -> None:
        asked_at = loop_time()
        for watcher in batch:
            watcher.note_request(asked_at)
        try:
            await (batch[0].ask() if len(batch) == 1 else self._poll_together(batch))
        except Exception as error:
            problem = explained(error)
            for watcher in batch:
                watcher.observe_failure(problem, asked_at)
        finally:
            self._busy.difference_update(batch)
            self._wakeup.set()

    async def _poll_together(self, batch: list[Watcher]) -> None:
        try:
            _, asked_at = await self.statuses()
        except UnauthorizedError:
            await batch[0].ask()
            if batch[0].is_refused:
                raise
            self._list_refused_at = loop_time()  # This account may get jobs, but not list them.
            return
        took = loop_time() - asked_at
        await asyncio.gather(*map(self._explain, self._to_explain(batch)), asyncio.sleep(took))

    def _share(self, listing: _Listing) -> None:
        by_id = defaultdict(list)
        for listed in listing.statuses:
            by_id[listed.job_id].append(listed)
        for watcher in list(filter(self._is_listed, self._watchers)):
            watcher.note_listing(listing.asked_at)
            if status := next(filter(watcher.is_about, by_id[watcher.status.job_id]), None):
                watcher.observe_listed(status, listing.asked_at)
            else:
                watcher.observe_missing(listing.asked_at)

    def _to_explain(self, watchers: Collection[Watcher]) -> list[Watcher]:
        """Chooses the jobs that are shown or awaited before their start, and at times a RayJob."""

        def wants_reason(watcher: Watcher) -> bool:
            least = Interest.SHOWN if watcher.status.phase is Phase.RUNNING else Interest.WAITING
            is_wanted = (watcher.interest or 0) >= least
            if watcher.misses or not (is_wanted or (watcher.interest and watcher.status.is_rayjob)):
                return False
            pause = _EXPLANATION_SECONDS if is_wanted else _RAYJOB_CHECK_SECONDS
            return loop_time() > explained_at(watcher) + pause

        def explained_at(watcher: Watcher) -> float:
            return self._explained_at.get(watcher, -float("inf"))

        return sorted(filter(wants_reason, watchers), key=explained_at)[:_EXPLANATIONS_PER_POLL]

    async def _explain(self, watcher: Watcher) -> None:
        asked_at = self._explained_at[watcher] = loop_time()
        with ignoring(RayJobError):  # The next list will show what is wrong.
            await watcher.observe_explained(await self._backend.explain(watcher.status), asked_at)

    async def _listen(self) -> None:
        if (kuberay := self._backend.kuberay) is None:
            self.hurry()  # Ray cannot be watched, and any job may have changed while none was.
            return
        async with aclosing(kuberay.changes()) as changes:
            async for job_id in changes:
                self.hurry(job_id)
