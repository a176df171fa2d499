"""Every error that this package raises. Each message names the cause and the fix."""


class RayJobError(RuntimeError):
    """Base of all errors here. A ``RuntimeError``, like those of Ray's own client.

    Example:
        >>> try:
        ...     client.submit(spec)
        ... except RayJobError as error:
        ...     print(error)
    """

    # Set by a back end that knows that the submit which failed has left no job.
    left_no_job = False


class InvalidInputError(RayJobError, ValueError):
    """An argument or a file cannot be used; ``field`` names the argument.

    Example:
        >>> try:
        ...     JobSpec("python train.py", memory="lots")
        ... except InvalidInputError as error:
        ...     print(error.field)
    """

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class UnreachableError(RayJobError):
    """The cluster did not answer, or is not ready to. Trying later may work.

    Example:
        >>> try:
        ...     jobs = client.jobs()
        ... except UnreachableError:
        ...     jobs = history()
    """


class CertificateError(RayJobError):
    """The cluster's TLS certificate was not accepted.

    Example:
        >>> try:
        ...     client.jobs()
        ... except CertificateError:
        ...     client = RayJobClient(address, verify="ca.pem")
    """


class UnauthorizedError(RayJobError):
    """The cluster wants a token, or refused the one that was sent.

    Example:
        >>> try:
        ...     client.jobs()
        ... except UnauthorizedError:
        ...     client = RayJobClient(address, token=getpass())
    """


class SignInExpiredError(UnauthorizedError):
    """A proxy in front of the cluster answered with its sign-in page.

    Example:
        >>> try:
        ...     client.jobs()
        ... except SignInExpiredError:
        ...     client = KubeRayClient(token=getpass())
    """


class JobNotFoundError(RayJobError):
    """The cluster has no job with this id.

    Example:
        >>> try:
        ...     job = client.job("nightly")
        ... except JobNotFoundError:
        ...     job = client.submit(spec)
    """


class DuplicateJobError(RayJobError):
    """The cluster already has a job with this id.

    Example:
        >>> try:
        ...     job = client.submit(spec)
        ... except DuplicateJobError:
        ...     job = client.job(spec.submission_id)
    """


class WaitTimeoutError(RayJobError, TimeoutError):
    """The job had not ended when the time given to ``wait`` ran out.

    Example:
        >>> try:
        ...     job.wait(timeout=600)
        ... except WaitTimeoutError:
        ...     job.stop()
    """


class NoListenerError(UnreachableError):
    """No connection was made, so the request is known not to have arrived."""


class LocalRayEndedError(NoListenerError):
    """A local cluster of this process has ended, and the message says why."""


# A request that fails with one of these has changed nothing.
TURNED_AWAY = (NoListenerError, CertificateError, UnauthorizedError)


class JobLostError(JobNotFoundError):
    """The job is gone for a known cause, which the message names."""


class JobActiveError(RayJobError):
    """The job has to end before this can be done."""


class LogBlockedError(RayJobError):
    """The route that gives a log's exact bytes is closed to us."""


class LogGoneError(RayJobError):
    """The cluster no longer has the log, or the runner's files."""


class NoSuchFileError(LogGoneError):
    """The job's node answers, and does not have this file."""


class FilesGoneError(LogGoneError):
    """Output files went with their cluster before they were fetched."""


class UnreadableReportError(RayJobError):
    """What a job's runner has written cannot be used."""


class DiskError(RayJobError):
    """A file cannot be written on this machine."""


class FilesInTheWayError(InvalidInputError):
    """A download would replace files of other content."""


class UploadGoneError(InvalidInputError):
    """The cluster no longer has the files with which a job is to run again."""
