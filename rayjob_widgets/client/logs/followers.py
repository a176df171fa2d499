"""The logs that are being followed on one cluster. They share one rate of requests."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from rayjob_widgets.client.logs.follower import Follower, Reader
from rayjob_widgets.client.logs.sources.chooser import LASTING_ERRORS
from rayjob_widgets.client.status.watcher import Interest, Watcher
from rayjob_widgets.client.tasks.signals import Pacer

ATTEMPTS = 7
_REQUESTS_PER_SECOND = 20


class Followers:
    def __init__(self) -> None:
        self._pacer = Pacer(_REQUESTS_PER_SECOND)
        self._followers: dict[Watcher, Follower] = {}

    def __contains__(self, watcher: Watcher) -> bool:
        return watcher in self._followers

    @contextmanager
    def follow(
        self,
        watcher: Watcher,
        interest: Interest = Interest.WAITING,
        *,
        wants_preview: bool = False,
    ) -> Iterator[Reader]:
        if watcher not in self._followers:
            self._followers[watcher] = Follower(watcher, self._pacer, wants_preview=wants_preview)
        follower = self._followers[watcher]
        follower.readers.append(reader := Reader(follower, watcher, interest))
        try:
            yield reader
        finally:
            reader.close()
            follower.readers.remove(reader)
            if not follower.readers:
                self._followers.pop(watcher).close()

    @asynccontextmanager
    async def caught_up(
        self, watcher: Watcher, interest: Interest = Interest.WAITING
    ) -> AsyncIterator[tuple[Follower, str | None]]:
        """Yields the follower once it is up to date, or else with the reason why it is not."""
        with self.follow(watcher, interest) as reader:
            follower = reader.follower
            follower.hurry()
            requests_before, failures_before = follower.requests, follower.failures
            while not _is_current(follower, watcher, requests_before):
                if interest is Interest.BACKGROUND and not follower.is_worth_keeping:
                    break
                problem = follower.problem if follower.failures != failures_before else None
                if problem and (
                    isinstance(problem, LASTING_ERRORS) or follower.failures >= ATTEMPTS
                ):
                    if not follower.file.size:
                        raise problem
                    yield follower, f"This is a saved copy. {problem}"
                    return
                await reader.wakeup.wait()
            yield follower, follower.gap


def _is_current(follower: Follower, watcher: Watcher, requests_before: int) -> bool:
    if watcher.status.phase.is_final:
        return follower.is_over
    return follower.current_as_of > requests_before or follower.is_streaming
