"""Jobs whose output and end a test controls."""

import re
import shlex
import shutil
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path

from rayjob_widgets import JobSpec, Phase
from rayjob_widgets.model.errors import FilesGoneError
from rayjob_widgets.remote.rayjob_runner.protocol import QUIET_VARIABLE
from tests.support.waiting import wait_until

SCRIPTS = Path(__file__).parent.parent / "jobs"
# Ray's own lines. The second may come after the job's output.
_RAY_LINES = re.compile(
    r"\d{4}-.{0,80}Runtime env is setting up\.\n|Running entrypoint for job .*\n"
)


def python(code):
    """An entrypoint, on one line, that runs `code`."""
    return f"python -c {shlex.quote(f'exec({textwrap.dedent(code)!r})')}"


def own_output(log):
    return _RAY_LINES.sub("", log)


def wait_for_output(job, text):
    """Ray's lines do not count: they quote the entrypoint, whose paths may hold any word."""
    wait_until(lambda: text in own_output(job.logs()))


def running(job):
    """Its status, once it runs."""
    return wait_until(lambda: (status := job.status()).phase is Phase.RUNNING and status)


class Puppet:
    """A job that prints the bytes that it is told to, until it is told to end."""

    def __init__(self, folder):
        self._feed = Path(folder) / "feed"
        self._feed.touch()
        self.entrypoint = shlex.join(["python", str(SCRIPTS / "puppet.py"), str(self._feed)])

    def say(self, output):
        with self._feed.open("ab") as feed:
            feed.write(output.encode() if isinstance(output, str) else output)

    def end(self, code=0):
        draft = self._feed.with_suffix(".draft")
        draft.write_text(str(code))
        draft.replace(self._feed.with_suffix(".end"))


def numbered(start, stop):
    return "".join(f"line {number}\n" for number in range(start, stop))


def fit_spec(folder, **fields):
    """A spec that runs a copy of jobs/fit.py from `folder`."""
    Path(folder).mkdir(exist_ok=True)
    shutil.copy(SCRIPTS / "fit.py", folder)
    return JobSpec("python fit.py --lr {lr}", working_dir=str(folder), **fields)


class Gate:
    """Holds the runs of jobs/fit.py that were given its `env`."""

    def __init__(self, folder):
        self.folder, self.env = folder, {"GATE": str(folder)}

    def started(self):
        return sorted(float(path.name.split()[1]) for path in self.folder.glob("started *"))

    def open(self):
        (self.folder / "open").touch()


def resumable_spec(folder, gate, command="python resumable.py", env=None, **fields):
    """A spec that runs a copy of jobs/resumable.py, whose checkpoints are kept within a second."""
    Path(folder).mkdir(exist_ok=True)
    shutil.copy(SCRIPTS / "resumable.py", folder)
    env = {**gate.env, QUIET_VARIABLE: "0.5", **(env or {})}
    return JobSpec(command, working_dir=str(folder), env=env, **{"checkpoints": "ckpt", **fields})


def checkpoint_of(job):
    """The text of each file in its checkpoint, or None if it has none."""
    with tempfile.TemporaryDirectory() as folder, suppress(FilesGoneError):
        top = job.download(folder, checkpoint=True)
        files = filter(Path.is_file, top.rglob("*"))
        return {str(path.relative_to(top)): path.read_text() for path in files}
    return None


def wait_for_checkpoint(job, files):
    wait_until(lambda: checkpoint_of(job) == files)
