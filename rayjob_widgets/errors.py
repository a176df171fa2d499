"""Every error that this package raises. Each message names the cause and the fix."""

import logging


class RayJobError(RuntimeError):
    """Base of all errors here. A ``RuntimeError``, like those of Ray's own client."""


class InvalidInputError(RayJobError, ValueError):
    """An argument or a file cannot be used; ``field`` names the argument."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class UnreachableError(RayJobError):
    """The cluster did not answer, or is not ready to. Trying later may work."""


class CertificateError(RayJobError):
    """The cluster's TLS certificate was not accepted."""


class UnauthorizedError(RayJobError):
    """The cluster wants a token, or refused the one that was sent."""


class SignInExpiredError(UnauthorizedError):
    """A proxy in front of the cluster answered with its sign-in page."""


class JobNotFoundError(RayJobError):
    """The cluster has no job with this id."""


class DuplicateJobError(RayJobError):
    """The cluster already has a job with this id."""


class WaitTimeoutError(RayJobError, TimeoutError):
    """The job had not ended when the time given to ``wait`` ran out."""


class NoListenerError(UnreachableError):
    """No connection was made, so the request is known not to have arrived."""


class JobActiveError(RayJobError):
    """The job has to end before this can be done."""


class LogBlockedError(RayJobError):
    """The route that gives a log's exact bytes is closed to us."""


class LogGoneError(RayJobError):
    """The cluster no longer has the log."""


def explained(error: Exception) -> RayJobError:
    """Lets a background task report a bug, where it would otherwise die unseen."""
    if isinstance(error, RayJobError):
        return error
    logging.getLogger(__name__).debug("Unexpected error", exc_info=error)
    return RayJobError(
        f"rayjob_widgets met an unexpected {type(error).__name__}. "
        "Please report it, with the DEBUG output of the rayjob_widgets logger."
    )
