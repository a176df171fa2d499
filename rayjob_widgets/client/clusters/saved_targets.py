"""The clusters that a console has reached before. No credentials are stored."""

import logging
from dataclasses import dataclass

from rayjob_widgets.stored_json import (
    DamagedFileError,
    StoredFileError,
    load_json,
    warn_once,
    write_json,
)
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.user_folders import data_folder

FORMAT_VERSION = 1
_MOST = 8

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedTarget:
    # A dashboard, or with a namespace, an API server.
    server: str
    namespace: str | None = None


@dataclass(frozen=True)
class _File:
    targets: list[SavedTarget]


def load() -> list[SavedTarget]:
    """Newest first."""
    return _usable() or []


def remember(target: SavedTarget) -> None:
    if (earlier := _usable()) is None:
        return
    targets = list(dict.fromkeys([target, *earlier]))[:_MOST]
    try:
        data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_json(data_folder() / "targets.json", _File(targets), FORMAT_VERSION)
    except OSError as error:
        warn_once(_logger, f"Clusters are not remembered in {data_folder()}: {error.strerror}.")


def _usable() -> list[SavedTarget] | None:
    """Returns None if the file may hold targets that writing it would lose."""
    try:
        with ignoring(DamagedFileError):
            if stored := load_json(data_folder() / "targets.json", _File, FORMAT_VERSION):
                return stored.targets
    except StoredFileError as error:
        warn_once(_logger, f"Earlier clusters are not offered. {error}")
        return None
    return []
