"""Python environments that borrow every package from the one that runs the tests."""

import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def borrowing_environment(folder):
    """Returns its `python`. Ray copies an environment for each pip list, and this one is tiny."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return Path(folder) / "bin/python"


def copy_source(folder):
    for name in ("rayjob_widgets", "notebooks"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def install(requirement, environment):
    """Returns the folder of programs. Tests run offline, so the dependencies are borrowed."""
    python = borrowing_environment(environment)
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([python, "-m", "pip", "install", *options, requirement], check=True)
    where = "import rayjob_widgets; print(rayjob_widgets.__file__)"
    found = subprocess.check_output([python, "-P", "-c", where], text=True)
    assert found.startswith(str(environment))
    return python.parent
