"""Executes a notebook on this Python, prints its cells' output, and leaves the executed copy."""

from __future__ import annotations

import json
import os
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

from ..rayjob_runner.faults import ignoring
from ..rayjob_runner.protocol import FAILED_COMMAND, PROGRESS, notice
from .displays import Displays
from .outcome import output_path

_INJECTED = "injected-parameters"
_SHELL_HOOK = Path(__file__).with_name("shell_hook.py")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class _ThisPython(KernelSpecManager):
    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        hook = f"__import__('runpy').run_path({str(_SHELL_HOOK)!r}) and None"
        options = ["--HistoryManager.enabled=False", f"--IPKernelApp.exec_lines={hook}"]
        return KernelSpec(argv=[*argv, *options], language="python")


class _Client(NotebookClient):
    """Cells are counted as they are labelled: the code cells that run, but for the injected one."""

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
            if cell.cell_type == "code"
            and cell.source.strip()
            and not {_INJECTED, self.skip_cells_with_tag} & {*cell.metadata.get("tags", [])}
        ]
        self.place = "its start"
        self.on_cell_execute = self._on_cell
        self.displays = Displays({})
        self.failed_commands: list[str] = []
        self._failures = Path(sockets, "failed-commands")
        self._failures.touch()
        os.environ["RAYJOB_WIDGETS_FAILED_COMMANDS"] = str(self._failures)

    def save(self, *_: object) -> None:
        output_path(self._name).write_bytes(nbformat.writes(self.nb).encode(errors="replace"))

    def reset_execution_trackers(self) -> None:
        super().reset_execution_trackers()
        self.displays = Displays(self.widget_state)

    async def async_execute_cell(
        self,
        cell: Any,
        cell_index: int,
        execution_count: int | None = None,
        store_history: bool = True,
    ) -> Any:
        number = self._counted.index(cell_index) + 1 if cell_index in self._counted else None
        try:
            return await super().async_execute_cell(cell, cell_index, number, bool(number))
        finally:
            if cell.cell_type == "code":
                cell.execution_count = number
            self.displays.write("")
            self._note_failed_commands()

    def process_message(self, msg: Any, cell: Any, cell_index: int) -> Any:
        output = super().process_message(msg, cell, cell_index)
        with ignoring(LookupError, TypeError, ValueError, AttributeError):  # It is malformed.
            self.displays.take(msg["msg_type"], msg["content"])
        return output

    def _note_failed_commands(self) -> None:
        for line in self._failures.read_text().splitlines()[len(self.failed_commands) :]:
            command, code = json.loads(line)
            self.failed_commands.append(f"`{command}` exited with code {code} in {self.place}")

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
            if error.ename == "SystemExit" and error.evalue in {"", "0", "None", "False"}:
                return _succeed(client.failed_commands)
            text = error.evalue.strip().partition("\n")[0]
            cause = f"{error.ename}: {text}" if text else error.ename
            print(error.traceback.rpartition("------------------\n\n")[2].strip())
        except DeadKernelError:
            cause = "Its kernel died, perhaps for lack of memory"
        else:
            return _succeed(client.failed_commands)
        finally:
            client.save()
    print(f"The notebook failed in {client.place}: {_COLOUR.sub('', cause)}")
    return 1


def _succeed(failed_commands: list[str]) -> int:
    """As under papermill, a command that fails does not fail the notebook."""
    if failed_commands:
        more = f", and {len(failed_commands) - 1} more failed" if failed_commands[1:] else ""
        print(notice(FAILED_COMMAND, f"the command {failed_commands[0]}{more}"), end="")
    return 0
