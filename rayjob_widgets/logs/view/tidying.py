"""Quiets what Ray and the runner add to a log, for display only."""

import re

from rayjob_widgets.logs.view.styles import RESET, plain
from rayjob_widgets.model.command_echo import ECHO_START
from rayjob_widgets.remote.rayjob_runner.protocol import PREFIX

_GREY = "\x1b[90m"
_OPENING = re.compile(
    rf"{ECHO_START}\S+: |"
    r"\d{4}-[\d-]{5} [\d:,]{12}\s+INFO \w+\.py:\d+ -- "
    r"(?:Runtime env is setting up|Using address |Connecting to existing Ray|Connected to Ray)"
)
# The job's folder, which is Ray's or the runner's, where a traceback or a warning names a line.
_FOLDER = re.compile(
    r"(?<![\w./-])/[\w./-]{0,300}/(?:working_dir_files/\w+|rayjob_widgets/[0-9a-f]{8,}/work)/"
    r'(?=[^"]{1,300}"[^,]{0,9}, line|\S+\.py:\d)'
)


def tidied(row: str) -> str:
    if _OPENING.match(row):
        return _GREY + plain(row).replace(PREFIX, "", 1) + RESET
    return _FOLDER.sub("", row) if "/work" in row else row
