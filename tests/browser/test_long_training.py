"""From the form to a checkpoint, and on from there."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from rayjob_widgets.remote.rayjob_runner.protocol import QUIET_VARIABLE
from tests.browser.test_console import button, option, submit, summary
from tests.support.jobs import SCRIPTS

pytestmark = pytest.mark.extended


def test_a_large_folder_is_sent_and_a_stopped_job_resumes(notebook, node, gate):
    book = notebook("rw.JobConsole(client)", address=node.server.address)
    shutil.copy(SCRIPTS / "resumable.py", book.folder)
    with (book.folder / "corpus.bin").open("wb") as corpus:
        corpus.truncate(530 * 10**6)
    console = book.run(0)
    expect(console.get_by_role("alert")).to_contain_text("holds over 500 MiB")
    button(console, "Send corpus.bin as an input").click()
    expect(summary(console)).to_contain_text("Inputs corpus.bin=corpus.bin")
    for section, label, text in (
        ("Checkpoints", "Saves into", "ckpt"),
        ("Environment", "Variables", f"GATE={gate.folder}\n{QUIET_VARIABLE}=0.5"),
    ):
        option(console, section)
        console.get_by_label(label).fill(text)
    submit(console, "wc -c corpus.bin; python resumable.py")

    expect(console.get_by_role("log")).to_contain_text("530000000 corpus.bin")
    expect(console).to_contain_text(re.compile(r"Last checkpoint: .*, 1 B in 1 file, kept on"))
    button(console, "Download checkpoint").click()
    expect(console).to_contain_text("Saved 1 file")
    assert [state.read_text() for state in book.folder.glob("*-checkpoint-*/state")] == ["2"]
    button(console, "Stop").click()
    expect(console).to_contain_text("can be resumed from its last checkpoint")
    button(console, "Stop job").click()
    expect(console.get_by_role("status")).to_have_text("Stopped")
    button(console, "Resume").click()
    expect(console.get_by_role("log")).to_contain_text("starts at 11")
    expect(console.get_by_role("status")).to_have_text("Succeeded")
