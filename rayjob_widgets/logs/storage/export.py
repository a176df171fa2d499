"""Saves a log where the user can see it."""

import asyncio
import re
from collections.abc import Iterable

from rayjob_widgets.formatting import format_size
from rayjob_widgets.new_files import create_file
from rayjob_widgets.spec.upload.written import note_written


async def export_log(chunks: Iterable[bytes], name: str) -> str:
    """Copy the log to a new file in the current folder, and return a message for the user."""
    path = None
    try:
        path, target = await asyncio.to_thread(create_file, re.sub(r"[^\w.-]", "_", name), ".log")
        with target:
            for chunk in chunks:
                await asyncio.to_thread(target.write, chunk)
            size = target.tell()
    except OSError as error:
        if path:
            await asyncio.to_thread(path.unlink, missing_ok=True)
        return f"The log could not be saved in the notebook's folder: {error.strerror}."
    await asyncio.to_thread(note_written, [path])
    return f"Saved {format_size(size)} to {path}."
