"""The one background thread on which all I/O runs.

The kernel's own event loop stands still while a cell runs; this one does not.
"""

import asyncio
import atexit
import concurrent.futures
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from rayjob_widgets.backends.http.network import close_session
from rayjob_widgets.errors import RayJobError

_T = TypeVar("_T")
_THREAD_NAME = "rayjob-widgets"

_lock = threading.Lock()
# By process id, because a forked child inherits the loop without its thread.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def start(work: Coroutine[Any, Any, _T]) -> concurrent.futures.Future[_T]:
    """Start ``work`` on the loop, from any thread."""
    return asyncio.run_coroutine_threadsafe(work, _background_loop())


def call_soon(callback: Callable[..., object], *arguments: object) -> None:
    _background_loop().call_soon_threadsafe(callback, *arguments)


def run(work: Coroutine[Any, Any, _T], on_tick: Callable[[], None] | None = None) -> _T:
    """Run ``work`` on the loop and wait. Interrupting the caller cancels it."""
    if threading.current_thread().name == _THREAD_NAME:
        work.close()
        raise RayJobError("A blocking call was made from a widget's update. Use a thread for it.")
    future = start(work)
    try:
        while on_tick and concurrent.futures.wait([future], timeout=0.25).not_done:
            on_tick()
        return future.result()
    finally:
        future.cancel()


async def run_async(work: Coroutine[Any, Any, _T]) -> _T:
    """Run ``work`` on the loop, and await it from another one."""
    return await asyncio.wrap_future(start(work))


async def iterate(source: AsyncGenerator[_T, None]) -> AsyncGenerator[_T, None]:
    """Run ``source`` on the loop, and iterate over it from another one."""
    turn = asyncio.Lock()

    async def advance() -> list[_T]:
        async with turn:
            async for item in source:
                return [item]
            return []

    async def close() -> None:
        async with turn:  # A cancelled step may still be unwinding.
            await source.aclose()

    try:
        while items := await run_async(advance()):
            yield items[0]
    finally:
        start(close())


def _background_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
        return _loops[os.getpid()]


@atexit.register
def _shut_down() -> None:
    async def finish() -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await close_session()

    if os.getpid() in _loops:
        with suppress(TimeoutError):
            start(finish()).result(timeout=2)
