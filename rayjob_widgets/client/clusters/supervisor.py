"""A script that runs ``ray start`` and leaves nothing behind once its owner is gone.

It is a process of its own because a killed kernel cannot clean up. Its arguments go to Ray.
"""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36
# Ray's socket paths add about 65 bytes to this folder's, and may not pass 103.
_LONGEST_TEMP_FOLDER = 20
# JupyterLab installs this optional package of jsonschema's, whose import takes seconds. Each of
# an older Ray's dozen processes would pay that, and the dashboard would miss its time limit.
_SLOW_MODULE = "rfc3987_syntax"
_HIDDEN_FROM_RAY = """\
import importlib, os, sys
if os.environ.get("HOME") == {home!r}:
    raise ImportError("Ray's own processes do without this module.")
sys.path.remove(os.path.dirname(__file__))
del sys.modules[__name__]
importlib.import_module(__name__)
"""


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if sys.platform == "linux":
        # Orphans become our children, so that even a job's daemons can be found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    is_short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER
    folder = Path(tempfile.mkdtemp(prefix="rjw-", dir=None if is_short else "/tmp"))
    try:
        _wait_for_owner_or_ray(_start_ray(folder))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_descendants()
        _print_last_words(folder)
        shutil.rmtree(folder, ignore_errors=True)


def _start_ray(folder: Path) -> subprocess.Popen[bytes]:
    home = folder / "home"
    home.mkdir()
    # Without this file the dashboard calls cloud metadata addresses, even with stats off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (folder / "hidden").mkdir()
    (folder / f"hidden/{_SLOW_MODULE}.py").write_text(_HIDDEN_FROM_RAY.format(home=str(home)))
    path = os.pathsep.join(filter(None, [str(folder / "hidden"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"]
    command += ["--disable-usage-stats", "--include-dashboard=true", "--dashboard-host=127.0.0.1"]
    command += ["--min-worker-port=0", "--max-worker-port=0", f"--temp-dir={folder}"]
    return subprocess.Popen(
        [*command, *sys.argv[1:]],
        cwd=home,
        env={**os.environ, "HOME": str(home), "PYTHONPATH": path},
        stdin=subprocess.DEVNULL,
    )


def _wait_for_owner_or_ray(ray: subprocess.Popen[bytes]) -> None:
    """The owner's end closes our input, unless a forked child of its holds the pipe."""
    owner = os.getppid()
    while os.getppid() == owner and not select.select([sys.stdin], [], [], 0.5)[0]:
        while (ended := os.waitpid(-1, os.WNOHANG))[0] != 0:  # Also reaps adopted orphans.
            if ended[0] == ray.pid:
                if (code := os.waitstatus_to_exitcode(ended[1])) < 0:
                    print(f"\nray [exit code={code}]", flush=True)  # As Ray lists its own.
                return


def _print_last_words(folder: Path) -> None:
    """``ray start`` reports only that a process has ended. The cause is in that one's log."""
    for name in ("raylet.err", "gcs_server.err"):
        with suppress(OSError):
            text = (folder / "session_latest/logs" / name).read_text(errors="replace")
            print(
                *[line for line in text.splitlines() if "Check failed" in line][:3],
                sep="\n",
                flush=True,
            )


def _kill_descendants() -> None:
    for _ in range(5):  # One may be forking as it is killed.
        descendants = psutil.Process().children(recursive=True)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=2)


if __name__ == "__main__":
    main()
