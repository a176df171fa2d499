"""The clusters that a console has reached before. No credentials are stored."""

from dataclasses import dataclass

from rayjob_widgets.stored_json import read_json, write_json
from rayjob_widgets.tracing import ignoring
from rayjob_widgets.user_folders import data_folder

FORMAT_VERSION = 1
_MOST = 8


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
    stored = read_json(data_folder() / "targets.json", _File, FORMAT_VERSION)
    return stored.targets if stored else []


def remember(target: SavedTarget) -> None:
    targets = list(dict.fromkeys([target, *load()]))[:_MOST]
    with ignoring(OSError):  # The run records warn of a folder that cannot be written.
        data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_json(data_folder() / "targets.json", _File(targets), FORMAT_VERSION)
