"""Makes chosen file operations under one folder fail."""

import builtins
import errno
import io
import os

_CALLS = ("open", "stat", "listdir", "scandir", "mkdir", "replace", "unlink", "rmdir", "utime")


class DiskFaults:
    """Operations are counted from 0. `failing` has the numbers of those that fail."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.count, self.failing = str(folder), 0, range(0)
        # If set, only the operations for which it is true of the name and the path are counted.
        self.only = None
        for module, name in [(builtins, "open"), (io, "open"), *((os, name) for name in _CALLS)]:
            monkeypatch.setattr(module, name, self._guarded(name, getattr(module, name)))

    def fail(self, failing=range(10**9), only=None):
        self.count, self.failing, self.only = 0, failing, only

    def mend(self):
        self.failing = range(0)

    def _guarded(self, name, call):
        def guarded(path=".", *arguments, **options):
            is_ours = str(path).startswith(self.folder)
            if is_ours and (self.only is None or self.only(name, str(path))):
                self.count += 1
                if self.count - 1 in self.failing:
                    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE), str(path))
            return call(path, *arguments, **options)

        return guarded
