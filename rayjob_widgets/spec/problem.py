"""Something that is wrong with a job before it is submitted."""

from dataclasses import dataclass
from typing import Self

from rayjob_widgets.errors import InvalidInputError


@dataclass(frozen=True)
class Problem:
    """An error stops a submit; anything else is a warning. ``field`` is the spec's."""

    message: str
    field: str | None = None
    is_error: bool = False

    @classmethod
    def _of(cls, error: InvalidInputError) -> Self:
        return cls(str(error), error.field, is_error=True)

    def __str__(self) -> str:
        return f"{'Error' if self.is_error else 'Warning'}: {self.message}"
