"""``python3 -m rayjob_runner.staging.intake TICKET``: a short job that takes inputs in.

The dashboard can put an upload only into the head's memory. This moves each to the disk, and
deletes it there.
"""

from __future__ import annotations

import gzip
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

from ..dashboard import Dashboard
from ..faults import ignoring
from ..protocol import INPUT_SCHEME, RESUME_KEY, SETTINGS_KEY, VERSION
from ..storage import log_path, write_json
from . import tickets
from .input_store import InputStore
from .manifests import parts_of

_LOOK_SECONDS = 0.01
_URI = "gcs://"


class Uploads:
    """The packages in the head's memory. No route of the dashboard deletes one."""

    def __init__(self) -> None:
        self._gcs = import_module("ray._raylet").GcsClient(address=os.environ["RAY_ADDRESS"])

    def take(self, name: str) -> bytes | None:
        content: bytes | None = self._gcs.internal_kv_get(key := f"{_URI}{name}".encode())
        if content is not None:
            self._gcs.internal_kv_del(key, False)
        return content

    def drop(self, is_wanted: Callable[[str], bool]) -> None:
        """Deletes the packages of each transfer whose ticket is not wanted."""
        prefix = f"{_URI}{tickets.PACKAGE_PREFIX}".encode()
        for key in self._gcs.internal_kv_keys(prefix):
            if not is_wanted(key[len(prefix) :].partition(b"-")[0].decode()):
                self._gcs.internal_kv_del(key, False)


class Intake:
    def __init__(self, logs: Path, ticket: str, uploads: Uploads) -> None:
        self._logs, self._ticket, self._uploads = logs, ticket, uploads
        self._store = InputStore(logs)
        self._digests: list[str] = []
        # How many packages have come, and what is left of the last.
        self._taken, self._rest = 0, memoryview(b"")

    def run(self) -> None:
        (folder := (self._logs / tickets.state_file(self._ticket)).parent).mkdir(exist_ok=True)
        for path in folder.iterdir():
            with ignoring(OSError):
                if time.time() > path.stat().st_mtime + 2 * tickets.PATIENCE_SECONDS:
                    path.unlink()
        self._publish()
        try:
            self._uploads.drop(lambda other: (self._logs / tickets.state_file(other)).exists())
            self._take_in()
            self._publish(is_done=True)
        except OSError as error:
            self._publish(error=str(error))
        finally:
            self._uploads.drop(lambda other: other != self._ticket)

    def _take_in(self) -> None:
        order = json.loads(gzip.decompress(self._await(tickets.ORDER)))
        inputs = order["inputs"]
        for digest, name in order["nearby"].items():
            with ignoring(OSError):  # The client sends what an earlier run no longer has.
                os.link(self._logs / name, self._store.parts / digest)
        self._store.reserve(inputs, order["more_bytes"], _inputs_in_use)
        self._digests, lacking = list(inputs), self._store.lacking(inputs)
        parts = parts_of(entry for entries in inputs.values() for entry in entries)
        places = [place for place, digest in enumerate(parts) if digest in lacking]
        write_json(self._logs / tickets.lacking_file(self._ticket), places)
        for digest, size in lacking.items():
            self._store.add(digest, self._read(size))
        for digest in inputs:
            self._store.mark_whole(digest)

    def _read(self, size: int) -> Iterator[memoryview]:
        """Yields the next ``size`` bytes of the packages."""
        while size:
            if not self._rest:
                self._rest = memoryview(self._await(self._taken + 1))
                self._taken += 1
                self._publish()
            chunk, self._rest = self._rest[:size], self._rest[size:]
            size -= len(chunk)
            yield chunk

    def _await(self, step: object) -> bytes:
        give_up_at = time.monotonic() + tickets.PATIENCE_SECONDS
        while time.monotonic() < give_up_at:
            for digest in self._digests:
                self._store.touch(digest)
            if (
                content := self._uploads.take(tickets.package_name(self._ticket, step))
            ) is not None:
                return content
            time.sleep(_LOOK_SECONDS)
        raise OSError("The upload stood still for too long. Submit the job again.")

    def _publish(self, **state: object) -> None:
        write_json(
            self._logs / tickets.state_file(self._ticket),
            {"version": VERSION, "taken": self._taken, **state},
        )


def _inputs_in_use() -> set[str]:
    """Those of the jobs that have not ended, which any new node of theirs will ask for."""
    uris = []
    for job in Dashboard().get("/api/jobs/"):
        if not job.get("end_time") and (metadata := job.get("metadata")):
            with ignoring(ValueError, AttributeError):
                inputs = json.loads(metadata.get(SETTINGS_KEY, "{}")).get("inputs", {})
                uris += [*inputs.values(), metadata.get(RESUME_KEY, "")]
    return {uri.removeprefix(INPUT_SCHEME) for uri in uris}


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    Intake(log_path().parent, sys.argv[1], Uploads()).run()
