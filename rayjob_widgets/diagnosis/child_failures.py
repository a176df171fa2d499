"""Finds a child process's own exception, where its parent says only that the child has died."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rayjob_widgets.diagnosis.drawn_tracebacks import HEADER
from rayjob_widgets.diagnosis.tracebacks import Chain, RaisedException, last_chain

_MESSENGER = re.compile(
    r"^(?:ProcessExitedException|BrokenProcessPool|CalledProcessError|EngineDeadError)\b"
    r"|root cause|(?:stack ?trace|traceback|errors?|logs?) above|background process"
    r"|(?:process|worker|child|engine).{0,60}(?:died|exited|terminated|failed to start|exit ?code)",
    re.IGNORECASE,
)
# What the other processes get when one of them is gone.
_CONSEQUENCES = {"KeyboardInterrupt", "EOFError", "BrokenPipeError", "ConnectionResetError"}
_CHILDS_FRAME = re.compile(
    r'/multiprocessing/\w+\.py", line \d+, in (?:_bootstrap|spawn_main|_main)'
)
_NUMBER = re.compile(r"(?<!pid=)(?<![\w])\d+")
_LONGEST_PREFIX, _MOST_TRACEBACKS = 200, 50


def chain_with_cause(log: str) -> Chain | None:
    """Returns the log's last chain, with the child's exception as its root if there is one."""
    own = last_chain(log)
    if own and not _is_messenger(own.root):
        return own
    chains = list(_of_children(log))
    # With no traceback of its own, the parent's lines have a prefix too.
    last = own or next((chain for chain in chains[-1:] if _is_messenger(chain.root)), None)
    causes = [chain.root for chain in chains if not _is_messenger(chain.root)]
    causes = [cause for cause in causes if cause.kind not in _CONSEQUENCES] or causes
    return replace(last, root=causes[-1]) if last and causes else own


def _is_messenger(raised: RaisedException) -> bool:
    # What became of one of Ray's own processes is found out by other means.
    is_rays = re.search(r"Actor|Ray|Worker(?:Crashed|Died)|NodeDied|Owner|Object", raised.kind)
    return not is_rays and bool(_MESSENGER.search(str(raised)[:1000]))


def _of_children(log: str) -> Iterator[Chain]:
    lines = log.split("\n")
    starts = [number for number, line in enumerate(lines) if line.rstrip().endswith(HEADER)]
    for start in starts[-_MOST_TRACEBACKS:]:
        prefix = lines[start].rstrip().removesuffix(HEADER)
        if len(prefix) > _LONGEST_PREFIX:
            continue
        # A logger's prefix has the time, which may move on.
        pattern = re.compile(r"\d+".join(map(re.escape, _NUMBER.split(prefix))))
        block = [HEADER]
        for line in lines[start + 1 :]:
            if found := pattern.match(line):
                if (text := line[found.end() :]).rstrip() == HEADER:
                    break
                block.append(text)
        traceback = "\n".join(block)
        if (prefix or _CHILDS_FRAME.search(traceback)) and (chain := last_chain(traceback)):
            yield chain
