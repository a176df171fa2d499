"""What a kernel's restart does to this package, without the restart."""

import asyncio
import os
import shutil
from pathlib import Path

from rayjob_widgets.client import connection, loop
from rayjob_widgets.client.clusters import sign_ins
from rayjob_widgets.secrets import known


async def forget_everything():
    """As if killed: nothing is flushed, and only what is on disk remains."""
    connection._connections.pop(asyncio.get_running_loop(), None)
    sign_ins._sign_ins.clear()
    known._known.clear()
    ours = [task for task in asyncio.all_tasks() if _is_the_packages(task)]
    for task in ours:
        task.cancel()
    await asyncio.gather(*ours, return_exceptions=True)


def new_kernel():
    loop.run(forget_everything())


def without_a_kernel():
    """As on another machine: the records and saved copies are gone too."""
    new_kernel()
    for variable in ("RAYJOB_WIDGETS_CACHE_DIR", "RAYJOB_WIDGETS_DATA_DIR"):
        for entry in Path(os.environ[variable]).glob("*/"):
            shutil.rmtree(entry, ignore_errors=True)


def _is_the_packages(task):
    code = getattr(task.get_coro(), "cr_code", None)
    is_ours = code is not None and "/rayjob_widgets/" in code.co_filename.rpartition("tests/")[2]
    return is_ours and task is not asyncio.current_task()
