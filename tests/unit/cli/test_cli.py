import subprocess
import sys
from importlib.metadata import version

import pytest

import rayjob_widgets as rw
from rayjob_widgets.cli import main


def test_the_demo_never_overwrites_edits(tmp_path):
    main(["demo", str(tmp_path / "demo"), "--copy-only"])
    (tmp_path / "demo/train.py").write_text("mine")
    (tmp_path / "demo/01-first-job.ipynb").unlink()
    main(["demo", str(tmp_path / "demo"), "--copy-only"])
    assert (tmp_path / "demo/train.py").read_text() == "mine"
    assert (tmp_path / "demo/01-first-job.ipynb").is_file()


def test_a_folder_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="Choose another folder"):
        main(["demo", str(tmp_path / "file/demo")])


def test_importing_the_package_imports_neither_ray_nor_kubernetes():
    code = (
        "import sys; from rayjob_widgets import KubeRayClient, LocalCluster, RayJobClient; "
        "print({'ray', 'kubernetes'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_help_loads_no_client():
    code = (
        "import atexit, sys; from rayjob_widgets.cli import main; "
        "atexit.register(lambda: print({'asyncio', 'rayjob_widgets.spec'} & set(sys.modules))); "
        "main(['--help'])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"{version('rayjob-widgets')}\n"


def test_each_public_name_is_found():
    assert [getattr(rw, name).__name__ for name in rw.__all__] == rw.__all__


def test_every_exported_error_is_a_ray_job_error():
    errors = [getattr(rw, name) for name in rw.__all__ if name.endswith("Error")]
    assert len(errors) > 5
    assert all(issubclass(error, rw.RayJobError) for error in errors)
