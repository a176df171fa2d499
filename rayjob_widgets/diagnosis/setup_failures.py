"""Says why a job's environment could not be set up, from Ray's message."""

import re

from rayjob_widgets.diagnosis.rules import Rule, first_reason
from rayjob_widgets.formatting import shorten

# These causes also make a build fail, so they are checked before build failures.
_CERTAIN = (
    Rule(
        r"No space left on device|Disk quota exceeded",
        "The node's disk filled up while the packages were installed. Install fewer, put the "
        "large ones in the cluster's image, or give the node more disk.",
    ),
    Rule(
        r"Changing the ray version is not allowed:\s+current version: ([\w.+]+),\s+"
        r"expect version: ([\w.+]+)",
        "The packages bring Ray {0}, and the cluster has Ray {1}. Remove ray from them, or take "
        "versions of the others that allow the cluster's.",
    ),
)
_INDEX_RULES = (
    Rule(
        r"User for \S+:|401 (?:Client )?Error|40[13] (?:Unauthorized|Forbidden)|HTTP error 40[13]",
        "The package index wants a password, or refused it. "
        "Give its URL as https://user:password@host/simple.",
    ),
    Rule(
        r"CERTIFICATE_VERIFY_FAILED|not a trusted or secure host|invalid peer certificate",
        "The package index is not trusted. Add its host to the trusted hosts.",
    ),
    Rule(
        r"NewConnectionError|ConnectTimeoutError|ReadTimeoutError|ProxyError|NameResolutionError"
        r"|Connection refused|dns error",
        "The cluster cannot reach the package index. Check its URL, or give one that it can reach.",
    ),
    Rule(
        r"No matching distribution found for (\S+)|Because (\S+) was not found",
        "The package index has no {0} for the cluster's Python. "
        "Check its name and version, and the index.",
    ),
    Rule(
        r"ResolutionImpossible|No solution found",
        "The packages ask for versions that conflict. The full message lists them; loosen one.",
    ),
    Rule(
        r"within the timeout of (\d+)",
        "Setting up took over {0} s, probably for a slow or silent package index. Check it, or "
        'raise runtime_env["config"]["setup_timeout_seconds"].',
    ),
)
RULES = _CERTAIN + _INDEX_RULES
_BUILD_FAILED = re.compile(
    r"(?:requirements to build \w+|Preparing (?:\w+ )?metadata \S+|Building (?:wheel|editable) for "
    r"\S+ \S+|setup\.py \w+) did not run successfully|metadata-generation-failed"
    r"|Failed to (?:download and )?build |Failed building wheel"
)
# pip and uv name the package in one of these ways, of which the first is the surest.
_BUILT = (
    r"Failed to (?:download and )?build [`'](?:file://\S*/)?([\w.-]+)",
    r"Failed building wheel for ([\w.-]+)",
    r"/pip-install-[^/\s]+/([\w.-]+)_[0-9a-f]{32}",
    r"(?:Collecting|Processing|Obtaining) (?:\S*/)?([\w.-]+)",
)
_ERROR = re.compile(
    r"^[ \t│]*(\w*(?:Error|Exception): .+|error: (?!subprocess-|metadata-|failed-wheel).+)",
    re.MULTILINE,
)


def setup_failure(message: str) -> str | None:
    return (
        first_reason(_CERTAIN, message)
        or _build_failure(message)
        or first_reason(_INDEX_RULES, message)
    )


def _build_failure(message: str) -> str | None:
    if not (failed := _BUILD_FAILED.search(message)):
        return None
    # The build's tools come from the index too, so the index may be what failed.
    if "build dependencies did not run" in message or "Failed to resolve requirements" in message:
        return None
    names = (re.findall(pattern, message) for pattern in _BUILT)
    package = shorten(next(filter(None, names), ["PACKAGE"])[-1], 60)
    subject = "A package" if package == "PACKAGE" else package
    if missing := re.search(r"No module named '([\w.]{1,60})'", message[failed.start() :]):
        return (
            f"{subject} failed to build, as its build imports {missing[1]}, and builds do not see "
            "the other packages. List a prebuilt wheel's URL in its place, use an image that has "
            f"it, or begin the command with: pip install --no-build-isolation {package} &&"
        )
    error = _ERROR.search(message, failed.start())
    cause = f": {shorten(error[1]).rstrip('.')}" if error else ""
    return (
        f"{subject} failed to build{cause}. Take a version that has a wheel for the cluster's "
        "Python, or use an image that has it."
    )
