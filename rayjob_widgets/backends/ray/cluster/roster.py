"""Reads Ray's records of actors and tasks, and the logs of their processes."""

import re
from typing import Any
from urllib.parse import urlencode

from rayjob_widgets.backends.http.failures import RefusedRequestError
from rayjob_widgets.backends.ray.dashboard import Dashboard
from rayjob_widgets.logs.view.styles import plain
from rayjob_widgets.model.errors import LogGoneError
from rayjob_widgets.model.workers import Worker
from rayjob_widgets.spec.cluster.capacity import format_amounts

_MAX_LOG_BYTES = 2 * 1024**2
_STATES = {"PENDING_CREATION": "Starting", "DEPENDENCIES_UNREADY": "Waiting for its arguments"}
_ENDED_AS_MEANT = re.compile(
    r"all references to the actor were removed|out of scope|`?ray\.kill`?|INTENDED_USER_EXIT"
    r"|job has finished|owner has died|placement group was removed|driver exit"
)
# Ray writes these into a worker's log for its own use.
_BOOKKEEPING = re.compile(rb"^:(?:job_id|actor_name|task_name|task_attempt_\w+):.*\n", re.MULTILINE)


def actor(row: dict[str, Any]) -> Worker:
    contexts = [context for context in (row.get("death_cause") or {}).values() if context]
    messages = (
        context.get("error_message") or context.get("formatted_exception_string")
        for context in contexts
    )
    cause = plain(str(next(filter(None, messages), "")))
    is_dead = row["state"] == "DEAD"
    has_failed = is_dead and not _ENDED_AS_MEANT.search(cause)
    state = _STATES.get(row["state"], row["state"].capitalize())
    # An actor in a placement group asks for the group's resources, under long names.
    wanted = {k: v for k, v in (row.get("required_resources") or {}).items() if "_group_" not in k}
    return Worker(
        "Actor",
        str(row.get("repr_name") or row.get("name") or row["class_name"]),
        "Ended" if is_dead and not has_failed else state,
        row.get("pid") or None,
        row.get("node_id"),
        row["actor_id"],
        note=cause if has_failed else "",
        has_failed=has_failed,
        needs=format_amounts(wanted) if row["state"] == "PENDING_CREATION" else "",
        was_lost=any(context.get("reason") == "NODE_DIED" for context in contexts),
    )


def task(row: dict[str, Any], now: float) -> Worker:
    start, end = row.get("start_time_ms"), row.get("end_time_ms")
    return Worker(
        "Task",
        str(row["name"]),
        row["state"].capitalize(),
        row.get("worker_pid") or None,
        row.get("node_id"),
        row.get("actor_id"),
        seconds=max((end / 1000 if end else now) - start / 1000, 0) if start else None,
        note=plain(f"{row.get('error_type') or ''}\n{row.get('error_message') or ''}").strip(),
        has_failed=row["state"] == "FAILED",
        was_lost=row.get("error_type") == "NODE_DIED",
    )


async def log_of(dashboard: Dashboard, worker: Worker, stream: str, lines: int) -> bytes:
    has_place = worker.node_id and worker.pid
    which = (
        {"node_id": worker.node_id, "pid": worker.pid}
        if has_place
        else {"actor_id": worker.actor_id}
    )
    query = urlencode({**which, "suffix": stream, "lines": lines, "format": "text"})
    end = b""
    try:
        async with dashboard.open("GET", f"/api/v0/logs/file?{query}") as response:
            async for chunk in response.content.iter_any():
                end = (end + chunk)[-_MAX_LOG_BYTES:]
    except RefusedRequestError as error:
        if "StopAsyncIteration" not in error.text:  # Ray 2.47's answer for an empty file.
            raise LogGoneError(f"Its node does not give the log of {worker.label}.") from None
    # A cut could leave the end of a secret, which would not be recognised.
    return _BOOKKEEPING.sub(b"", end.partition(b"\n")[2] if len(end) == _MAX_LOG_BYTES else end)
