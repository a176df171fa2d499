"""Says in one line why a job failed, and what to do next."""

import re
import sys
from dataclasses import dataclass

from rayjob_widgets.formatting import shorten
from rayjob_widgets.logs.analysis.tracebacks import Chain, last_chain


@dataclass(frozen=True)
class Diagnosis:
    reason: str
    # Text that stands at the place in the log.
    landmark: str | None = None
    missing_package: str | None = None


@dataclass(frozen=True)
class _Rule:
    """``{0}`` in ``reason`` is what the pattern's first matching group holds."""

    evidence: str
    pattern: str
    reason: str


# The first that matches wins. "setup" is Ray's message for a job that never started,
# "exception" the root of its last traceback, and "end" its exit code and last lines.
_RULES = (
    _Rule(
        "setup",
        r"User for \S+:|401 (?:Client )?Error|40[13] (?:Unauthorized|Forbidden)|HTTP error 40[13]",
        "The package index wants a password, or refused it. "
        "Give its URL as https://user:password@host/simple.",
    ),
    _Rule(
        "setup",
        r"CERTIFICATE_VERIFY_FAILED|not a trusted or secure host|invalid peer certificate",
        "The package index is not trusted. Add its host to the trusted hosts.",
    ),
    _Rule(
        "setup",
        r"NewConnectionError|ConnectTimeoutError|ReadTimeoutError|ProxyError|NameResolutionError"
        r"|Connection refused|dns error",
        "The cluster cannot reach the package index. Check its URL, or give one that it can reach.",
    ),
    _Rule(
        "setup",
        r"No matching distribution found for (\S+)|Because (\S+) was not found",
        "The package index has no {0} for the cluster's Python. "
        "Check its name and version, and the index.",
    ),
    _Rule(
        "setup",
        r"ResolutionImpossible|No solution found",
        "The packages ask for versions that conflict. The full message lists them; loosen one.",
    ),
    _Rule(
        "setup",
        r"within the timeout of (\d+)",
        "Setting up took over {0} s, probably for a slow or silent package index. Check it, or "
        'raise runtime_env["config"]["setup_timeout_seconds"].',
    ),
    _Rule(
        "end",
        r"\Aexit (137|-9)\n",
        "Killed (exit code {0}), probably for lack of memory. Use less, or a larger node.",
    ),
    _Rule(
        "end",
        r"This code was pickled by Python ([\d.]+, and the job has Python \d+\.\d+)",
        "The code is from Python {0}. Use a kernel or a cluster image of the other's version.",
    ),
    _Rule(
        "exception",
        r"Failed to merge the Job's runtime env",
        "The job and ray.init() set the same part of runtime_env. Remove it from one, or set the "
        "variable RAY_OVERRIDE_JOB_RUNTIME_ENV=1.",
    ),
    _Rule(
        "end",
        r"can't open file '(?:.*/_ray_pkg_\w+/|.*/rayjob_widgets/\w+/work/)?(.+)': \[Errno 2\]",
        "The script {0} was not found. Check its name, and that its folder is uploaded.",
    ),
    _Rule(
        "end",
        r"\Aexit 127\n[\s\S]*?([^\s:]+): (?:command )?not found",
        "The command {0} was not found. Check its name, or add the package that has it.",
    ),
)
_MISSING_MODULE = re.compile(r"No module named '?([A-Za-z]\w*)'?\)?$", re.MULTILINE)
_FAILED_CELL = re.compile(r"The notebook failed in (?P<place>[\w ]+): .*")
_PACKAGES = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
_LAST_LINES = 8


def diagnose(output: str, exit_code: int | None) -> Diagnosis | None:
    """``output`` is the log's end without colours, or Ray's message where there is no log."""
    chain = None if exit_code is None else last_chain(output)
    end = "\n".join(line[-1000:] for line in output.rstrip().split("\n")[-_LAST_LINES:])
    evidence = {
        "setup": output if exit_code is None else "",
        "exception": str(chain.root) if chain else "",
        "end": f"exit {exit_code}\n{end}",
    }
    for rule in _RULES:
        if match := re.search(rule.pattern, evidence[rule.evidence]):
            detail = shorten(next(filter(None, match.groups()), ""), 100)
            landmarks = {
                "exception": chain.root.line if chain else "",
                "end": end.rpartition("\n")[2],
            }
            return Diagnosis(rule.reason.format(detail), landmarks.get(rule.evidence))
    in_cell = _FAILED_CELL.search(end)
    missing = _MISSING_MODULE.search(evidence["exception"] if chain and not in_cell else end)
    if missing and missing[1] not in sys.stdlib_module_names:
        package = _PACKAGES.get(missing[1], missing[1])
        reason = (
            f"The module {missing[1]} is missing. Add its package (probably {package}), "
            "or if it is your own, upload it."
        )
        place = f"The notebook failed in {in_cell['place']}. " if in_cell else ""
        return Diagnosis(place + reason, missing[0], package)
    if in_cell:
        return Diagnosis(f"{shorten(in_cell[0], 300).rstrip('.')}.", in_cell[0])
    return _from_exception(chain, exit_code) if chain else None


def _from_exception(chain: Chain, exit_code: int | None) -> Diagnosis:
    root = chain.root
    places = [
        root.place or chain.last.place,
        root.task and f"in the task {root.task}",
        None if chain.rank is None else f"in rank {chain.rank}",
    ]
    where = ", ".join(filter(None, places))
    reason = shorten(str(root)).rstrip(".") + (f" ({where})" if where else "")
    if str(chain.last) != str(root):
        reason += f", which led to {shorten(str(chain.last), 120).rstrip('.')}"
    # Python exits with 1 at an uncaught exception, and prints little after it.
    if exit_code != 1 or chain.lines_after > 20:
        reason = f"Exited with code {exit_code}, perhaps because of {reason}"
    return Diagnosis(f"{reason}. See its traceback in the log.", root.line)
