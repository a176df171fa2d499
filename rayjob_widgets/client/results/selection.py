"""Chooses which of an ended job's files are saved unasked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rayjob_widgets.remote.rayjob_runner.protocol import ENVELOPE, VALUE, urgency
from rayjob_widgets.runs.report import OutputFile, Report
from rayjob_widgets.spec.upload.survey import Tally

# What is fetched from a cluster that stays. A function's value has its own allowance.
SMALL_BYTES, SMALL_FILES, SMALL_VALUE_BYTES = 10 * 1000**2, 200, 100 * 1000**2


@dataclass
class FileSelection:
    # To be fetched, the most urgent first.
    wanted: list[OutputFile] = field(default_factory=list)
    # Those that should be saved too, and cannot.
    over_cap: Tally = field(default_factory=Tally)
    no_room: Tally = field(default_factory=Tally)


def shown_name(file: OutputFile) -> str:
    return "the value" if file.name == VALUE else file.name


def files_to_keep(
    report: Report,
    takes_all: bool,
    is_saved: Callable[[OutputFile], bool],
    room: int,
    cap: int,
    checkpoint: Sequence[OutputFile] = (),
) -> FileSelection:
    """``room`` is how many more bytes the disk may take, and ``cap`` how many the run may have.

    The files of ``checkpoint`` come last, and all or none.
    """
    chosen, allowance, count = FileSelection(), SMALL_BYTES, 0
    for file in sorted(report.files, key=lambda file: urgency(file.name, file.size)):
        is_small = file.size <= (allowance if file.is_users else SMALL_VALUE_BYTES)
        if file.name == ENVELOPE or not (takes_all or (is_small and count < SMALL_FILES)):
            continue
        count += 1
        allowance -= file.size if file.is_users else 0
        name = shown_name(file)
        if is_saved(file):
            cap -= file.size
        elif file.size > cap:
            chosen.over_cap.add(name)
        elif file.size > room:
            chosen.no_room.add(name)
        else:
            chosen.wanted.append(file)
            room, cap = room - file.size, cap - file.size
    unsaved = [file for file in checkpoint if not is_saved(file)]
    if unsaved and sum(file.size for file in checkpoint) > cap:
        chosen.over_cap.add("the checkpoint")
    elif sum(file.size for file in unsaved) > room:
        chosen.no_room.add("the checkpoint")
    else:
        chosen.wanted += unsaved
    return chosen
