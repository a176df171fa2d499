"""The README's first command starts JupyterLab for root too."""

import os

import pytest

from rayjob_widgets.cli import main


@pytest.fixture
def start_demo(tmp_path, monkeypatch, capsys):
    """Returns the options that JupyterLab would get, and what the command printed."""

    def start(uid, *options):
        commands = []
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("PATH", os.environ["PATH"])  # The demo changes both.
        monkeypatch.setattr(os, "geteuid", lambda: uid)
        monkeypatch.setattr(os, "execv", lambda _, command: commands.append(command))
        main(["demo", "walkthroughs", *options])
        [command] = commands
        page = command.index("--LabApp.default_url=/lab/tree/01-first-job.ipynb")
        return command[page + 1 :], capsys.readouterr().out

    return start


def test_root_is_let_in_on_loopback_and_told_so(start_demo):
    options, printed = start_demo(0, "--port=9000")
    assert options == ["--allow-root", "--ip=127.0.0.1", "--port=9000"]
    assert "You are root" in printed
    assert "only on 127.0.0.1" in printed


@pytest.mark.parametrize("address", [["--ip=::1"], ["--ip", "::1"], ["--ServerApp.ip=::1"]])
def test_root_may_choose_the_address(start_demo, address):
    options, printed = start_demo(0, *address)
    assert options == ["--allow-root", *address]
    assert "You are root" in printed
    assert "127.0.0.1" not in printed


@pytest.mark.parametrize(
    ("uid", "given"), [(1000, []), (0, ["--allow-root"]), (0, ["--ServerApp.allow_root=False"])]
)
def test_nothing_is_added_for_other_users_or_once_root_has_decided(start_demo, uid, given):
    options, printed = start_demo(uid, *given)
    assert options == given
    assert "You are root" not in printed
