"""The names that our programs and their clients share. See docs/internals/formats.md."""

import hashlib

VERSION = 1
# Stands before the user's command. If it prints nothing, the shell goes on to that command.
PREFIX = 'eval "$(python3 -Sm rayjob_runner 2>/dev/null)"; '
# Keys of the job's metadata: its settings as JSON, and what tells apart the runs of one id.
SETTINGS_KEY = "rayjob_widgets"
NONCE_KEY = "rayjob_widgets_run"
OUTPUT_VARIABLE = "RAYJOB_OUTPUT_DIR"
# Ray's description of the job, and ours of the run's folders.
CONFIG_VARIABLE, LAYOUT_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR", "RAYJOB_WIDGETS_LAYOUT"

HEAD = "head"
PIECES = "log"
REPORT = "report.json"
VITALS = "vitals.json"
FAULT_LOG = "runner.log"
# The head's copy of a log that Ray writes on another node.
LOG_COPY = "driver.log"
# Ends the name of a file on the head that has not arrived whole.
PARTIAL = ".partial"
# Inside the output folder: what a function or a notebook leaves for the client.
OWN_FOLDER = ".rayjob"
PROGRESS = f"{OWN_FOLDER}/progress.json"
VALUE, ENVELOPE = f"{OWN_FOLDER}/result.pickle", f"{OWN_FOLDER}/result.json"
# A sweep's copies of its trials' logs and files.
GATHERED = f"{OWN_FOLDER}/trials"
# These three are also served while the job runs, by their last names.
TUNE_RECORD = f"{OWN_FOLDER}/tune.json"
SWEEP_STATE = f"{OWN_FOLDER}/sweep.json"
RANKS = f"{OWN_FOLDER}/ranks.json"
# The numbers that Tune adds to each report.
TUNE_BOOKKEEPING = frozenset(
    {"timestamp", "pid", "time_this_iter_s", "time_total_s", "time_since_restore"}
    | {"iterations_since_restore"}
)


def run_folder(submission_id: str, nonce: str) -> str:
    """Where a run's files are, below the log folder."""
    digest = hashlib.sha256(f"{submission_id}/{nonce}".encode()).hexdigest()
    return f"rayjob_widgets/{digest[:24]}"


def piece_name(start: int, end: int) -> str:
    return f"{PIECES}/{start}-{end}"


def is_own_file(name: str) -> bool:
    """Whether one of our programs wrote this output, and not the user's code."""
    return name.startswith(f"{OWN_FOLDER}/")


def urgency(name: str, size: int) -> tuple[bool, bool, int]:
    """Orders the outputs to be copied: a value or a sweep's state, then its trials, small first."""
    return not is_own_file(name), name.startswith(f"{GATHERED}/"), size
