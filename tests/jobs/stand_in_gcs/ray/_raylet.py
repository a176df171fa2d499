"""Stands in for the head's memory, as the job that takes in inputs sees it. It is a folder."""

from pathlib import Path

_SCHEME = b"gcs://"


class GcsClient:
    def __init__(self, address):
        self._folder = Path(address)

    def internal_kv_get(self, key):
        return self._path(key).read_bytes() if self._path(key).exists() else None

    def internal_kv_del(self, key, _by_prefix):
        self._path(key).unlink(missing_ok=True)

    def internal_kv_keys(self, prefix):
        keys = [_SCHEME + path.name.encode() for path in self._folder.iterdir()]
        return [key for key in keys if key.startswith(prefix)]

    def _path(self, key):
        return self._folder / key.removeprefix(_SCHEME).decode()
