"""From a stuck job to the line where it is stuck, and from a failure to its mending."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.browser.test_console import button, submit, summary, tab
from tests.support.files import write_files
from tests.support.jobs import SCRIPTS

pytestmark = pytest.mark.extended


def test_stacks_resources_and_a_workers_own_log(notebook):
    book = notebook(
        "client.submit(rw.JobSpec('python deadlock.py', working_dir='.', "
        "env={'HF_TOKEN': 'hf_' + 'planted'}))"
    )
    shutil.copy(SCRIPTS / "deadlock.py", book.folder)
    view = book.run(0)
    expect(view).to_contain_text("taking the lock")

    button(view, "Show stacks").click()
    expect(view.locator(".rjw-stacks")).to_contain_text(
        re.compile(r"Worker.step \(pid \d+\) in step, deadlock.py:\d+.*# the deadlock", re.DOTALL)
    )
    tab(view, "Resources")
    expect(view).to_contain_text(re.compile(r"Peaks this job: \d+ MB"))
    expect(view.get_by_text("Memory in GB")).to_be_visible()
    tab(view, "Workers")
    expect(view.get_by_role("cell", name="ValueError: bad <row>")).to_be_visible()
    view.get_by_role("button", name=re.compile("Show log of Worker")).click()
    expect(view).to_contain_text("The log of Worker (pid")
    expect(view.locator(".rjw-log")).to_contain_text("taking the lock **********")
    expect(view.locator(".rjw-log")).not_to_contain_text("Running entrypoint")
    assert "hf_planted" not in json.dumps(book.save())
    button(view, "Back to the job's log").click()
    expect(view.locator(".rjw-log")).to_contain_text("Running entrypoint")
    book.evaluate("client.jobs()[0].stop().job_id")


def test_a_file_that_was_left_out_is_included_by_a_button(notebook, node):
    book = notebook("rw.JobConsole(client)", address=node.server.address)
    files = {".gitignore": "config.py", "config.py": "", "train.py": "import config; print('fine')"}
    write_files(book.folder, files)
    console = book.run(0)
    submit(console, "python train.py")
    expect(console.locator(".rjw-reason")).to_contain_text("(config.py in .gitignore)")
    button(console, "Include config.py").click()
    expect(summary(console)).to_contain_text("Include /config.py")
    button(console, "Submit").click()
    expect(console.locator(".rjw-reason")).to_contain_text("The entrypoint finished.")
