"""Pickles that load with another major version of numpy or pandas. Both ends use this."""

from __future__ import annotations

import copy
import sys
from functools import lru_cache, partial
from types import CodeType
from typing import IO, Any

import cloudpickle

# At protocol 5, numpy 2 names a module that numpy 1 lacks.
_PROTOCOL = 4
_CACHED = type(lru_cache(len))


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
        if isinstance(value, _CACHED) and value.__module__ == "__main__":  # Else it goes by name.
            return lru_cache(**value.cache_parameters()), (value.__wrapped__,)
        module = f"{type(value).__module__}."
        if module.startswith("numpy.random."):
            return _reduce_random(value) or NotImplemented
        if module.startswith("pandas."):
            return _reduce_pandas(value) or NotImplemented
        return super().reducer_override(value)


def _can_be_rebuilt(error: BaseException) -> bool:
    """Unpickling calls the class with ``args``, which fails for many a custom ``__init__``."""
    try:
        return str(copy.copy(error).args) == str(error.args)
    except Exception:
        return False


def _new_exception(kind: type[BaseException]) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins").__new__


def _reduce_pandas(value: Any) -> tuple[Any, ...] | None:
    pandas = sys.modules["pandas"]
    # pandas 2 brings pytz, and pandas 3 does not.
    if isinstance(value, pandas.DatetimeTZDtype) and (zone := getattr(value.tz, "zone", None)):
        return pandas.DatetimeTZDtype, (value.unit, zone)
    if isinstance(value, pandas.api.extensions.ExtensionArray) and hasattr(value, "_ndarray"):
        rebuild, arguments, *rest = value.__reduce_ex__(_PROTOCOL)
        # pandas 3 leaves out an empty dict of attributes, without which pandas 2 refuses it.
        if len(rest) == 1 and isinstance(state := rest[0], tuple) and len(state) == 2:
            return rebuild, arguments, (*state, {})
    return None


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
