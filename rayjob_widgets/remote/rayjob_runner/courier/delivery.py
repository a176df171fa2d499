"""Copies a run's log and vitals to the head while it runs, and its outputs at its end."""

from __future__ import annotations

import json
import os
import socket
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..layout import Layout
from ..metric_files.spool import Spool
from ..outputs import Stamp, some_of, stamp_of
from ..protocol import FAULT_LOG, LOG_COPY, METRIC_SPOOL, REPORT, urgency
from ..storage import SMALL_BYTES, write_whole
from . import transport
from .home import HomeClient
from .transport import OnProgress, Span, batches, size_of

_WITNESS_BYTES = 64


class Delivery:
    def __init__(self, layout: Layout, log: Path, home: HomeClient) -> None:
        self._folder, self._public = layout.folder, layout.folders.public
        self._log, self._home, self._mark = log, home, layout.folders.eviction_mark
        # How much of the log the head has, how that ends, and how much it has made room for.
        self._sent, self._witness, self._allowed = 0, b"", SMALL_BYTES
        self._log_refusal: str | None = None
        self._spool, self._sent_metrics = Spool(layout.folders), 0
        self._stamps: dict[Path, Stamp] = {}

    def send_log(self, *, is_last: bool = False) -> None:
        if self._end_of_sent() != self._witness:  # It was overwritten, as by `> /dev/stdout`.
            self._sent, self._witness = 0, b""
        size = self._log.stat().st_size
        if size > self._allowed and not self._log_refusal:
            more = size - self._sent + size // 10
            [self._log_refusal] = self._home.call("admit", self._folder, [more], are_outputs=False)
            self._allowed = self._allowed if self._log_refusal else self._sent + more
        end = min(size, self._allowed)
        if end > self._sent or is_last:
            rest = Span(str(self._log), LOG_COPY, self._sent, end, is_last and end == size)
            for batch in batches([rest]):
                self._send(batch)
                self._sent = batch[-1].end
                self._witness = self._end_of_sent()

    def send_metrics(self) -> None:
        """The head's copy keeps its partial name. The whole spool comes as an output."""
        spool = self._spool
        if (size := spool.size) > self._sent_metrics:
            for batch in batches(
                [Span(str(spool.path), METRIC_SPOOL, self._sent_metrics, size, False)]
            ):
                self._send(batch)
                self._sent_metrics = batch[-1].end

    def send_live_files(self) -> None:
        """Send the small files that change while the job runs, such as the vitals."""
        for path in [*self._public.glob("*.json"), *self._public.glob(FAULT_LOG)]:
            if path.name != REPORT and (stamp := stamp_of(path)) != self._stamps.get(path):
                self._send_content(path.name, path.read_bytes())
                self._stamps[path] = stamp

    def pass_on_eviction(self) -> None:
        """The job cannot outlive an evicted head, so it saves as if its own pod were."""
        if self._home.call("is_evicted", self._folder):
            self._mark.touch()

    def finish(self, on_progress: OnProgress) -> None:
        """Send the rest. The report goes last, so a head that has it has all that it lists."""
        report = json.loads((self._public / REPORT).read_bytes())
        self.send_log()
        self.send_metrics()
        self.send_live_files()
        notes = self._send_outputs(report, on_progress)
        self.send_log(is_last=True)
        if self._log_refusal:
            notes.append(f"The end of the log is only on {_here()}, since {self._log_refusal}.")
        content = json.dumps({**report, "notes": [*report["notes"], *notes]}).encode()
        write_whole(self._public / REPORT, content)
        self._send_content(REPORT, content)
        self._home.call("close", self._folder)

    def _send_outputs(self, report: dict[str, Any], on_progress: OnProgress) -> list[str]:
        """Returns a sentence for all that the head has no room for."""
        if not report["files"]:
            return []
        files = sorted(report["files"], key=lambda file: urgency(file["name"], file["size"]))
        sizes = [file["size"] for file in files]
        refusals = self._home.call("admit", self._folder, sizes, are_outputs=True)
        spans, left = [], defaultdict(list)
        for file, refusal in zip(files, refusals):  # noqa: B905 - Python 3.9 has no strict.
            if refusal:
                left[refusal].append(file["name"])
            else:
                spans += self._spans(file["parts"])
        done, total = 0, size_of(spans)
        for batch in batches(spans):
            on_progress(done, total)
            self._send(batch)
            done += size_of(batch)
        if volume := report.get("volume"):
            fix = f"The volume has a copy, in {volume}."
        else:
            fix = "Download them before that node is removed, or give the job an output_volume."
        return [
            f"Only on {_here()}, since {why}: {some_of(names)}. {fix}"
            for why, names in left.items()
        ]

    def _spans(self, parts: Iterable[dict[str, Any]]) -> list[Span]:
        return [Span(str(self._public / p["name"]), p["name"], 0, p["size"], True) for p in parts]

    def _send(self, batch: list[Span]) -> None:
        self._home.call("write", self._folder, batch, transport.read(batch))

    def _send_content(self, name: str, content: bytes) -> None:
        self._home.call("write", self._folder, [Span("", name, 0, len(content), True)], [content])

    def _end_of_sent(self) -> bytes:
        start = max(self._sent - _WITNESS_BYTES, 0)
        with self._log.open("rb") as log:
            return os.pread(log.fileno(), self._sent - start, start)


def _here() -> str:
    return f"the node {socket.gethostname()}"
