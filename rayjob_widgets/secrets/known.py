"""The secrets that this process has met, for text that is about no job in particular."""

from collections import OrderedDict
from collections.abc import Iterable

_MOST_SECRETS = 2000

# The one that was met longest ago comes first. Each step on it is atomic, so it needs no lock.
_known: OrderedDict[str, None] = OrderedDict()


def remember_secrets(secrets: Iterable[str | None]) -> None:
    for secret in filter(None, secrets):
        _known.pop(secret, None)
        _known[secret] = None
        if len(_known) > _MOST_SECRETS:
            _known.popitem(last=False)


def known_secrets() -> list[str]:
    return list(_known)
