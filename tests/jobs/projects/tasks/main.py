"""Tasks and an actor that find the job's files in each of the usual ways."""

import json
import subprocess
import sys
from pathlib import Path

import helpers
import ray


@ray.remote
def read(path):
    return json.loads(Path(path).read_text())


@ray.remote
def read_beside_the_script():
    return json.loads((Path(__file__).parent / "config.json").read_text())


@ray.remote
def start_a_program():
    program = [sys.executable, "-c", "import helpers; print(helpers.double(4))"]
    return subprocess.check_output(program, cwd="/", text=True).strip()


@ray.remote(num_cpus=1)
class Keeper:
    def write(self, name):
        Path(name).write_text("kept")

    def read(self, path):
        return Path(path).read_text(), str(Path(helpers.__file__).parent)


ray.init(runtime_env={"env_vars": {"MINE": "1"}})
absolute = Path("config.json").resolve()
for call in (read.remote("config.json"), read.remote(absolute), read_beside_the_script.remote()):
    print("outcome:", ray.get(call))
print("outcome:", ray.get(start_a_program.remote()))
keeper = Keeper.remote()
keeper.write.remote("note")
text, folder = ray.get(keeper.read.remote(Path("note").resolve()))
print("outcome:", text, folder == str(Path.cwd()))
