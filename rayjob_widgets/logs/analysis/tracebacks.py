"""Finds the exceptions that ended a job, in the last lines of its log."""

import re
from dataclasses import dataclass

from rayjob_widgets.logs.view.worker_lines import WORKER_NAME

_FRAME = re.compile(r'\s+File "(?P<path>.+)", line (?P<line>\d+)')
_EXCEPTION = re.compile(r"(?:[\w.<>]+\.)?(?P<kind>[A-Za-z_]\w*)(?:\(\w+\))?(?::\s?(?P<text>.*))?")
_TASK = re.compile(r"ray::(?P<name>\S{1,200})\(\)")
_PREFIX = re.compile(rf"{WORKER_NAME} ")
_TORCH_PREFIX = re.compile(r"^\[rank\d+\]: ?")
_FAILED_RANK = re.compile(r"^Rank (\d+) exited with code", re.MULTILINE)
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
class Raised:
    kind: str
    text: str
    # The line of the log that names it.
    line: str
    # Such as "train.py:12".
    place: str | None
    task: str | None

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}" if self.text else self.kind


@dataclass(frozen=True)
class Chain:
    """An exception with those that it directly caused."""

    root: Raised
    last: Raised
    lines_after: int
    rank: int | None


def last_chain(log: str) -> Chain | None:
    failed = _FAILED_RANK.search(log)
    lines = _own_lines(log, failed and failed[1])
    chain: list[Raised] = []
    frames: list[re.Match[str]] = []
    task, is_caused, is_ignored, ended_at = None, False, False, 0
    for number, line in enumerate(lines):
        if frame := _FRAME.match(line):
            frames.append(frame)
        elif line.startswith(_CAUSE):
            is_caused = True
        elif line.startswith("Exception ignored"):  # Such as in a __del__, on the way out.
            is_ignored = True
        elif frames and (named := _EXCEPTION.fullmatch(line)):
            if named["kind"] not in _WRAPPERS and not is_ignored:
                text = _whole_text(named["text"], lines[number + 1 : number + 4])
                raised = Raised(named["kind"], text, line, _place(frames), task)
                chain = [*chain, raised] if is_caused else [raised]
                is_caused = False
            frames, task, is_ignored, ended_at = [], None, False, number
        if running := _TASK.search(line):
            task = running["name"]
            ended_at = number
    if not chain:
        return None
    after = [line for line in lines[ended_at + 1 :] if line and not _is_rays(line)]
    return Chain(chain[0], chain[-1], len(after), int(failed[1]) if failed else None)


def _whole_text(text: str | None, following: list[str]) -> str:
    """Some messages begin on the next line."""
    if text is None or (text and not text.endswith(":")):
        return text or ""
    return f"{text} {next(filter(None, following), '').strip()}".strip()


def _own_lines(log: str, rank: str | None) -> list[str]:
    """The driver's lines, or those of the rank that failed."""
    own = []
    for line in log.split("\n"):
        prefix = _PREFIX.match(line)
        is_wanted = prefix and prefix[0].startswith(f"(rank{rank} ") if rank else not prefix
        if is_wanted:
            text = line[prefix.end() if prefix else 0 :].rstrip().rpartition("\r")[2]
            own.append(_TORCH_PREFIX.sub("", text))
    return own


def _place(frames: list[re.Match[str]]) -> str | None:
    """The innermost frame of the user's own files."""
    files = [frame for frame in frames if not frame["path"].startswith("<")]
    own = [
        frame
        for frame in files
        if not re.search(r"-packages/|/lib/python|\.px[di]$|\.pyx$|/bin/", frame["path"])
    ]
    return f"{own[-1]['path'].rpartition('/')[2]}:{own[-1]['line']}" if own else None


def _is_rays(line: str) -> bool:
    return line.startswith(("Running entrypoint for job", "ray.exceptions."))
