"""Finds the exceptions that ended a job, in the last lines of its log."""

import re
from dataclasses import dataclass

from rayjob_widgets.diagnosis.drawn_tracebacks import GROUP_SIZE, HEADER, plain_lines
from rayjob_widgets.logs.view.worker_lines import WORKER_NAME
from rayjob_widgets.remote.rayjob_call import CELL

_FRAME = re.compile(r'\s+File "(?P<path>.+)", line (?P<line>\d+)')
_EXCEPTION = re.compile(r"(?:[\w.<>]+\.)?(?P<kind>[A-Za-z_]\w*)(?:\(\w+\))?(?::\s?(?P<text>.*))?")
_TASK = re.compile(r"ray::(?P<name>\S{1,200})\(\)")
_PREFIX = re.compile(rf"{WORKER_NAME} ")
_TORCH_PREFIX = re.compile(r"^\[rank\d+\]: ?")
# The names that IPython gives a cell's code, which mean nothing to its author.
_CELLS_FILE = re.compile(r"/ipykernel_\d+/\d+\.py$|^<ipython-input-")
_FAILED_RANK = re.compile(r"^Rank (\d{1,9}) exited with code", re.MULTILINE)
# How many characters of a line are used to find it in the log, where more may be wrapped.
_LANDMARK_LENGTH = 50
_CAUSE = "The above exception was the direct cause"
# These only carry another exception out of a worker.
_WRAPPERS = {
    "RayTaskError",
    "UserCodeException",
    "TrainingFailedError",
    "WorkerGroupError",
    "ChildFailedError",
}


@dataclass(frozen=True)
class RaisedException:
    kind: str
    text: str
    # The start of the line of the log that names it.
    line: str
    # Such as "train.py:12".
    place: str | None
    task: str | None

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}" if self.text else self.kind


@dataclass(frozen=True)
class Chain:
    """An exception with those that it directly caused."""

    root: RaisedException
    last: RaisedException
    lines_after: int
    rank: int | None
    # How many were raised together, if ``root`` is the first of an exception group.
    group_size: int = 1

    @property
    def is_near_the_end(self) -> bool:
        return self.lines_after <= 20


def last_chain(log: str) -> Chain | None:
    rank, lines, group_size = failed_rank(log), plain_lines(own_lines(log)), 1
    chain: list[RaisedException] = []
    frames: list[re.Match[str]] = []
    task, is_caused, is_ignored, is_adjacent, ended_at = None, False, False, False, 0
    for number, line in enumerate(lines):
        if frame := _FRAME.match(line):
            frames.append(frame)
        elif line.startswith(GROUP_SIZE) and line[len(GROUP_SIZE) :].isdecimal():
            group_size = int(line[len(GROUP_SIZE) :][:9])
        elif line == HEADER:
            is_adjacent = bool(chain) and number == ended_at + 1
        elif line.startswith(_CAUSE):
            is_caused = True
        elif line.startswith("Exception ignored"):  # Such as in a __del__, on the way out.
            is_ignored = True
        elif frames and (named := _EXCEPTION.fullmatch(line)):
            if named["kind"] not in _WRAPPERS and not is_ignored:
                text = _whole_text(named["text"], lines[number + 1 : number + 4])
                raised = RaisedException(
                    named["kind"], text, line[:_LANDMARK_LENGTH], users_place(frames), task
                )
                # A child process has printed its own traceback just before.
                is_caused |= is_adjacent and raised.kind == "CalledProcessError"
                chain, group_size = ([*chain, raised], group_size) if is_caused else ([raised], 1)
                is_caused = False
            frames, task, is_ignored, ended_at = [], None, False, number
            if named["kind"] == "ChildFailedError":  # All the rest is torchrun's summary.
                ended_at = len(lines)
        if running := _TASK.search(line):
            task = running["name"]
            ended_at = number
    if not chain:
        return None
    rest = lines[ended_at + 1 :]
    after = [line for line in rest if line and not line.startswith("ray.exceptions.")]
    return Chain(chain[0], chain[-1], len(after), rank, group_size)


def _whole_text(text: str | None, following: list[str]) -> str:
    """Some messages begin on the next line."""
    rest = [line.strip() for line in following if re.search(r"\w", line)]
    if text and re.fullmatch(r"\d+ validation errors? for \S+", text):  # This is pydantic's format.
        return ": ".join([text, *rest[:2]]).partition(" [type=")[0]
    if text is None or (text and not text.endswith(":")):
        return text or ""
    return " ".join([text, *rest[:1]]).strip()


def failed_rank(log: str) -> int | None:
    return int(found[1]) if (found := _FAILED_RANK.search(log)) else None


def own_lines(log: str) -> list[str]:
    """The driver's lines, or those of the rank that failed."""
    own, rank = [], failed_rank(log)
    for line in log.split("\n"):
        prefix = _PREFIX.match(line)
        is_wanted = not prefix if rank is None else line.startswith(f"(rank{rank} ")
        if is_wanted:
            text = line[prefix.end() if prefix else 0 :].rstrip().rpartition("\r")[2]
            own.append(_TORCH_PREFIX.sub("", text))
    return own


def users_place(frames: list[re.Match[str]]) -> str | None:
    """The innermost frame of the user's own files."""
    own = [frame for frame in frames if is_users_file(frame["path"])]
    if not own:
        return None
    path, line = own[-1]["path"], own[-1]["line"]
    if _CELLS_FILE.search(path) and (function := re.search(r",? in (\S+)$", own[-1].string)):
        return f"{function[1]}, at line {line} of its cell"
    return f"{path.rpartition('/')[2]}:{line}"


def is_users_file(path: str) -> bool:
    of_others = (
        r"^<|-packages/|/lib/python|\.px[di]$|\.pyx$|/bin/|/rayjob_(?:ranks\.py|call/|runner/)"
    )
    return (
        path.endswith(f"/{CELL}")
        or bool(_CELLS_FILE.search(path))
        or not re.search(of_others, path)
    )
