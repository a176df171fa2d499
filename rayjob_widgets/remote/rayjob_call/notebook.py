"""Executes a notebook on this Python, prints its cells' output, and leaves the executed copy."""

from __future__ import annotations

import json
import re
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from ..rayjob_runner.protocol import PROGRESS
from .outcome import output_path

_INJECTED = "injected-parameters"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class _ThisPython(KernelSpecManager):
    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=[*argv, "--HistoryManager.enabled=False"], language="python")


class _Client(NotebookClient):
    """Cells are counted as their author sees them: code cells, but for the injected one."""

    def __init__(self, path: Path, sockets: str) -> None:
        manager = AsyncKernelManager(
            kernel_spec_manager=_ThisPython(),
            transport="ipc",
            ip=f"{sockets}/kernel",
            connection_file=f"{sockets}/kernel.json",
        )
        super().__init__(nbformat.read(path, 4), manager, timeout=None, startup_timeout=300)
        self.owns_km = True
        self._name = path.name
        self._counted = [
            index
            for index, cell in enumerate(self.nb.cells)
            if cell.cell_type == "code" and _INJECTED not in cell.metadata.get("tags", [])
        ]
        self.place = "its start"
        self.on_cell_execute = self._on_cell

    def save(self, *_: object) -> None:
        output_path(self._name).write_bytes(nbformat.writes(self.nb).encode(errors="replace"))

    def output(self, outs: Any, msg: Any, display_id: Any, cell_index: int) -> Any:
        content = msg["content"]
        if msg["msg_type"] == "stream":
            sys.stdout.write(content["text"])
        elif text := content.get("data", {}).get("text/plain"):
            print(text)
        return super().output(outs, msg, display_id, cell_index)

    def _on_cell(self, cell: Any, cell_index: int) -> None:
        self.save()  # In case this cell is killed, and we with it.
        if cell_index not in self._counted:
            self.place = "its parameters"
            return
        number, total = self._counted.index(cell_index) + 1, len(self._counted)
        self.place = f"cell {number} of {total}"
        progress = {"done": number, "total": total, "what": "cell"}
        output_path(PROGRESS).write_text(json.dumps(progress))


def run_notebook(path: Path, parameters: str | None) -> int:
    """``parameters`` is a trial's own source for the injected cell."""
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:  # A socket's path must be short.
        client = _Client(path, sockets)
        for cell in client.nb.cells:
            if parameters and _INJECTED in cell.metadata.get("tags", []):
                cell.source = parameters

        def on_stop(*_: object) -> None:
            client.save()
            sys.exit(128 + signal.SIGTERM)

        # nbclient sets a handler of its own, which would lose the running cell's output.
        client.on_notebook_start = lambda **_: signal.signal(signal.SIGTERM, on_stop)
        try:
            client.execute()
        except CellExecutionError as error:
            cause = f"{error.ename}: {error.evalue}".partition("\n")[0]
            print(error.traceback.rpartition("------------------\n\n")[2].strip())
        except DeadKernelError:
            cause = "Its kernel died, perhaps for lack of memory"
        else:
            return 0
        finally:
            client.save()
    print(f"The notebook failed in {client.place}: {_COLOUR.sub('', cause)}")
    return 1
