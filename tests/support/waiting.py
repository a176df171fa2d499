import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

from rayjob_widgets.client import loop


def wait_until(condition, timeout=120):
    """Poll `condition` until it gives something true, and return that."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still false after {timeout} s"
        time.sleep(min(0.05 + waited / 20, 0.5))  # Many conditions cost the cluster a request.
    return result


def collect(pieces):
    """Join an async iterator's text, on a loop of its own thread (Playwright owns this one's)."""

    async def join():
        async with asyncio.timeout(200):
            return "".join([piece async for piece in pieces])

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, join()).result()


class Tail:
    """Follows a job's log in the background while inside the block."""

    def __init__(self, job):
        self.text = ""
        self._future = loop.start(self._gather(job))

    async def _gather(self, job):
        async with aclosing(job.tail()) as pieces:
            async for piece in pieces:
                self.text += piece

    def result(self):
        self._future.result(timeout=120)
        return self.text

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._future.cancel()
