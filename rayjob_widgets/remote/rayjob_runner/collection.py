"""The steps from a command's end to its outputs being safe: gather, publish, and send home."""

from __future__ import annotations

import socket
from pathlib import Path

from .courier import DELIVER, GATHER, OTHER_NODES
from .courier.handle import Courier, CourierError
from .faults import guarding, ignoring
from .job_config import JobConfig
from .log_pieces import LogPieces
from .metric_files.recorder import STEP
from .metric_files.spool import Spool
from .outputs import Outputs, some_of
from .protocol import METRIC_SPOOL, METRICS
from .report import Json, ReportWriter
from .storage import write_whole
from .workspace import Workspace


class Collection:
    """A step that fails is named in the report, and the later ones still run."""

    def __init__(
        self,
        config: JobConfig,
        workspace: Workspace,
        courier: Courier,
        log: LogPieces,
        notes: list[str],
    ) -> None:
        self._config, self._workspace, self._courier, self._log = config, workspace, courier, log
        self._folders = workspace.layout.folders
        self._report = ReportWriter(self._folders.public, config.outputs, notes)

    def publish_at_once(self, vitals: Json | None) -> Outputs:
        """Publish this node's outputs, in case a stop leaves no time for more."""
        outputs = Outputs({}, [*self._config.outputs], [], [])
        with guarding("look for the job's outputs"):
            outputs = self._workspace.find_outputs()
        if self._courier.has_driver and (self._other_nodes() or self._config.outputs):
            note = (
                f"The job was ended before outputs were collected from {self._other_nodes_text()}. "
                "RAY_JOB_STOP_WAIT_TIME_S=30 among a job's variables gives a stop more time."
            )
            # A pattern may match there, so none is said to match nothing.
            self._publish(outputs._replace(matched=self._config.outputs), [note], vitals)
        else:
            self._publish(outputs, [], vitals)
        return outputs

    def collect(self, vitals: Json | None) -> list[Path]:
        """Returns the files of which there is now another copy."""
        self._courier.start_if_needed(is_last=True)
        outputs = self.publish_at_once(vitals)
        if self._courier.has_driver:
            outputs, notes = self._gather(outputs)
            self._publish(outputs, notes, vitals)
        found = _paths(outputs)
        if self._config.volume and found:
            with guarding("copy the outputs to the volume"):
                self._show_progress(0, len(found))
                self._report.copy_to_volume(found, Path(self._config.volume), self._config.shown_id)
        with guarding("copy and hash the outputs"):
            return self._report.copy(found, self._show_progress)
        return []

    def finish(self) -> None:
        """Close the report, whatever came of ``collect``, and send it all to the head."""
        with guarding("write its report"):
            self._report.finish()
        if self._courier.is_away:
            self._send_home()

    def _publish(self, outputs: Outputs, notes: list[str], vitals: Json | None) -> None:
        with guarding("publish the job's outputs"):
            with guarding(STEP):
                if content := Spool(self._folders).read():  # The spool itself may grow further.
                    write_whole(copy := self._folders.private / METRIC_SPOOL, content)
                    outputs.files[METRICS] = str(copy)
            self._report.link(_paths(outputs), notes + outputs.notes(self._config.outputs), vitals)

    def _gather(self, own: Outputs) -> tuple[Outputs, list[str]]:
        try:
            fields, notes = self._courier.ask(GATHER, self._log.update, own=own)
        except CourierError as error:
            return own, [
                f"Outputs could not be collected from {self._other_nodes_text()}: {error}."
            ]
        return Outputs(*fields), notes

    def _send_home(self) -> None:
        try:
            self._courier.ask(DELIVER, self._log.update)
        except CourierError as error:
            self._report.add_note(
                f"The log and outputs could not be copied to the head: {error}. They are only on "
                f"the node {socket.gethostname()}, so download them before that is removed."
            )

    def _other_nodes(self) -> list[str]:
        listing = self._folders.private / OTHER_NODES
        with ignoring(OSError):
            return listing.read_text().splitlines() if listing.exists() else []
        return []

    def _other_nodes_text(self) -> str:
        if nodes := self._other_nodes():
            return f"the other nodes that it used ({some_of(nodes)})"
        return "any other node that it used"

    def _show_progress(self, done: int, total: int) -> None:
        self._log.update({"done": done, "total": total, "what": "outputs collected"})


def _paths(outputs: Outputs) -> dict[str, Path]:
    return {name: Path(path) for name, path in outputs.files.items()}
