"""Amounts of CPU, GPU and memory, as people write them."""

import re
from datetime import timedelta
from decimal import Decimal
from numbers import Real

from rayjob_widgets.formatting import shorten
from rayjob_widgets.model.errors import InvalidInputError

_QUANTITY = re.compile(
    r"\+?((?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][-+]?\d{1,2})?)\s*([A-Za-z]*)"
)
_BYTES_PER_UNIT = {"": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("i", 1024))
}
_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TIME_PART = re.compile(
    r"(\d{1,9}(?:\.\d{1,9})?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
)
_LEAST_MEMORY = 1000**2
_LARGEST = 10**20


def parse_count(value: object, field: str) -> float:
    """Read ``2``, ``"0.5"`` or ``"500m"`` as a number of CPUs, GPUs or the like."""
    match _split(value):
        case (number, ""):
            count = float(number)
        case (number, "m"):
            count = float(number / 1000)
        case _:
            raise InvalidInputError(
                f"{_quoted(value)} is not an amount. Write one such as 2, 0.5 or 500m.",
                field,
            )
    return int(count) if count.is_integer() else count


def parse_whole(value: object, field: str, least: int = 0) -> int:
    """Read a whole number that Kubernetes can store."""
    number, unit = _split(value) or (Decimal(), "?")
    if unit or number != int(number) or not least <= number < 2**31:
        raise InvalidInputError(
            f"{field} takes a whole number from {least} up, not {_quoted(value)}.", field
        )
    return int(number)


def parse_seconds(value: object, field: str, *, least: int = 0, bare_unit: str = "s") -> int:
    """Read ``"10m"``, ``"1h 30m"``, a ``timedelta``, or a number, which counts in ``bare_unit``."""
    text = value.strip().lower() if isinstance(value, str) else ""
    seconds = Decimal(-1)
    if isinstance(value, timedelta):
        seconds = Decimal(value.total_seconds())
    elif (bare := _split(value)) and not bare[1]:
        seconds = bare[0] * _SECONDS_PER_UNIT[bare_unit]
    elif text and not _TIME_PART.sub("", text):
        parts = _TIME_PART.findall(text)
        seconds = Decimal(sum(Decimal(n) * _SECONDS_PER_UNIT[unit[0]] for n, unit in parts))
    if not least <= seconds < 2**31:
        raise InvalidInputError(
            f"{_quoted(value)} is not a time{' above zero' if least else ''}. "
            "Write one such as 90s, 10m or 2h.",
            field,
        )
    return round(seconds)


def format_seconds(seconds: float) -> str:
    """Writes a time exactly, as ``parse_seconds`` reads it."""
    whole, units = round(seconds), {"h": 3600, "m": 60, "s": 1}
    return next(f"{whole // size}{unit}" for unit, size in units.items() if not whole % size)


def parse_bytes(value: object, field: str) -> int:
    """Read ``"4Gi"``, ``"4 GB"`` or a number of bytes."""
    number, unit = _split(value) or (Decimal(), "?")
    if unit == "m":
        raise InvalidInputError(
            f"{_quoted(value)} is ambiguous: to Kubernetes, m means thousandths. Write {number}Mi.",
            field,
        )
    factor = _BYTES_PER_UNIT.get(unit.lower().removesuffix("b"))
    if factor is None:
        raise InvalidInputError(
            f"{_quoted(value)} is not a size. Write one such as 4Gi or 500 MB.", field
        )
    if not unit and 0 < number < _LEAST_MEMORY:
        raise InvalidInputError(
            f"{_quoted(value)} would mean {number} bytes. "
            f"Add a unit, as in {number}Gi or {number}Mi.",
            field,
        )
    return int(number * factor)


def _split(value: object) -> tuple[Decimal, str] | None:
    if isinstance(value, str) and (match := _QUANTITY.fullmatch(value.strip())):
        number = Decimal(match[1])
        return (number, match[2]) if number < _LARGEST else None
    if isinstance(value, Real) and not isinstance(value, bool) and _is_in_range(value):
        return Decimal(repr(float(value)).removesuffix(".0")), ""
    return None


def _is_in_range(number: Real) -> bool:
    return number < _LARGEST and not number < 0


def _quoted(value: object) -> str:
    # Python refuses to print a whole number of over 4,300 digits.
    is_huge = isinstance(value, int) and abs(value) >= _LARGEST
    return "A number of over 20 digits" if is_huge else shorten(repr(value), 40)
