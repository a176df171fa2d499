"""What the command's exit code says. docs/reference/cli.md lists them."""

import enum

from rayjob_widgets.model import errors
from rayjob_widgets.model.status import JobStatus, Phase


class ExitCode(enum.IntEnum):
    OK = 0
    JOB_DID_NOT_SUCCEED = 1
    BAD_INPUT = 2
    NO_ACCESS = 3
    NO_SUCH_JOB = 4
    NOT_ENDED = 5
    OTHER_ERROR = 6
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def of_status(status: JobStatus) -> ExitCode:
    if status.phase.is_final:
        return ExitCode.OK if status.phase is Phase.SUCCEEDED else ExitCode.JOB_DID_NOT_SUCCEED
    return ExitCode.NO_ACCESS if status.connection_error else ExitCode.OK


def of_error(error: errors.RayJobError) -> ExitCode:
    match error:
        case errors.InvalidInputError() | errors.DuplicateJobError():
            return ExitCode.BAD_INPUT
        case errors.UnreachableError() | errors.UnauthorizedError() | errors.CertificateError():
            return ExitCode.NO_ACCESS
        case errors.JobNotFoundError():
            return ExitCode.NO_SUCH_JOB
        case errors.WaitTimeoutError() | errors.JobActiveError():
            return ExitCode.NOT_ENDED
        case _:
            return ExitCode.OTHER_ERROR
