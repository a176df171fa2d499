"""Job ids: readable ones of our own, and a check on those that users give."""

import re
import secrets

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError

# Ray puts the id in file names, which hold 255 bytes with its prefixes.
_MAX_ID_BYTES = 200
# Ray also puts it unescaped in URLs: deleting "a?b" would delete job "a".
_MISHANDLED = re.compile(r"[/\\?#%{}\x00-\x1f\x7f\ud800-\udfff]")
_SCRIPT = re.compile(r"(?:^|[\s/'\"])([\w-]+)\.(?:py|sh)\b|\s-m\s+([\w.]+)")


def check_job_id(job_id: object, field: str = "job_id") -> str:
    if not isinstance(job_id, str) or not job_id.strip("."):
        problem = "is not a name"
    elif character := _MISHANDLED.search(job_id):
        problem = f"holds {character[0]!r}, which Ray mishandles"
    elif job_id != job_id.strip():
        problem = "starts or ends with a space"
    elif len(job_id.encode()) > _MAX_ID_BYTES:
        problem = f"is longer than {_MAX_ID_BYTES} bytes"
    else:
        return job_id
    raise InvalidInputError(
        f"The job id {shorten(repr(job_id), 60)} {problem}. "
        "Use a short one of letters, digits, '-' and '_'.",
        field,
    )


def name_in_command(command: str) -> str | None:
    script = _SCRIPT.search(command)
    return script and (script[1] or script[2])


def new_job_id(name: str | None, entrypoint: str) -> str:
    """Make an id such as ``train-4f2a9c`` from the job's name, or else from its script's."""
    name = name or name_in_command(entrypoint)
    slug = re.sub(r"[^a-z0-9]+", "-", (name or "").lower())[:32].strip("-")
    return f"{slug or 'job'}-{secrets.token_hex(3)}"
