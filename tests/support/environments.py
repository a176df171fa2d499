"""Python environments that borrow every package from the one that runs the tests."""

import site
import sysconfig
import venv
from pathlib import Path


def borrowing_environment(folder):
    """Gives its `python`. Ray copies an environment for each pip list, and this one is tiny."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return Path(folder) / "bin/python"
