"""Something that is wrong with a job before it is submitted."""

from dataclasses import dataclass

from rayjob_widgets.model.errors import InvalidInputError


@dataclass(frozen=True)
class Problem:
    """Something that ``JobSpec.check`` found.

    Attributes:
        message: What is wrong, and how to fix it.
        field: The ``JobSpec`` argument that it concerns, if there is one.
        is_error: True if ``submit`` would refuse the job, and False for a warning.

    Example:
        >>> for problem in JobSpec("python trian.py", working_dir=".").check():
        ...     print(problem)
    """

    message: str
    field: str | None = None
    is_error: bool = False

    def __str__(self) -> str:
        return f"{'Error' if self.is_error else 'Warning'}: {self.message}"


def as_problem(error: InvalidInputError) -> Problem:
    return Problem(str(error), error.field, is_error=True)


def refuse_errors(problems: list[Problem]) -> list[Problem]:
    """Raises the first error. With none, it returns the problems, which are all warnings."""
    for problem in problems:
        if problem.is_error:
            raise InvalidInputError(problem.message, problem.field)
    return problems
