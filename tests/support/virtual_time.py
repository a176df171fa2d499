"""An event loop whose clock jumps to the next timer whenever nothing else can happen."""

import asyncio
import selectors


class _JumpingSelector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        events = super().select(0 if timeout else timeout)
        if timeout and not events:
            self.now += timeout
        return events


class VirtualLoop(asyncio.SelectorEventLoop):
    """Servers must run on it too, and nothing runs on a thread, or time would jump past them."""

    def __init__(self):
        super().__init__(_JumpingSelector())

    def time(self):
        return self._selector.now

    def stall(self, seconds):
        """As when the whole process is held up."""
        self._selector.now += seconds

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


async def until(condition, timeout=600):
    async with asyncio.timeout(timeout):
        while not (result := condition()):  # noqa: ASYNC110 - Any condition, at no real cost.
            await asyncio.sleep(0.05)
    return result
