"""The names that our programs and their clients share. See docs/internals/formats.md."""

import hashlib
import json
import re
from typing import Any

VERSION = 1
# Stands before the user's command. If it prints nothing, the shell goes on to that command.
PREFIX = 'eval "$(python3 -Sm rayjob_runner 2>/dev/null)"; '
# Keys of the job's metadata: its settings as JSON, and what tells apart the runs of one id.
SETTINGS_KEY = "rayjob_widgets"
NONCE_KEY = "rayjob_widgets_run"
# Further keys: a name that all attempts of one run share, and the checkpoint that it starts from.
LINEAGE_KEY, RESUME_KEY = "rayjob_widgets_lineage", "rayjob_widgets_resume"
# Marks an attempt of a job with restarts. As JSON: that job's id and folder, and a number.
ATTEMPT_KEY = "rayjob_widgets_attempt"
# Marks a short job of our own, and says what it is for.
HELPER_KEY = "rayjob_widgets_helper"
# Two such purposes: a warm cluster's timer, and asking it to wait until the time after the dash.
IDLE_TIMER, HOLD = "idle-timer", "hold-"
# Stands before each state that the timer prints, and before the ends of the jobs that it saw.
TIMER_MARK = "rayjob_widgets idle timer: "
# Stands before the hash of an input that the cluster has.
INPUT_SCHEME = "input://"
SWEEP_COMMAND = "python -m rayjob_sweep "
OUTPUT_VARIABLE = "RAYJOB_OUTPUT_DIR"
# The seconds without a change after which a save counts as finished.
QUIET_VARIABLE = "RAYJOB_WIDGETS_CHECKPOINT_QUIET_S"
# Ray's setting for the seconds between a stop and the kill, and ours for a job with checkpoints.
STOP_VARIABLE, SAVE_SECONDS = "RAY_JOB_STOP_WAIT_TIME_S", 60
# The least time to save at an eviction. It fits in Kubernetes' default grace period.
EVICTION_SECONDS = 20
# The exit code of a job that was evicted, whatever its command returned.
EVICTED_CODE = 143
# The settings that Ray takes as "entrypoint_<name>".
RESERVATIONS = ("num_cpus", "num_gpus", "memory", "resources", "label_selector")
# A resource that only the head has.
HEAD_RESOURCE = "node:__internal_head__"
# Ray's description of the job, and ours of the run's folders.
CONFIG_VARIABLE, LAYOUT_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR", "RAYJOB_WIDGETS_LAYOUT"

# Ray's key for pip's options, and where pip keeps its downloads on a node.
PIP_OPTIONS, PIP_CACHE, PIP_CACHE_PREFIX = "pip_install_options", "/tmp/ray/pip-cache", "rayjob-"

HEAD = "head"
PIECES = "log"
REPORT = "report.json"
VITALS = "vitals.json"
FAULT_LOG = "runner.log"
# Names the present attempt of a job with restarts.
ATTEMPT = "attempt.json"
# A run's checkpoint has a folder of its own on the head, which is read as if it lay here.
CHECKPOINT_FOLDER, CHECKPOINT_MANIFEST = "checkpoint", "manifest.json"
# The head's copy of a log that Ray writes on another node.
LOG_COPY = "driver.log"
# Ray's route has no offset, so a cut transfer resumes at the start of a part.
PART_BYTES = 32 * 1024**2
# Ends the name of a file on the head that has not arrived whole.
PARTIAL = ".partial"
# Inside the output folder: what a function or a notebook leaves for the client.
OWN_FOLDER = ".rayjob"
PROGRESS = f"{OWN_FOLDER}/progress.json"
VALUE, ENVELOPE = f"{OWN_FOLDER}/result.pickle", f"{OWN_FOLDER}/result.json"
# A sweep's copies of its trials' logs and files.
GATHERED = f"{OWN_FOLDER}/trials"
# What the job's metric files held. While it grows it is a spool, which is served in pieces.
METRICS, METRIC_SPOOL, METRIC_PIECES = f"{OWN_FOLDER}/metrics", "metrics", "metric-pieces"
# What the runner of an earlier release has in its place. It and the next two are also served while
# the job runs, by their last names.
TUNE_RECORD = f"{OWN_FOLDER}/tune.json"
SWEEP_STATE = f"{OWN_FOLDER}/sweep.json"
RANKS = f"{OWN_FOLDER}/ranks.json"
# The numbers that Tune adds to each report.
TUNE_BOOKKEEPING = frozenset(
    {"timestamp", "pid", "time_this_iter_s", "time_total_s", "time_since_restore"}
    | {"iterations_since_restore"}
)

# The kinds of line that we add to a job's log: an attempt begins, it has found a checkpoint, its
# pod is evicted, or it has ended for a cause that is not in its own output.
NEW_ATTEMPT, RESTORED, EVICTED, ENDED = "attempt", "checkpoint", "evicted", "ended"
# A notebook that succeeds ends with this kind if one of its shell commands has failed.
FAILED_COMMAND = "note"
NOTICE = re.compile(r"\[rayjob_widgets (attempt|checkpoint|evicted|ended|note): ([^\n]{1,1000})\]")


def notice(kind: str, text: str) -> str:
    return f"\n[rayjob_widgets {kind}: {' '.join(text.split())[:1000]}]\n"


def with_pip_cache(request: "dict[str, Any]", folder: str = PIP_CACHE) -> "dict[str, Any]":
    """Returns a job's request with a cache for pip, unless it has pip options of its own.

    Each set of indexes has a cache of its own, so that none can give another's build.
    """
    runtime_env = request.get("runtime_env") or {}
    pip, variables = runtime_env.get("pip"), runtime_env.get("env_vars") or {}
    if not isinstance(pip, dict) or PIP_OPTIONS in pip or "PIP_NO_CACHE_DIR" in variables:
        return request
    settings = json.loads(request.get("metadata", {}).get(SETTINGS_KEY) or "{}")
    if volume := settings.get("output_volume"):
        folder = f"{volume.rstrip('/')}/pip-cache"
    indexes = [line for line in pip["packages"] if re.match(r"-[if]|--\S*(url|links)", line)]
    indexes += sorted(f"{name}={variables[name]}" for name in variables if name[:4] == "PIP_")
    digest = hashlib.sha256(json.dumps(indexes).encode()).hexdigest()[:16]
    cache = f"{variables.get('PIP_CACHE_DIR') or folder}/{PIP_CACHE_PREFIX}{digest}"
    pip = {**pip, PIP_OPTIONS: ["--disable-pip-version-check", "--cache-dir", cache]}
    return {**request, "runtime_env": {**runtime_env, "pip": pip}}


def takes_pip_options(ray_version: str) -> bool:
    return [int(number) for number in re.findall(r"\d+", ray_version)[:2]] >= [2, 49]


def checkpoint_folder(run: str) -> str:
    return f"{run}-{CHECKPOINT_FOLDER}"


def path_in_logs(run: str, name: str) -> str:
    """Where a run's file is, below a log folder. Only the head has those of its checkpoint."""
    if name.startswith(f"{CHECKPOINT_FOLDER}/"):
        return checkpoint_folder(run) + name.removeprefix(CHECKPOINT_FOLDER)
    return f"{run}/{name}"


def lineage_of(submission_id: str, metadata: "dict[str, str]") -> str:
    return metadata.get(LINEAGE_KEY) or "-".join(
        filter(None, [submission_id, metadata.get(NONCE_KEY)])
    )


def on_volume(volume: str, lineage: str) -> str:
    """Where a run with a volume has its checkpoints."""
    return f"{volume.rstrip('/')}/checkpoints/{lineage}"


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
