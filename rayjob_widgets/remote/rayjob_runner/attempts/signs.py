"""How the loss of a node shows in a job's output. A client's diagnosis reads these too."""

import re

LOST_RANK = re.compile(
    r"^Rank (\d{1,9}) was lost with its node(?: ([\w.-]{1,253}))?(?:, which ([a-z ]{1,40}),)?",
    re.MULTILINE,
)
SUPERVISOR_DIED, TRAIN_FAILED = "Job supervisor actor died", "Training failed due to"
LOST_OBJECT = re.compile(r"ObjectLostError|ObjectReconstructionFailed|ObjectFetchTimedOut")
LOST_OWNER = re.compile(r"OwnerDiedError|owner has died")
# How a process fails when another that it works with has gone.
_LOST_PEER = re.compile(
    r"(?:ActorDied|ActorUnavailable|RayActor|NodeDied|WorkerCrashed|LocalRayletDied|Preemption"
    r"|Unschedulable|DistBackend|DistNetwork|DistStore)Error|worker health check|The actor died"
    r"|Connection (?:closed|reset) by|gloo/transport|NCCL error|collective operation timeout"
)
_OWN_CAUSE = re.compile(r"low on memory|raised in its creation task|exits with an exit code")
_TERMINATED = {-15, 143}
# An output with no traceback has its last error among this many lines.
LAST_LINES = 120


def suggests_loss(error: str, exit_code: int, *more_signs: "re.Pattern[str]") -> bool:
    """Whether a lost node could explain a job's last error."""
    has_signs = any(
        sign.search(error) for sign in (_LOST_PEER, LOST_OBJECT, LOST_OWNER, *more_signs)
    )
    return not _OWN_CAUSE.search(error) and (has_signs or exit_code in _TERMINATED)
