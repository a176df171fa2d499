"""Pickles that load with another major version of numpy or pandas. Both ends use this."""

from __future__ import annotations

import copy
import sys
from functools import partial
from types import CodeType
from typing import IO, Any

import cloudpickle

# At protocol 5, numpy 2 names a module that numpy 1 lacks.
_PROTOCOL = 4


class PortablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, _PROTOCOL)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException) and not _can_be_rebuilt(value):
            return _new_exception(type(value)), (type(value), *value.args), vars(value)
        if isinstance(value, CodeType):
            # Later cloudpickles drop the file's name, by which a traceback finds its lines.
            rebuild, fields = self.dispatch_table[CodeType](value)
            return rebuild, tuple(value.co_filename if f == "<dynamic-code>" else f for f in fields)
        if type(value).__module__.startswith("numpy.random"):
            return _reduce_random(value) or NotImplemented
        return super().reducer_override(value)


def _can_be_rebuilt(error: BaseException) -> bool:
    """Unpickling calls the class with ``args``, which fails for many a custom ``__init__``."""
    try:
        return str(copy.copy(error).args) == str(error.args)
    except Exception:
        return False


def _new_exception(kind: type[BaseException]) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins").__new__


def _reduce_random(value: Any) -> tuple[Any, ...] | None:
    random = sys.modules["numpy.random"]
    if isinstance(value, random.Generator):
        return random.Generator, (value.bit_generator,)
    if isinstance(value, random.BitGenerator):
        seeds = getattr(value, "seed_seq", None)
        return type(value), (seeds,) * isinstance(seeds, random.SeedSequence), value.state
    if isinstance(value, random.SeedSequence):
        return partial(random.SeedSequence, **value.state), ()
    if (
        isinstance(value, random.RandomState)
        and value.get_state(False)["bit_generator"] == "MT19937"
    ):
        return random.RandomState, (), value.get_state(False)
    return None
