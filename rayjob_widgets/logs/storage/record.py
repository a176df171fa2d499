"""``job.json``, the description that is stored beside a saved log."""

import json
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from rayjob_widgets.status import JobStatus, Phase

FORMAT_VERSION = 1
_TIMES = ("started_at", "ended_at", "seen_at")


@dataclass(frozen=True)
class Record:
    status: JobStatus
    # The log's final size, once all of it was read.
    complete_size: int | None = None
    # False once bytes came from a source that changes line endings.
    is_exact: bool = True
    # The cluster ended with its owner, so it is no use waiting for it to return.
    is_ephemeral: bool = False
    # The latest of a RayJob's attempts, and where in the log it begins.
    attempt: str | None = None
    attempt_offset: int = 0

    def to_json(self) -> str:
        fields = asdict(replace(self, status=replace(self.status, raw=dict(self.status.raw))))
        del fields["status"]["connection_error"], fields["status"]["is_saved_copy"]
        return json.dumps({"version": FORMAT_VERSION, **fields}, default=datetime.isoformat)

    @classmethod
    def from_json(cls, text: str) -> "Record | None":
        """Read a record. A damaged one, or one of a later version, gives None."""
        try:
            fields = json.loads(text)
            if fields.pop("version") != FORMAT_VERSION:
                return None
            status = fields.pop("status")
            status |= {key: status[key] and datetime.fromisoformat(status[key]) for key in _TIMES}
            status |= {"phase": Phase(status["phase"]), "is_saved_copy": True}
            return cls(JobStatus(**status), **fields)
        except (ValueError, LookupError, TypeError, AttributeError):
            return None
