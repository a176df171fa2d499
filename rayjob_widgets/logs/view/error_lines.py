"""Finds the rows of a log that report an error."""

from collections.abc import Iterable, Iterator

import regex

from rayjob_widgets.logs.view.worker_lines import WORKER_NAME

_FRAME = r'\s File ".*", line \d'
ERROR = regex.compile(
    "|".join(
        [
            r"Traceback \(most|Error\b|Exception\b|KeyboardInterrupt",
            _FRAME,
            r"\b(?:ERROR|FATAL|CRITICAL|Killed|FAILED|Aborted)\b",
            r"\b(?:OOM(?:Killed)?|SIG(?:SEGV|ABRT|KILL|BUS))\b",
            # "error" is also the name of a metric, which a number follows.
            r"(?i:(?<![\w/.-])(?:error|fatal)"
            r"(?![\w/-]|\.\w|[\"']?\s*[=:]?\s*(?:\d*\.\d|nan\b)| rate))",
            r"Segmentation fault|Bus error|Illegal instruction|core dumped",
            r"[Oo]ut of memory|panicked at|^[EF]\d{4} \d\d:",
            r"NCCL WARN|Check failed|terminate called|[Aa]ssertion .{0,300}failed",
            r"not found$|can't open file|No such file or directory|Permission denied|No space left",
        ]
    ),
    regex.MULTILINE,
)
_PREFIX = regex.compile(rf"^(?:{WORKER_NAME} |\[rank ?\d+\]:? )*")
_FRAME_ROW = regex.compile(_FRAME)


def error_rows(texts: Iterable[str]) -> Iterator[bool]:
    """Yields whether each row reports an error, or is a source line of a traceback."""
    is_under_frame = False
    for text in texts:
        is_source = is_under_frame and _PREFIX.sub("", text).startswith("    ")
        is_error = is_source or bool(ERROR.search(text))
        is_under_frame = is_source or (is_error and bool(_FRAME_ROW.search(text)))
        yield is_error
