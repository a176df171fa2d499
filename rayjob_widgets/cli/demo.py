"""``rayjob-widgets demo``: the walkthroughs, opened in JupyterLab."""

import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def run_demo(folder: Path, for_jupyter: Sequence[str], *, copy_only: bool) -> None:
    try:
        first = _copy_walkthroughs(folder)
    except OSError as error:
        sys.exit(f"Cannot write {error.filename}: {error.strerror}. Choose another folder.")
    print(f"The walkthroughs are in {folder}.", flush=True)
    if copy_only:
        return
    if find_spec("jupyterlab") is None:
        sys.exit(
            f"JupyterLab is missing. Install it with: {sys.executable} -m pip install jupyterlab"
        )
    # Kernels look for `python` on the PATH, and this environment may not be activated.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    os.chdir(folder)
    command = [sys.executable, "-P", "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{first}"]
    os.execv(sys.executable, [*command, *_options_for_root(for_jupyter), *for_jupyter])


def _options_for_root(for_jupyter: Sequence[str]) -> list[str]:
    """Jupyter refuses to run as root, who is the only user of many containers."""
    given = {option.partition("=")[0] for option in for_jupyter}
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    if not is_root or given & {"--allow-root", "--ServerApp.allow_root"}:
        return []
    options = ["--allow-root"]
    notice = "You are root, so JupyterLab starts with --allow-root."
    if not given & {"--ip", "--ServerApp.ip"}:
        # An image's Jupyter settings often name every interface.
        options.append("--ip=127.0.0.1")
        notice += " It listens only on 127.0.0.1, and its link below holds the token."
    print(notice, flush=True)
    return options


def _copy_walkthroughs(folder: Path) -> str:
    """Copy the walkthroughs that ``folder`` lacks, and return the first notebook's name."""
    # A wheel has them inside the package, and a checkout beside it.
    source = next(path for path in (_PACKAGE, _PACKAGE.parent) if (path / "notebooks").is_dir())
    files = sorted(path for path in (source / "notebooks").iterdir() if path.is_file())
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        if not os.path.lexists(target := folder / file.name):
            target.write_bytes(file.read_bytes())
    return next(file.name for file in files if file.suffix == ".ipynb")
