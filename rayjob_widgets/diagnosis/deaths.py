"""Explains a process that died without an exception, from Ray's report and its last lines."""

import re
from dataclasses import dataclass

from rayjob_widgets.diagnosis.drawn_tracebacks import HEADER
from rayjob_widgets.diagnosis.tracebacks import Chain, own_lines, users_place
from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.workers import process_label

_KINDS = {
    *("ActorDiedError", "RayActorError", "ActorUnavailableError", "WorkerCrashedError"),
    *("NodeDiedError", "OwnerDiedError"),
}
_ACCOUNT = re.compile(r"The actor died unexpectedly|exceptions\.OutOfMemoryError|low on memory")
_OUT_OF_MEMORY = re.compile(r"running low on memory|exceeds the memory usage threshold")
_NODE_MEMORY = re.compile(r"was ([\d.]{1,9}GB)(?: used)? ?/ ?([\d.]{1,9}GB)")
_WORKER_MEMORY = re.compile(r"memory used=([\d.]{1,9}GB)")
_DETAIL = re.compile(r"Worker exit detail: (.+)|The actor is dead because (?!its worker pro)(.+)")
_TIMEOUT = re.compile(
    r"Watchdog caught collective operation timeout: \w+\(.{0,100}?OpType=(\w+)"
    r".{0,200}?Timeout\(ms\)=(\d{1,12})"
)
_NATIVE_ERROR = re.compile(r"what\(\): +(.+)|((?:CUDA|NCCL) error\b.+)|(Check failed: .+)")
_CRASH = re.compile(r"Fatal Python error: (.+)|\*\*\* (SIG[A-Z]{3,6}) received")
_FRAME = re.compile(r'File "(?P<path>[^"\n]+)", line (?P<line>\d+) in')
_NOTICE = re.compile(
    r"Node ID: (?P<node>\w+) .{0,100}?Worker PID: (?P<pid>\d{1,9}) Worker exit type: .*"
)
_EXIT = re.compile(r"Worker exits with an exit code (-?\d{1,9})\.")
_DEATH_REPORT = re.compile(
    r"connection error code|[Ww]orker (?:died|exit)|(?:WORKER|ACTOR)_DIED|ACTOR_UNAVAILABLE"
)
_CONNECTION_ERROR = "connection error code"
_UNAVAILABLE = "The actor is temporarily unavailable"
_KILLED = "ended with no error: by SIGKILL, perhaps for lack of memory, or by its own os._exit"


@dataclass(frozen=True)
class Death:
    """What the driver's log says about a dead worker. ``account`` is Ray's error text."""

    account: str
    name: str | None = None
    pid: int | None = None
    actor_id: str | None = None
    node_id: str | None = None
    ip: str | None = None
    # The node is named only on a cluster of several nodes.
    node_name: str | None = None

    @property
    def may_be_for_memory(self) -> bool:
        return _CONNECTION_ERROR in self.account or bool(_OUT_OF_MEMORY.search(self.account))


def find_death(log: str, chain: Chain | None) -> Death | None:
    """Returns the worker death that ended the job, if there was one."""
    text = "\n".join(own_lines(log))
    account = text.rpartition(HEADER)[2]
    if not _ACCOUNT.search(account):
        if not (chain and chain.root.kind in _KINDS):
            return None
        account = text[text.rfind(chain.root.line) :]
    name = re.search(r"\tclass_name: (.+)|\bname=([^,\n]+),.{0,200}? pid=", account)
    pid = re.search(r"\tpid: (\d{1,9})|, pid=(\d{1,9})", account)
    actor = re.search(r"(?:\tactor_id: |The actor (?=\w+ is unavailable))(\w+)", account)
    # The exception for a task does not name its worker, but a notice of Ray's may.
    if not (pid or actor) and (notices := list(_NOTICE.finditer(log))):
        last = notices[-1]
        account += f"\n{last[0]}"
        return Death(account, pid=int(last["pid"]), node_id=last["node"], ip=_ip_in(last[0]))
    return Death(
        account,
        name and (name[1] or name[2]).removesuffix(".__init__"),
        int(pid[1] or pid[2]) if pid else None,
        actor and actor[1],
        ip=_ip_in(account),
    )


def _ip_in(account: str) -> str | None:
    found = re.search(r"(?:\tip: |\(IP: |Worker IP address: )([\w.:]{1,45})", account)
    return found[1] if found else None


def forwarded_lines(log: str, death: Death, driver_ip: str | None) -> str:
    """Returns the dead worker's lines from the driver's log.

    Pids repeat across nodes. Ray adds the address to lines from any node but the driver's.
    """
    pattern = rf"^\(.{{0,200}}?pid={death.pid}(?:, ip=([\w.:]{{1,45}}))?\) (.*)"
    lines = re.findall(pattern, log, re.MULTILINE)
    places = {ip for ip, _ in lines}
    if death.ip is None:
        wanted = places.pop() if len(places) == 1 else None
    elif death.ip in places or driver_ip not in {death.ip, None}:
        wanted = death.ip
    else:
        wanted = ""
    return "\n".join(text for ip, text in lines if ip == wanted)


def describe(death: Death, output: str, errors: str) -> str:
    """``output`` and ``errors`` are the ends of the worker's own two streams."""
    who = process_label(shorten(death.name or "A worker", 60), death.pid, death.node_name)
    if _OUT_OF_MEMORY.search(death.account):
        node, own = _NODE_MEMORY.search(death.account), _WORKER_MEMORY.search(death.account)
        figures = [
            node and f"{node[1]} of {node[2]} were in use",
            own and f"{own[1]} by this worker",
        ]
        amounts = ", ".join(filter(None, figures))
        cause = "was killed by Ray, as its node ran out of memory"
        return f"{who} {cause} ({amounts})." if amounts else f"{who} {cause}."
    if words := crash_cause(f"{output}\n{errors}"):
        return f"{who} {words}"
    detail = _DETAIL.search(death.account)
    if _CONNECTION_ERROR in death.account:
        cause = _KILLED
    elif exited := _EXIT.search(death.account):
        cause = f"exited with code {exited[1]}, as a call of sys.exit makes it"
    elif detail is None and _UNAVAILABLE in death.account:
        cause = "could no longer be reached, so its process or its node had probably ended"
    elif detail is None:
        cause = f"died: {_first_sentence(death.account.strip().rpartition('Error: ')[2])}"
    else:
        cause = f"died: {_first_sentence(detail[1] or detail[2])}"
    last = [text.strip().rpartition("\n")[2].rpartition("\r")[2] for text in (output, errors)]
    lines = " and ".join(f'"{shorten(line, 120)}"' for line in dict.fromkeys(last) if line)
    return f"{who} {cause}. It last printed {lines}." if lines else f"{who} {cause}."


def crash_cause(lines: str) -> str | None:
    """Returns the cause of death that a process's last lines show, as the end of a sentence."""
    if timeout := _TIMEOUT.search(lines):
        return (
            f"was ended by an NCCL timeout: its {timeout[1]} waited {int(timeout[2]) / 1000:g} s. "
            "Another rank had died, hung or fallen behind; see the other ranks' logs."
        )
    crash, error = _CRASH.findall(lines), _NATIVE_ERROR.search(lines)
    if not (crash or error):
        return None
    place = users_place(list(_FRAME.finditer(lines.rpartition("Fatal Python error")[2]))[::-1])
    what = next(filter(None, error.groups() if error else crash[-1]))
    crashed = f"crashed: {shorten(what).rstrip('.')}"
    return f"{crashed} ({place})." if place else f"{crashed}."


def reports_a_death(account: str) -> bool:
    return bool(_DEATH_REPORT.search(account))


def summary_of(account: str) -> str:
    """One line for a failed actor or task, from Ray's record of it."""
    if _OUT_OF_MEMORY.search(account):
        return "Killed by Ray, as its node ran out of memory"
    if exited := _EXIT.search(account):
        return f"Its process exited with code {exited[1]}"
    if _UNAVAILABLE in account:
        return "Its actor could no longer be reached"
    if _CONNECTION_ERROR not in account and (detail := _DETAIL.search(account)):
        return _first_sentence(detail[1] or detail[2])
    if reports_a_death(account):
        return "Its process was killed, or crashed"
    return shorten(account.strip().rpartition("\n")[2])


def _first_sentence(text: str) -> str:
    return shorten(re.split(r"\. |\n", text, maxsplit=1)[0]).rstrip(".")
