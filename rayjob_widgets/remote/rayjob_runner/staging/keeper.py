"""Copies each finished save on one node to the head, for as long as the run lasts."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Container
from functools import partial
from pathlib import Path

from ..faults import ignoring, log_error
from ..layout import Layout, Staging
from ..stager import EXIT_CODE, RUNNER_LOCK
from ..storage import is_held, read_json
from .depot import WRITER_PATIENCE_SECONDS, Answer, News
from .head_link import HeadLink
from .manifests import Entry, parts_of
from .saves import SaveWatcher
from .snapshots import Changes, take_snapshot

_LOOK_SECONDS, _LONGEST_LOOK_SECONDS, _CPU_SHARE = 0.2, 3, 0.02
_NEWS_SECONDS, _RETRY_SECONDS, _COMPLAINT_SECONDS = 1, 10, 60
_CUT = "the job seems to have ended in mid-save"
_UNLINKED = "the job has replaced the link to the volume. Empty that folder, and do not remove it"


class Keeper:
    def __init__(
        self,
        layout: Layout,
        staging: Staging,
        link: HeadLink,
        folder: Path,
        restored: list[Entry],
        *,
        is_leader: bool,
    ) -> None:
        self._private, self._link, self._folder = layout.folders.private, link, folder
        self._is_leader, self._node = is_leader, os.urandom(4).hex()
        self._spool = None if staging.volume else self._private / "checkpoint-parts"
        self._saves = SaveWatcher(folder)
        if staging.volume:  # What is there is new to the head.
            self._saves.note_copy({})
        # The head has these files of ours, so their parts need no copy.
        self._entries = {entry["name"]: entry for entry in restored}
        self._unsent: Changes = {}
        self._problem: str | None = None
        self._retry_at = self._news_at = 0.0
        self._heard_at = time.monotonic()
        self._answer = Answer(has_ended=False, exit_code=None, is_complete=False)

    def run(self) -> None:
        while not self._has_ended():
            began = time.thread_time()
            self._saves.look()
            pause = (time.thread_time() - began) / _CPU_SHARE
            if self._saves.is_settled() and time.monotonic() > self._retry_at:
                self._copy()
            elif self._saves.pending_seconds > _COMPLAINT_SECONDS and not self._problem:
                self._problem = self._saves.obstacle() or "the folder never stops changing"
            self._tell_if_due()
            self._sleep(min(max(pause, _LOOK_SECONDS), _LONGEST_LOOK_SECONDS))
        self._finish()

    @property
    def _is_cut_off(self) -> bool:
        return time.monotonic() > self._heard_at + WRITER_PATIENCE_SECONDS

    def _has_ended(self) -> bool:
        if self._is_leader:
            return not is_held(self._private / RUNNER_LOCK)
        return self._answer.has_ended or self._is_cut_off

    def _sleep(self, seconds: float) -> None:
        wake_at = time.monotonic() + seconds
        while time.monotonic() < wake_at and not self._has_ended():
            time.sleep(_LOOK_SECONDS / 4)

    def _finish(self) -> None:
        code = read_json(self._private / EXIT_CODE) if self._is_leader else self._answer.exit_code
        self._saves.look()
        if self._saves.has_changes:
            if obstacle := _CUT if self._is_cut_by(code) else self._saves.obstacle():
                self._problem = obstacle
            else:
                self._copy()
        self._tell(has_ended=True, exit_code=code)
        while self._is_leader and not (self._answer.is_complete or self._is_cut_off):
            time.sleep(_LOOK_SECONDS)
            self._tell(has_ended=True, exit_code=code)
        if self._is_leader:
            with ignoring(OSError):
                self._link.depot.close()

    def _is_cut_by(self, code: int | None) -> bool:
        if code == 0:
            return False
        # On another node, a failure may have had the job's processes killed.
        has_raised = self._is_leader and code is not None and 0 < code < 128
        return self._saves.has_a_cut_file() if has_raised else self._saves.may_be_cut()

    def _copy(self) -> None:
        stamps, spool = self._saves.stamps, self._spool
        try:
            if spool:
                spool.mkdir(exist_ok=True)
            elif not self._folder.is_symlink():
                raise OSError(_UNLINKED)
            known = parts_of(self._entries.values())
            keep = partial(self._spool_part, spool, known) if spool else None
            changes = take_snapshot(self._folder, stamps, self._saves.kept, keep)
            if changes is None:
                return
            if spool:
                self._send(parts_of(filter(None, changes.values())), spool)
        except OSError as error:
            log_error(error)
            self._problem, self._entries = error.strerror or str(error), {}
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return
        finally:
            if spool:
                shutil.rmtree(spool, ignore_errors=True)
        merged = {**self._entries, **changes}
        self._entries = {name: entry for name, entry in merged.items() if entry}
        self._unsent, self._problem = {**self._unsent, **changes}, None
        self._saves.note_copy(stamps)
        self._tell()

    def _spool_part(self, spool: Path, known: Container[str], digest: str, content: bytes) -> None:
        """A local copy is quick, and can then be sent while the job saves again."""
        if digest not in known:
            (spool / digest).write_bytes(content)
        self._tell_if_due()

    def _send(self, parts: dict[str, int], spool: Path) -> None:
        lacking = {
            digest: parts[digest] for digest in self._link.depot.make_room(self._node, parts)
        }
        self._link.send(lacking, spool, lambda _size: self._tell_if_due())

    def _tell_if_due(self) -> None:
        if time.monotonic() > self._news_at:
            self._tell()

    def _tell(self, *, has_ended: bool = False, exit_code: int | None = None) -> None:
        self._news_at = (now := time.monotonic()) + _NEWS_SECONDS
        news = News(
            self._node,
            self._is_leader,
            self._saves.is_saving,
            now - self._saves.settled_at,
            now - self._saves.unchanged_at,
            self._unsent,
            self._problem,
            has_ended,
            exit_code,
        )
        with ignoring(OSError):  # The changes go with the next try.
            self._answer = self._link.depot.tell(news)
            self._unsent, self._heard_at = {}, time.monotonic()
