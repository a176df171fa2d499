"""The one background thread on which all I/O runs, and all widgets change.

The kernel's own event loop stands still while a cell runs; this one does not.
"""

import asyncio
import atexit
import concurrent.futures
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from rayjob_widgets.client.connection import close_connections
from rayjob_widgets.model.errors import RayJobError
from rayjob_widgets.tracing import ignoring

_T = TypeVar("_T")
_P = ParamSpec("_P")
_THREAD_NAME = "rayjob-widgets"
_CANCEL_SECONDS = 2
_EXIT_SECONDS = 5

# By process id, because a forked child inherits the loop without its thread.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def start(work: Coroutine[Any, Any, _T]) -> concurrent.futures.Future[_T]:
    """Start ``work`` on the loop, from any thread."""
    return asyncio.run_coroutine_threadsafe(work, _background_loop())


def call_soon(function: Callable[..., object], *arguments: object) -> None:
    _background_loop().call_soon_threadsafe(function, *arguments)


def run(work: Coroutine[Any, Any, _T], on_tick: Callable[[], None] | None = None) -> _T:
    """Run ``work`` on the loop and wait. Interrupting the caller cancels it."""
    if _is_on_loop():
        work.close()
        raise RayJobError("A blocking call was made from a widget's update. Use a thread for it.")
    has_finished = threading.Event()

    async def noting_the_end() -> _T:
        try:
            return await work
        finally:
            has_finished.set()

    future = start(noting_the_end())
    try:
        while on_tick and concurrent.futures.wait([future], timeout=0.25).not_done:
            on_tick()
        return future.result()
    finally:
        if future.cancel():  # Wait, so that its last messages reach the interrupted cell.
            has_finished.wait(_CANCEL_SECONDS)


def call(function: Callable[_P, _T], *arguments: _P.args, **keywords: _P.kwargs) -> _T:
    """Call a quick function on the loop, from any thread, and wait for it."""

    async def calling() -> _T:
        return function(*arguments, **keywords)

    return function(*arguments, **keywords) if _is_on_loop() else run(calling())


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


class _Executor(concurrent.futures.ThreadPoolExecutor):
    def submit(
        self, function: Callable[_P, _T], /, *arguments: _P.args, **keywords: _P.kwargs
    ) -> concurrent.futures.Future[_T]:
        with ignoring(RuntimeError):  # Python closes all pools before it runs `atexit` handlers.
            return super().submit(function, *arguments, **keywords)
        future: concurrent.futures.Future[_T] = concurrent.futures.Future()
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


def _is_on_loop() -> bool:
    return threading.current_thread().name == _THREAD_NAME


def _background_loop() -> asyncio.AbstractEventLoop:
    if os.getpid() not in _loops:
        loop = asyncio.new_event_loop()
        loop.set_default_executor(_Executor(thread_name_prefix="rayjob-worker"))
        # No lock decides this race, since a fork could leave one held for good.
        if _loops.setdefault(os.getpid(), loop) is loop:
            threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
        else:
            loop.close()
    return _loops[os.getpid()]


@atexit.register
def _shut_down() -> None:
    if os.getpid() in _loops:
        with ignoring(TimeoutError):
            start(close_connections()).result(_EXIT_SECONDS)
