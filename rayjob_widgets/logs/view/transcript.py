"""A log as the rows that a terminal would show, kept on disk and read by row number."""

import re
from array import array

from rayjob_widgets.logs.storage.log_file import LogFile
from rayjob_widgets.logs.view.terminal import Terminal
from rayjob_widgets.logs.view.worker_lines import WORKER_NAME

_MAX_WORKERS = 200
_WORKER = re.compile(WORKER_NAME)


class Transcript:
    """Rows that can no longer change are sealed in blocks; the rest are ``open_rows``."""

    def __init__(self, block_size: int = 32 * 1024) -> None:
        self._block_size = block_size
        self._terminal = Terminal()
        self._file: LogFile | None = None
        self._offsets = array("Q", [0])
        self._unsealed: list[str] = []
        # The first row of each block, and then of the open rows.
        self.block_starts = array("Q", [0])
        # This counts the additions, so that a selection can tell when it is out of date.
        self.version = 0
        self.workers: dict[str, None] = {}

    def add(self, data: bytes, *, final: bool = False) -> None:
        self.version += 1
        self._terminal.feed(data, final=final)
        settled = self._terminal.screen.take_settled()
        self._unsealed += settled
        if len(self.workers) < _MAX_WORKERS:
            recent = "\n".join(settled + self._terminal.screen.rows())
            if "pid=" in recent:
                found = dict.fromkeys(_WORKER.findall(recent))
                self.workers |= dict.fromkeys(list(found)[:_MAX_WORKERS])
        if len(block := "\n".join(self._unsealed)) >= self._block_size:
            self._seal(block)

    def block(self, index: int) -> str:
        assert self._file is not None
        start, end = self._offsets[index : index + 2]
        return self._file.read(start, end - start).decode()

    def open_rows(self) -> list[str]:
        return self._unsealed + self._terminal.screen.rows()

    def take_first_changed(self) -> int:
        return self._terminal.screen.take_first_changed()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _seal(self, block: str) -> None:
        self._file = self._file or LogFile()
        self._file.append(block.encode())
        self._offsets.append(self._file.size)
        self.block_starts.append(self.block_starts[-1] + len(self._unsealed))
        self._unsealed = []
