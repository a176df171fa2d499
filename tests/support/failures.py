"""Jobs that fail, each with the start of the reason that it must be given."""

from dataclasses import dataclass, field

import rayjob_widgets as rw
from tests.support.files import write_files
from tests.support.jobs import python

_FILES = {
    ".gitignore": "config.py\nscripts/\n*.csv\n",
    "config.py": "",
    "scripts/main.py": "print('ran')",
    "data/train.csv": "a,b\n",
    "lib/helpers.py": "",
    "env.sh": "export A=1\n",
    "plain.sh": "#!/bin/sh\n",
    "windows.sh": "#!/bin/sh\r\necho\r\n",
    "env_windows.sh": "#!/usr/bin/env sh\r\necho\r\n",
    "odd.sh": "#!/opt/rjw/python\n",
    "train.py": "print('ran')",
}


@dataclass(frozen=True)
class Failure:
    reason: str
    command: str = "python main.py"
    # The text of main.py.
    code: str = ""
    fields: dict = field(default_factory=dict)

    def spec(self, folder):
        write_files(folder, {**_FILES, "main.py": self.code})
        return rw.JobSpec(self.command, working_dir=folder, **self.fields)


def shell(command, reason):
    """A check refuses some of these, so they are hidden from it in a script."""
    return Failure(reason, "sh main.py", command)


def script(code, reason, **fields):
    return Failure(reason, code=code, fields=fields)


_CHAINED = """\
def load():
    try:
        return {}["batch_size"]
    except KeyError as error:
        raise ValueError("config has no batch_size") from error
load()"""
_KILLED_ONCE_MEASURED = """\
import os, pathlib, time
run = pathlib.Path(os.environ["RAYJOB_OUTPUT_DIR"])
run = next(folder for folder in run.parents if folder.parent.name == "rayjob_widgets")
while not any(run.parents[1].glob(f"**/{run.name}/vitals.json")): time.sleep(0.1)
os.kill(os.getpid(), 9)"""
_GROUP = """\
import asyncio
async def fetch(n): raise ValueError(f"shard {n} is corrupt")
async def main():
    async with asyncio.TaskGroup() as group:
        for n in range(2): group.create_task(fetch(n))
asyncio.run(main())"""
_RICH = """\
import rich.traceback; rich.traceback.install()
def fit(): raise ValueError("expected a batch " + "of quite another shape " * 4 + "than this")
fit()"""
_OPTIONAL = """\
import logging
try: import apex
except ImportError: logging.warning("using amp", exc_info=True)
for epoch in range(50): print(epoch)
exit("too low")"""
_LEFT_OUT = r"The job lacks {}, which was left out of the upload \(.*{}.*\)\. List it in includes"

# These need only a shell and Python.
OF_THE_COMMAND = {
    "chained": script(
        _CHAINED, r"KeyError: 'batch_size' \(main.py:3\), which led to ValueError: config has no"
    ),
    "caught": script(
        "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\nexit(3)",
        "Exited with code 3, perhaps because of ZeroDivisionError",
    ),
    "group": script(
        _GROUP, r"ValueError: shard 0 is corrupt \(main.py:2, the first of 2 exceptions\)"
    ),
    "rich": script(
        _RICH, r"ValueError: expected a batch (of quite another shape ){4}than this \(main.py:2\)"
    ),
    "module": script(
        "import sklearn",
        r"The module sklearn is missing. Add its package \(probably scikit-learn\)",
    ),
    "ignored module": script("import config", _LEFT_OUT.format("config.py", "gitignore")),
    "ignored package": shell("python -m scripts.main", _LEFT_OUT.format("scripts", "scripts/")),
    "ignored data": script("open('data/train.csv')", _LEFT_OUT.format("data/train.csv", "csv")),
    "off the path": script(
        "import helpers", "The module helpers was not found, though the job has lib/helpers.py"
    ),
    "ignored contents": script("import os; os.listdir('data')", _LEFT_OUT.format("data", "csv")),
    "writing": script(
        "open('data/new.csv', 'w')", "The job cannot write data/new.csv, as the folder data was not"
    ),
    "elsewhere": Failure("FileNotFoundError", "cd lib && python ../main.py", "open('config.py')"),
    "misspelt module": Failure(
        "The module trainn was not found. Did you mean train", "python -m trainn"
    ),
    "optional import": script(
        _OPTIONAL, 'Exited with code 1, perhaps because of .* Its last line is "too low"'
    ),
    "mentioned import": script(
        "print(\"No module named 'apex'\"); print('needs --lr'); exit(2)",
        "Exited with code 2(?!.*apex)",
    ),
    "child": script(
        "import subprocess; subprocess.run(['python', '-c', '1 / 0'], check=True)",
        "ZeroDivisionError: .* which led to CalledProcessError",
    ),
    "pydantic": script(
        "import pydantic; pydantic.create_model('Config', lr=(float, ...))()",
        "ValidationError: 1 validation error for Config: lr: Field required",
    ),
    "for bash": shell("echo ${HOME//a/b}", "main.py is written for bash"),
    "script": shell("python nope.py", "The script nope.py was not found"),
    "killed": Failure(
        r"Killed \(exit code (137|-9)\), probably for lack of memory",
        python("import os; os.kill(os.getpid(), 9)"),
    ),
    "killed while small": script(
        _KILLED_ONCE_MEASURED,
        r"Killed \(exit code (137|-9)\), probably by a person .* peak was [\d.]+ MB for the job",
    ),
    "crashed": script(
        "import ctypes, faulthandler\nfaulthandler.enable()\nctypes.string_at(0)",
        r"The command crashed: Segmentation fault \(main.py:3\)",
    ),
    "timeout": shell("timeout 0.1 sleep 60", "Exited with code 124, probably as the timeout"),
    "misspelt": shell("pyhton train.py", "The command pyhton was not found. Did you mean python"),
    "tool": shell("deepspeed train.py", "The command deepspeed was not found. Add the package"),
    "source": shell("source env.sh && python train.py", "The command runs in sh, which has no so"),
    "dot": shell(". env.sh", r"sh looks for env.sh among programs, .* Write \. \./env.sh"),
    "bash only": shell("pushd lib", "The command runs in sh, which has no pushd"),
    "quoted": shell("'python train.py'", '"python train.py" was taken as one name'),
    "mark": shell("!python train.py", "!python begins with a notebook's or a terminal's mark"),
    "broken line": shell("python train.py \\ \n--lr 1", "--lr was taken as a command"),
    "python as shell": shell("from a import b", "The shell read Python code"),
    "bare python": shell("train.py", "train.py is no program. Write python train.py"),
    "bare shell": shell("plain.sh", "plain.sh is no program. Write bash plain.sh"),
    "path": shell("/opt/rjw/python train.py", "The cluster has no /opt/rjw/python"),
    "conda": shell("workon mine", "The cluster's shell has no workon"),
    "assignment": shell("RATE = 1", "RATE was taken as a command. Write RATE=value"),
    "other python": shell("python2.1 train.py", "The cluster has no command python2.1"),
    "of the image": shell("sbatch train.py", "The job's node has no sbatch"),
    "not executable": shell("./plain.sh", "./plain.sh is not executable on the cluster"),
    "windows": shell("chmod +x *.sh; ./windows.sh", "windows.sh has Windows line endings"),
    "windows env": shell("chmod +x *.sh; ./env_windows.sh", "The script has Windows line endings"),
    "interpreter": shell("chmod +x *.sh; bash -c ./odd.sh", "The first line of ./odd.sh names"),
    "binary": shell(
        r"printf '\177ELF\0\0' > tool; chmod +x tool; ./tool", "./tool is built for another system"
    ),
}

_ACTOR = """\
import os, sys, time, ray
@ray.remote
class Worker:
    def step(self):
        print("step 41", flush=True)
        {}
ray.get(Worker.remote().step.remote())"""
# No GPU is needed for this: it prints what PyTorch's watchdog does, and aborts as that does.
_NCCL_TIMEOUT = (
    "print('[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, "
    "OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)=600000) ran for 600092 milliseconds "
    "before timing out.', file=sys.stderr, flush=True); os.abort()"
)
_TRAIN = """\
import os, ray.train.torch
def loop():
    print("epoch 3", flush=True)
    os.kill(os.getpid(), 9)
config = ray.train.RunConfig(storage_path=os.getcwd())
ray.train.torch.TorchTrainer(loop, run_config=config).fit()"""

OF_RAY = {
    "task": script(
        "import ray\n@ray.remote\ndef score(n): return 1 / n\nray.get(score.remote(0))",
        r"ZeroDivisionError: division by zero \(main.py:3, in the task score\)\. See",
    ),
    "data": script(
        "import ray\ndef parse(row): raise ValueError('bad row')\n"
        "ray.data.range(1).map(parse).materialize()",
        r"ValueError: bad row \(main.py:2, in the task .*parse.*\)\. See",
    ),
    "clash": script(
        "import ray\nray.init(runtime_env={'env_vars': {'A': '2'}})",
        r"The job and ray.init\(\) set the same .* RAY_OVERRIDE_JOB_RUNTIME_ENV",
        env={"A": 1},
    ),
    "version": script(
        "import ray\nray.__version__ = '2.12.0'\nray.init()",
        r"Version mismatch: the cluster has Ray 2\.[4-9].* and the job has Ray 2\.12\.0",
    ),
    "actor killed": script(
        _ACTOR.format("time.sleep(3); os.kill(os.getpid(), 9)"),
        r'Worker \(pid \d+\) ended .* SIGKILL.* last printed "step 41"\. The sampled memory',
    ),
    "actor exited": script(
        _ACTOR.format("sys.exit(3)"),
        r"Worker \(pid \d+\) exited with code 3, as a call of sys.exit",
    ),
    "actor aborted": script(
        _ACTOR.format(_NCCL_TIMEOUT),
        r"Worker \(pid \d+\) was ended by an NCCL timeout: its ALLREDUCE waited 600 s",
    ),
    "task crashed": script(
        "import ctypes, ray\n@ray.remote(max_retries=0)\ndef read():\n    ctypes.string_at(0)\n"
        "ray.get(read.remote())",
        r"The task read \(pid \d+\) crashed: Segmentation fault \(main.py:4\)",
    ),
    "train worker killed": script(
        _TRAIN, r'RayTrainWorker \(pid \d+\) ended .* SIGKILL.* last printed "epoch 3"'
    ),
}
