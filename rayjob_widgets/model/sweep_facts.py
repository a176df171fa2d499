"""Writes and parses the command of a sweep's job, by which any kernel recognises a sweep."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from rayjob_widgets.remote.rayjob_runner.protocol import SWEEP_COMMAND

MAX_TRIALS = 1000
_ARGUMENTS = re.compile(rf"{SWEEP_COMMAND}(\d{{1,6}}) (?:(.+?) (\d{{1,6}}(?:,\d{{1,6}})*) )?'")


@dataclass(frozen=True)
class Retry:
    # The id of the sweep that has the other trials.
    earlier: str
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class SweepFacts:
    """What the command of a sweep's job says."""

    # The space makes the shell quote the label, which sets it apart from the arguments.
    LABEL: ClassVar[str] = "sweep of "

    count: int
    retry: Retry | None = None

    @classmethod
    def of(cls, command: str) -> Self | None:
        if not (match := _ARGUMENTS.match(command)):
            return None
        numbers = tuple(map(int, match[3].split(","))) if match[3] else ()
        retry = Retry(match[2].strip("'"), numbers) if numbers else None
        return cls(min(int(match[1]), MAX_TRIALS), retry)

    @property
    def numbers(self) -> Iterable[int]:
        """The numbers of the trials that this job runs."""
        return self.retry.numbers if self.retry else range(1, self.count + 1)

    def command(self, label: str) -> str:
        retry = [self.retry.earlier, ",".join(map(str, self.numbers))] if self.retry else []
        return SWEEP_COMMAND + shlex.join([str(self.count), *retry, self.LABEL + label])
