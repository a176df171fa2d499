"""Says in one line why a job failed, and what to do next."""

import re
import sys
from dataclasses import dataclass

from rayjob_widgets.diagnosis import deaths, node_loss, shell_failures
from rayjob_widgets.diagnosis.child_failures import chain_with_cause
from rayjob_widgets.diagnosis.drawn_tracebacks import HEADER
from rayjob_widgets.diagnosis.rules import Diagnosis, Rule, first_reason
from rayjob_widgets.diagnosis.setup_failures import setup_failure
from rayjob_widgets.diagnosis.tracebacks import Chain, failed_rank, own_lines
from rayjob_widgets.formatting import shorten

__all__ = ["Diagnosis", "Evidence", "diagnose"]

_IN_JOB_FOLDER = r"(?:[^\s'\"]{0,300}?(?:/_ray_pkg_\w+|/rayjob_widgets/\w+/work)/)?"
_LAST_LINES_RULES = (
    Rule(
        r"This code was pickled by Python ([\d.]+, and the job has Python \d+\.\d+)",
        "The code is from Python {0}. Use a kernel or a cluster image of the other's version.",
    ),
    Rule(
        r"cluster was started with:\s+Ray: (\S+)\s+Python: (\S+)\s+This process .*\s+"
        r"Ray: (\S+)\s+Python: (\S+)",
        "Version mismatch: the cluster has Ray {0} and Python {1}, and the job has Ray {2} and "
        "Python {3}. Give the job's environment the cluster's versions.",
    ),
    Rule(
        r"^(\S{1,200}): \d+: (?:set: Illegal option -o pipefail|Bad substitution)\Z",
        "{0} is written for bash, and was run by sh. Start it with bash.",
    ),
    Rule(
        rf"can't open file '{_IN_JOB_FOLDER}(.+)': \[Errno 2\]",
        "The script {0} was not found. Check its name, and that its folder is uploaded.",
    ),
)
_EXCEPTION_RULES = (
    Rule(
        r"Failed to merge the Job's runtime env",
        "The job and ray.init() set the same part of runtime_env. Remove it from one, or set the "
        "variable RAY_OVERRIDE_JOB_RUNTIME_ENV=1.",
    ),
)
_MISSING_MODULE = re.compile(r"No module named '?([A-Za-z_][\w.]*)'?\)?(?:$|;)", re.MULTILINE)
_MISSING_NAME = re.compile(r"cannot import name '(\w+)' from '([\w.]+)'")
_MISSING_FILE = re.compile(
    r"(?i)no such file|not ?found|not exist|can(?:no|')t (?:open|find)|unable to (?:open|find)"
    r"|could ?n[o']t (?:open|find)|failed to open"
)
_PATH = re.compile(rf"""(['"]){_IN_JOB_FOLDER}([^'"\n]+)\1|{_IN_JOB_FOLDER}([^\s'":,()]*[./]\w+)""")
_WRITING = re.compile(
    r"""^    .*(?:["'][wax][bt]?["']|\b(?:save\w*|to_(?:csv|parquet|pickle)|write_\w+)\()""",
    re.MULTILINE,
)
_FAILED_CELL = re.compile(r"The notebook failed in (?P<place>[\w ]+): .*")
_TORCHRUN_SIGNAL = re.compile(r"traceback : Signal (\d{1,2}) ")
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 9: "SIGKILL", 11: "SIGSEGV"}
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
_LAST_LINES, _CRASH_LINES = 8, 120
_TIMED_OUT = 124


@dataclass(frozen=True)
class Evidence:
    output: str
    exit_code: int | None
    chain: Chain | None
    # The last lines of the driver, or of the rank that failed.
    end: str
    had_spare_memory: bool = False

    @classmethod
    def of(cls, output: str, exit_code: int | None) -> "Evidence":
        """``output`` is the log's end, or else Ray's message, without colours or the echo."""
        if exit_code is None:
            return cls(output, None, None, "")
        is_rank = failed_rank(output) is not None
        lines = own_lines(output) if is_rank else output.rstrip().split("\n")
        end = "\n".join(line[-1000:] for line in lines[-_LAST_LINES:])
        return cls(output, exit_code, chain_with_cause(output), end)

    @property
    def death(self) -> deaths.Death | None:
        """The death of a Ray worker, if that is what ended the job."""
        return deaths.find_death(self.output, self.chain) if self.exit_code == 1 else None

    @property
    def signs_of_a_lost_node(self) -> node_loss.LossSigns | None:
        return node_loss.find_signs(self.output, self.exit_code, self.chain)

    @property
    def signal(self) -> str | None:
        """The signal that ended the command, or one of torchrun's ranks."""
        code = self.exit_code or 0
        if code == 1 and (found := _TORCHRUN_SIGNAL.findall(self.output[-2000:])):
            return _SIGNALS.get(int(found[-1]))
        return _SIGNALS.get(code - 128 if code > 0 else -code)

    @property
    def missing_module(self) -> str | None:
        found = _MISSING_MODULE.search(self._cause)
        is_an_error = self.fatal_chain or re.match(r"\S*python[\d.]*: |The notebook", self._cause)
        return found[1] if found and is_an_error else None

    @property
    def missing_submodule(self) -> str | None:
        """What ``from package import name`` lacked, in case that is a module."""
        found = _MISSING_NAME.search(self._cause)
        return f"{found[2]}.{found[1]}" if found else None

    @property
    def missing_paths(self) -> list[str]:
        lines = filter(_MISSING_FILE.search, self._cause[:2000].split("\n"))
        return [found[2] or found[3] for line in lines for found in _PATH.finditer(line)][:20]

    @property
    def was_writing(self) -> bool:
        """Whether the last traceback's source lines write a file."""
        return bool(self.chain and _WRITING.search(self.output.rpartition(HEADER)[2][:5000]))

    @property
    def last_line(self) -> str:
        return self.end.rpartition("\n")[2]

    @property
    def fatal_chain(self) -> Chain | None:
        """Python exits with 1 at an uncaught exception, and prints little after it."""
        is_fatal = self.chain and self.exit_code == 1 and self.chain.is_near_the_end
        return self.chain if is_fatal else None

    @property
    def _cause(self) -> str:
        """The text of the final error. An earlier one, such as a failed import, may be handled."""
        if in_cell := _FAILED_CELL.search(self.end):
            return in_cell[0]
        return str(self.fatal_chain.root) if self.fatal_chain else self.last_line


def diagnose(evidence: Evidence) -> Diagnosis | None:
    chain, end = evidence.chain, evidence.end
    if evidence.exit_code is None:
        return Diagnosis(reason) if (reason := setup_failure(evidence.output)) else None
    if evidence.signal:
        return Diagnosis(_from_signal(evidence), evidence.last_line)
    if reason := first_reason(_LAST_LINES_RULES, end):
        return Diagnosis(reason, evidence.last_line)
    if chain and (reason := first_reason(_EXCEPTION_RULES, str(chain.root))):
        return Diagnosis(reason, chain.root.line)
    # The shell reports its own errors with these codes, except for a file that it cannot source.
    is_the_shells = evidence.exit_code in {126, 127} or re.search(
        r"(?:source|\.): \S+: ", end[-300:]
    )
    if is_the_shells and (found := shell_failures.shell_failure(end)):
        return found
    if evidence.exit_code == _TIMED_OUT:
        return Diagnosis("Exited with code 124, probably as the timeout command's time was up.")
    return _from_python(evidence)


def _from_signal(evidence: Evidence) -> str:
    rank, code = failed_rank(evidence.output), evidence.exit_code
    is_a_rank = rank is not None or code == 1
    who = f"Rank {rank}" if rank is not None else "A rank" if is_a_rank else "The command"
    if evidence.signal == "SIGKILL":
        start = f"{who} was killed" if is_a_rank else f"Killed (exit code {code})"
        if evidence.had_spare_memory and not is_a_rank:
            return f"{start}, probably by a person or another program, and not for memory."
        return f"{start}, probably for lack of memory. Use less, or a larger node."
    cause = deaths.crash_cause("\n".join(own_lines(evidence.output)[-_CRASH_LINES:]))
    reason = f"{who} {cause or f'crashed with {evidence.signal}, in native code.'}"
    if evidence.signal == "SIGBUS":
        reason += " That is often a /dev/shm that is too small."
    return reason


def _from_python(evidence: Evidence) -> Diagnosis | None:
    in_cell, module = _FAILED_CELL.search(evidence.end), evidence.missing_module
    if module and "." not in module and module[0] != "_" and module not in sys.stdlib_module_names:
        package = _PACKAGES.get(module, module)
        is_sure = in_cell or not (evidence.chain and evidence.chain.lines_after)
        doubt = "" if is_sure else ", which is probably the cause"
        reason = (
            f"The module {module} is missing{doubt}. "
            f"Add its package (probably {package}), or if it is your own, upload it."
        )
        place = f"The notebook failed in {in_cell['place']}. " if in_cell else ""
        return Diagnosis(place + reason, "No module named", package)
    if in_cell:
        return Diagnosis(f"{shorten(in_cell[0], 300).rstrip('.')}.", in_cell[0])
    return _from_exception(evidence.chain, evidence) if evidence.chain else None


def _from_exception(chain: Chain, evidence: Evidence) -> Diagnosis:
    root = chain.root
    places = [
        root.place or chain.last.place,
        root.task and f"in the task {root.task}",
        None if chain.rank is None else f"in rank {chain.rank}",
        f"the first of {chain.group_size} exceptions" if chain.group_size > 1 else None,
    ]
    where = ", ".join(filter(None, places))
    reason = shorten(str(root)).rstrip(".") + (f" ({where})" if where else "")
    if str(chain.last) != str(root):
        reason += f", which led to {shorten(str(chain.last), 120).rstrip('.')}"
    if evidence.fatal_chain:
        return Diagnosis(f"{reason}. See its traceback in the log.", root.line)
    last = f' Its last line is "{shorten(evidence.last_line, 120)}".' if chain.lines_after else ""
    return Diagnosis(
        f"Exited with code {evidence.exit_code}, perhaps because of {reason}.{last}", root.line
    )
