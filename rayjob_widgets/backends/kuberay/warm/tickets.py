"""Notes on a warm cluster's RayJob, by which every kernel sees the jobs that wait for it."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

from rayjob_widgets.backends.kuberay.api.objects import Json, dig
from rayjob_widgets.backends.kuberay.submit.delivery import RENEWAL_SECONDS
from rayjob_widgets.backends.kuberay.warm.manifest import FORMAT_VERSION
from rayjob_widgets.model.status import Phase
from rayjob_widgets.tracing import ignoring

# Its kernel keeps rewriting a ticket, so the end, which any kernel may write, is a note of its own.
_TICKET, _END = "rayjob-widgets/job-", "rayjob-widgets/end-"
_LEASE = timedelta(seconds=2.5 * RENEWAL_SECONDS)


@dataclass(frozen=True)
class End:
    phase: Phase
    reason: str
    at: datetime


@dataclass(frozen=True)
class Ticket:
    uid: str
    # The job as Ray would list it, with secrets masked.
    info: Json
    # When its kernel last said that it is alive.
    renewed_at: datetime
    end: End | None = None

    @property
    def job_id(self) -> str:
        return str(self.info["submission_id"])

    def is_waiting(self, now: datetime) -> bool:
        return self.end is None and now < self.renewed_at + _LEASE


def tickets_on(rayjob: Json) -> dict[str, Ticket]:
    notes, found = dig(rayjob, "metadata", "annotations") or {}, {}
    for uid in (key.removeprefix(_TICKET) for key in notes if key.startswith(_TICKET)):
        with ignoring(ValueError, LookupError, TypeError):
            note, end = json.loads(notes[_TICKET + uid]), json.loads(notes.get(_END + uid, "null"))
            found[uid] = Ticket(
                uid,
                note["info"],
                datetime.fromisoformat(note["renewed_at"]),
                end and End(Phase(end["phase"]), end["reason"], datetime.fromisoformat(end["at"])),
            )
    return found


def has_end(rayjob: Json, uid: str) -> bool:
    return dig(rayjob, "metadata", "annotations", _END + uid) is not None


def issuing(ticket: Ticket) -> Json:
    """This and the next two return changes to the annotations."""
    note = {"info": ticket.info, "renewed_at": ticket.renewed_at.isoformat()}
    return {_TICKET + ticket.uid: json.dumps({"version": FORMAT_VERSION, **note})}


def ending(uid: str, end: End) -> Json:
    note = {"phase": end.phase, "reason": end.reason, "at": end.at.isoformat()}
    return {_END + uid: json.dumps({"version": FORMAT_VERSION, **note})}


def removing(uid: str, *, with_end: bool = False) -> Json:
    return dict.fromkeys([_TICKET + uid, *([_END + uid] if with_end else [])])
