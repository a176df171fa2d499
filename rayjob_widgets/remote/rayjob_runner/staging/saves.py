"""Tells from outside when a job has finished saving into a folder."""

from __future__ import annotations

import math
import os
import re
import time
import zipfile
from collections import deque
from pathlib import Path

from ..faults import ignoring
from ..protocol import QUIET_VARIABLE
from ..storage import number_in

QUIET_SECONDS = 8
# After this many times the quiet, the job is taken to save more often than it is quiet.
_OVERDUE = 2.5
# Such a job is then copied this often, by the wall clock, so that all nodes choose the same pause.
_PERIOD = 2
# These grow all the time beside the checkpoints, and any start of one is of use.
_LOG = re.compile(r"tfevents|\.(?:log|csv|jsonl)$")
# Hugging Face's Trainer has this in a checkpoint that it has not finished.
_INCOMPLETE = "checkpoint-is-incomplete.txt"
_REMEMBERED_CHANGES = 1000
# Whole saves of one model differ little in size, even compressed. Small files differ freely.
_LEAST_SHARE, _SMALL_BYTES = 0.99, 4096
_NUMBER = re.compile(r"\d+")

# A file's size, its time, and two more numbers that change when it is written or replaced.
Stamp = tuple[int, int, int, int]


def is_log(name: str) -> bool:
    return bool(_LOG.search(name))


def stamps_in(folder: Path, prefix: str = "") -> dict[str, Stamp]:
    """By name, for files and links. An empty folder's name ends in a slash."""
    stamps: dict[str, Stamp] = {}
    with ignoring(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            name = prefix + entry.name
            with ignoring(FileNotFoundError):
                if entry.is_dir(follow_symlinks=False):
                    inside = stamps_in(Path(entry.path), f"{name}/")
                    stamps.update(inside or {f"{name}/": (0, 0, 0, 0)})
                elif entry.is_symlink() or entry.is_file():
                    at = entry.stat(follow_symlinks=False)
                    stamps[name] = at.st_size, at.st_mtime_ns, at.st_ctime_ns, at.st_ino
    return stamps


def differences(one: dict[str, Stamp], other: dict[str, Stamp]) -> set[str]:
    return {name for name, _ in one.items() ^ other.items()}


def open_for_writing(folder: Path) -> dict[int, str]:
    """The processes of this node that are writing into the folder, each with a file's name."""
    prefix, writers = f"{folder.resolve()}/", {}
    for descriptors in Path("/proc").glob("[0-9]*/fd"):
        with ignoring(OSError), os.scandir(descriptors) as links:
            for link in links:
                with ignoring(OSError):
                    path = os.readlink(link.path)  # noqa: PTH115 - There may be many.
                    is_ours = path.startswith(prefix) and not is_log(path)
                    if is_ours and link.stat(follow_symlinks=False).st_mode & 0o200:
                        writers[int(descriptors.parent.name)] = path[len(prefix) :]
    return writers


class SaveWatcher:
    """A save is over when no file is open for writing, and the folder has been quiet a while."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._quiet = folder, max(number_in(QUIET_VARIABLE, QUIET_SECONDS), 0.1)
        self.stamps = stamps_in(folder)
        # The folder as it was when last copied.
        self.kept = self.stamps
        self._now = time.monotonic()
        self._since: float | None = None
        # When each change was seen, after how long a pause, and which files it touched.
        self._changes: deque[tuple[float, float, set[str]]] = deque(maxlen=_REMEMBERED_CHANGES)
        self._writers: dict[int, str] = {}
        # Each changed file's greatest size since the last copy.
        self._greatest: dict[str, int] = {}
        self._looks = self._open_looks = 0
        self._has_dead_writer = self._saves_often = False
        # The last copy's period, and from when to when the folder was known to be as it has it.
        self._copied_in = 0.0
        self.settled_at, self.unchanged_at = -math.inf, self._now

    @property
    def has_changes(self) -> bool:
        return self._since is not None

    @property
    def is_saving(self) -> bool:
        """Whether more than a log has changed since the last copy."""
        return self.has_changes and not all(map(is_log, differences(self.stamps, self.kept)))

    @property
    def pending_seconds(self) -> float:
        return 0 if self._since is None else self._now - self._since

    def look(self) -> None:
        before, pause = self.stamps, self._pause
        self.stamps, self._now = stamps_in(self._folder), time.monotonic()
        changed = {name for name in differences(before, self.stamps) if not is_log(name)}
        if changed:
            self._changes.append((self._now, pause, changed))
        for name in changed & before.keys():
            self._greatest[name] = max(self._greatest.get(name, 0), before[name][0])
        if all(map(is_log, differences(self.stamps, self.kept))):
            self.unchanged_at = self._now
        if self.stamps == self.kept:
            self._since = None
            return
        if self._since is None:
            self._since, self._looks, self._open_looks = self._now, 0, 0
        were_writing = self._writers
        self._writers = open_for_writing(self._folder) if self.is_saving else {}
        has_died = any(not Path(f"/proc/{pid}/exe").exists() for pid in were_writing)
        self._has_dead_writer = has_died or (self._has_dead_writer and not changed)
        self._looks += 1
        self._open_looks += bool(self._writers)

    def note_copy(self, stamps: dict[str, Stamp]) -> None:
        """``stamps`` are those of the last look."""
        self._saves_often = self._pause < self._quiet
        self.kept, self._since, self._has_dead_writer, self._greatest = stamps, None, False, {}
        self._copied_in, self.settled_at, self.unchanged_at = self._period, self._now, self._now

    def is_settled(self) -> bool:
        if self._since is None or self.obstacle():
            return False
        if min(self._pause, self.pending_seconds) >= self._quiet:
            return True
        if self._saves_often:  # One change alone shows nothing of its pauses.
            is_due = self._period > self._copied_in and self._changes[-1][0] > self._since
        else:
            is_due = self.pending_seconds > _OVERDUE * self._quiet
        # One long save keeps its files open most of the time, and many short ones do not.
        is_mostly_closed = 2 * self._open_looks < self._looks
        return is_due and is_mostly_closed and self._pause >= self._pause_between_saves(self._since)

    def obstacle(self) -> str | None:
        """What shows for certain that a save is not over."""
        if self._writers:
            return f"{min(self._writers.values())} is open for writing"
        marks = (name for name in self.stamps if name.rpartition("/")[2] == _INCOMPLETE)
        return next((f"{name} marks an unfinished save" for name in marks), None)

    def may_be_cut(self) -> bool:
        """Whether the last save seems to have been ended by a signal, and not by the job."""
        *earlier, last = self._files_in_each_save() or [0]
        is_short = bool(earlier) and last < min(earlier) and self._pause < self._quiet / 4
        return self._has_dead_writer or is_short or self.has_a_cut_file()

    def has_a_cut_file(self) -> bool:
        """Whether the files alone show that the last save has not come to its end."""
        if not self.is_saving:
            return False
        is_blank = not any(stamp[0] for name, stamp in self.stamps.items() if not is_log(name))
        changed = differences(self.stamps, self.kept) & self.stamps.keys()
        files = [name for name in changed if not (is_log(name) or name.endswith("/"))]
        # A new file is held against its like, as epoch-5.pt is against epoch-4.pt.
        likes: dict[str, int] = {}
        for name, (size, *_) in self.kept.items():
            like = _NUMBER.sub("", name)
            likes[like] = min(size, likes.get(like, size))
        return any(
            is_blank
            or self._is_cut_file(
                name, self._greatest.get(name) or likes.get(_NUMBER.sub("", name), 0)
            )
            for name in files
        )

    @property
    def _pause(self) -> float:
        return self._now - self._changes[-1][0] if self._changes else float("inf")

    @property
    def _period(self) -> float:
        """The number of the period in which the last change was seen."""
        changed_at = time.time() - (time.monotonic() - self._changes[-1][0]) if self._changes else 0
        return changed_at // (_PERIOD * self._quiet)

    def _pause_between_saves(self, since: float) -> float:
        return max((pause for at, pause, _ in self._changes if at > since), default=0) / 2

    def _files_in_each_save(self) -> list[int]:
        least = self._pause_between_saves(self._changes[0][0]) if self._changes else 0
        saves: list[set[str]] = []
        for _, pause, names in self._changes:
            if not saves or (pause and pause >= least):
                saves.append(set())
            saves[-1] |= {name for name in names if not name.endswith("/")}
        return [len(names) for names in saves if names]

    def _is_cut_file(self, name: str, usual_size: int) -> bool:
        """A file that has shrunk, or a zip with no end. PyTorch, NumPy and Keras all save zips."""
        least = usual_size * _LEAST_SHARE if usual_size > _SMALL_BYTES else min(usual_size, 1)
        if self.stamps[name][0] < least:
            return True
        with ignoring(OSError), (self._folder / name).open("rb") as file:
            return file.read(4) == b"PK\3\4" and not zipfile.is_zipfile(file)
        return False
