"""The head's side of staging: it hands out inputs, and keeps one whole checkpoint for each run.

Each node of a run stages its changes here. They become the checkpoint only if there was a moment
at which all nodes were between two saves, and had just what they have staged. All state is on
the disk, so any process on the head may make these calls.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ..faults import ignoring
from ..layout import Staging
from ..protocol import CHECKPOINT_MANIFEST, INPUT_SCHEME, PARTIAL, VERSION, checkpoint_folder
from ..storage import RunFolders, admit, locked, read_json, write_json
from .input_store import InputStore
from .manifests import Entry, parts_of
from .saves import is_log
from .snapshots import Changes

PARTS = "files"
# A node that says nothing for this long is taken to be gone, and not to be in mid-save.
WRITER_PATIENCE_SECONDS, _BYSTANDER_PATIENCE_SECONDS = 180, 5
_OUT_OF_STEP_SECONDS = 60
_OUT_OF_STEP = "its nodes are never all between two saves at once"
_GONE = "The head no longer has the job's inputs. Submit it again from its folder."

Json = dict[str, Any]


class News(NamedTuple):
    """What a node's stager tells the depot, every few seconds."""

    node: str
    is_leader: bool
    is_saving: bool
    # How many seconds ago its folder began, and was last seen, to be as it has staged it.
    settled_ago: float
    unchanged_ago: float
    changes: Changes
    # Why its changes cannot be kept.
    problem: str | None
    has_ended: bool
    # The leader's, once the command has ended by itself.
    exit_code: int | None


class Answer(NamedTuple):
    has_ended: bool
    exit_code: int | None
    # Whether no node that still answers has more to send.
    is_complete: bool


class Depot:
    def __init__(self, logs: Path, staging: Staging) -> None:
        self._logs, self._staging = logs, staging
        self._name = checkpoint_folder(staging.home)
        self._run = RunFolders(logs, self._name)
        self._manifest, self._parts = (
            self._run.public / CHECKPOINT_MANIFEST,
            self._run.public / PARTS,
        )

    def is_wanted(self) -> bool:
        """Ray may forget the stop of an attempt that had not started."""
        return not self._staging.attempt or RunFolders(self._logs, self._staging.home).is_held

    def input(self, digest: str) -> list[Entry]:
        if (entries := InputStore(self._logs).entries(digest)) is None:
            raise OSError(_GONE)
        return entries

    def join(self) -> list[Entry]:
        """Returns the checkpoint. From now on, no earlier attempt can change it."""
        with self._state() as state:
            if self._staging.attempt > state["attempt"]:
                self._forget_changes()
                state.update(
                    attempt=self._staging.attempt, nodes={}, ending=None, waiting_since=None
                )
            resume = self._staging.resume or ""
            if not self._manifest.exists() and resume.startswith(INPUT_SCHEME):
                self._adopt(self.input(resume.removeprefix(INPUT_SCHEME)))
            return self._entries()

    def make_room(self, node: str, parts: dict[str, int]) -> list[str]:
        """Returns the hashes of those ``parts`` that the head lacks, or raises ``OSError``."""
        with self._state() as state:
            if self._staging.attempt != state["attempt"]:
                raise OSError("a later attempt has begun")
            write_json(self._coming_file(node), parts)
            # The last checkpoint's parts stay until now, for a download that is under way.
            self._drop_unused()
            lacking = [digest for digest in parts if not (self._parts / digest).exists()]
            self._run.note_size()
            size = sum(parts[digest] for digest in lacking)
            [refusal] = admit(self._logs, self._name, [size], are_outputs=True)
            if refusal:
                raise OSError(refusal)
            return lacking

    def tell(self, news: News) -> Answer:
        with self._state() as state:
            if self._staging.attempt != state["attempt"]:
                return Answer(has_ended=True, exit_code=None, is_complete=True)
            now, nodes = time.time(), state["nodes"]
            node = nodes.setdefault(news.node, {"is_writer": False})
            node.update(news._asdict(), changes=None, seen_at=now)
            node["is_writer"] |= news.is_saving or bool(news.changes)
            if news.changes:
                path = self._staged_file(news.node)
                write_json(path, {**(read_json(path) or {}), **news.changes})
                self._coming_file(news.node).unlink(missing_ok=True)
                state["waiting_since"] = state["waiting_since"] or now
            if news.is_leader and news.has_ended:
                state["ending"] = [news.exit_code]
            if state["waiting_since"] and _have_a_common_moment(nodes.values(), now):
                self._promote(state)
            self._note_problem(state, now)
            return self._answer(state, now)

    def close(self) -> None:
        with self._state() as state:
            if self._staging.attempt == state["attempt"]:
                self._forget_changes()
                self._drop_unused()
                self._run.note_size()

    @contextmanager
    def _state(self) -> Iterator[Json]:
        self._run.create()
        self._parts.mkdir(exist_ok=True)
        self._run.note_use()
        with locked(self._run.private / "state-lock"):
            first = {"attempt": self._staging.attempt, "nodes": {}, "ending": None, "problem": None}
            path = self._run.private / "state.json"
            yield (state := read_json(path) or {**first, "waiting_since": None})
            write_json(path, state)

    def _staged_file(self, node: str) -> Path:
        return self._run.private / f"staged-{node}.json"

    def _coming_file(self, node: str) -> Path:
        return self._run.private / f"coming-{node}.json"

    def _forget_changes(self) -> None:
        for pattern in ("staged-*.json", "coming-*.json"):
            for path in self._run.private.glob(pattern):
                path.unlink()

    def _staged(self, state: Json) -> Changes:
        """Where several nodes have written one name, the newest file counts."""
        merged: Changes = {}
        for node in state["nodes"]:
            for name, entry in (read_json(self._staged_file(node)) or {}).items():
                if name not in merged or _mtime(entry) > _mtime(merged[name]):
                    merged[name] = entry
        return merged

    def _entries(self) -> list[Entry]:
        return list((read_json(self._manifest) or {"entries": []})["entries"])

    def _promote(self, state: Json) -> None:
        entries: Changes = {entry["name"]: entry for entry in self._entries()}
        entries.update(self._staged(state))
        self._publish([entry for _, entry in sorted(entries.items()) if entry], None)
        for node in state["nodes"]:
            self._staged_file(node).unlink(missing_ok=True)
        state.update(waiting_since=None, problem=None)

    def _note_problem(self, state: Json, now: float) -> None:
        problems = [node["problem"] for node in state["nodes"].values() if node["problem"]]
        if now > (state["waiting_since"] or now) + _OUT_OF_STEP_SECONDS:
            problems.append(_OUT_OF_STEP)
        if (problem := next(iter(problems), None)) != state["problem"]:
            state["problem"] = problem
            self._publish(self._entries(), problem)

    def _answer(self, state: Json, now: float) -> Answer:
        nodes = state["nodes"].values()
        is_orphan = any(
            node["is_leader"] and now > node["seen_at"] + WRITER_PATIENCE_SECONDS for node in nodes
        )
        is_awaited = any(
            not node["has_ended"] and now < node["seen_at"] + _BYSTANDER_PATIENCE_SECONDS
            for node in nodes
        )
        return Answer(
            bool(state["ending"]) or is_orphan, (state["ending"] or [None])[0], not is_awaited
        )

    def _publish(self, entries: list[Entry], problem: str | None) -> None:
        volume = self._staging.volume
        for entry in entries if volume else ():  # The dashboard follows these links.
            for digest, _ in entry.get("parts", ()):
                (self._parts / digest).unlink(missing_ok=True)
                (self._parts / digest).symlink_to(Path(str(volume), entry["name"]))
        saves = [entry for entry in entries if not is_log(entry["name"])] or entries
        saved_at = max(map(_mtime, saves), default=0) / 1e9 or None
        facts = {"version": VERSION, "saved_at": saved_at, "volume": volume, "problem": problem}
        write_json(self._manifest, {**facts, "entries": entries})

    def _adopt(self, entries: list[Entry]) -> None:
        source = InputStore(self._logs).parts
        for digest in parts_of(entries):
            with ignoring(FileExistsError):
                os.link(source / digest, self._parts / digest)
        self._publish(entries, None)

    def _drop_unused(self) -> None:
        used = set(parts_of(self._entries()))
        for path in self._run.private.glob("staged-*.json"):
            used.update(parts_of(filter(None, read_json(path).values())))
        for path in self._run.private.glob("coming-*.json"):
            used.update(read_json(path))
        for path in self._parts.iterdir():
            if path.name.removesuffix(PARTIAL) not in used:
                path.unlink()


def _have_a_common_moment(nodes: Iterable[Json], now: float) -> bool:
    """The nodes' clocks may differ, so each has given its times as seconds ago."""
    start, end = -math.inf, math.inf
    for node in nodes:
        patience = WRITER_PATIENCE_SECONDS if node["is_writer"] else _BYSTANDER_PATIENCE_SECONDS
        is_final = node["has_ended"] and not node["is_saving"]
        start = max(start, node["seen_at"] - node["settled_ago"])
        if not (is_final or now > node["seen_at"] + patience):
            end = min(end, node["seen_at"] - node["unchanged_ago"])
    return start <= end


def _mtime(entry: Entry | None) -> int:
    return int((entry or {}).get("mtime", 0))
