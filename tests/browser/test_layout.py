"""The form, the status and the log's newest line share a laptop's screen."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.test_console import button, option, summary, tab
from tests.browser.test_working_day import assert_accessible
from tests.support.files import write_files
from tests.support.jobs import numbered
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

TRAIN = """
import os, time
for epoch in range(1, 61):
    print(f"epoch={epoch} loss={1 / epoch:.4f} acc={1 - 0.9**epoch:.4f} kl={epoch % 7}.5")
for number in range(12):
    open(f"part-{number}.csv", "w").write("a,b\\n1,2\\n")
time.sleep(3)
raise ValueError("the newest line")
"""
SPEC = """rw.JobSpec(
    "python train.py --lr {lr}", working_dir=".", params={"lr": 0.01}, outputs=["*.csv"],
    env={"EPOCHS": "60", "HF_TOKEN": "hf_abcdefgh"}, memory="200Mi", name="train",
    excludes=["data/"],
)"""


@pytest.fixture
def laptop(shared_page):
    size = shared_page.viewport_size
    shared_page.set_viewport_size({"width": 1440, "height": 800})
    yield
    shared_page.set_viewport_size(size)


@pytest.mark.usefixtures("laptop")
def test_with_many_jobs_charts_and_files(notebook, node):
    def span():
        line = console.locator(".rjw-line", has_text="ValueError: the newest line").bounding_box()
        return line["y"] + line["height"] - button(console, "Submit").bounding_box()["y"]

    book = notebook(f"(console := rw.JobConsole(client, {SPEC}))", address=node.server.address)
    write_files(book.folder, {"train.py": TRAIN})
    book.evaluate("[client.submit(rw.JobSpec('true')).id for _ in range(9)]")
    console = book.run(0)
    option(console, "Resources")
    console.get_by_label("GPUs", exact=True).focus()
    button(console, "Submit").click()
    expect(console.get_by_role("status")).to_have_text("Failed")
    expect(console.locator(".rjw-new")).to_have_text("Files 12")
    expect(console.get_by_role("img", name="Chart of loss")).to_be_visible()
    expect(console.get_by_role("log")).to_contain_text('File "train.py", line 8')
    expect(console.get_by_role("log")).not_to_contain_text("rayjob_runner")
    wait_until(lambda: 500 < span() <= 640)

    console.get_by_label("Entrypoint").fill("other")
    button(console, "Edit").click()
    expect(console.get_by_label("Entrypoint")).to_have_value("python train.py --lr {lr}")
    expect(summary(console)).to_contain_text(re.compile("Parameters lr=0.01.*Memory 200Mi"))
    wait_until(lambda: span() <= 640)

    console.get_by_label("Entrypoint").fill("python train.py {lr}" + " \\\n  --option" * 7)
    # This is as much as a warm cluster's notices take.
    console.locator(".rjw-status").evaluate("node => node.style.paddingBottom = '90px'")
    table = console.locator(".rjw-table .rjw-table-scroller")
    wait_until(lambda: table.bounding_box()["height"] < 120)
    wait_until(lambda: span() <= 640)

    oldest = book.evaluate("client.jobs()[-1].id")
    book.evaluate(f"setattr(console, 'job', client.job({oldest!r}))")
    expect(table.locator("tr[aria-current=true]", has_text=oldest)).to_be_in_viewport(ratio=0.9)
    table.get_by_role("button", name=re.compile("^train-")).click()
    expect(console.get_by_role("status")).to_have_text("Failed")

    for name in ("Charts", "Files", "Resources", "Details"):
        tab(console, name)
    assert_accessible(book)
    button(console, "Show in log").click()
    expect(console.locator(".rjw-current")).to_be_in_viewport()
    assert_accessible(book)

    book.page.set_viewport_size({"width": 600, "height": 1400})
    book.command("application:toggle-left-area")
    book.use_theme("Dark")
    option(console, "Environment")
    console.get_by_label("Variables").focus()
    book.use_theme("Light")
    assert console.locator(".rjw-console").evaluate("node => node.scrollWidth <= node.clientWidth")
    book.command("application:toggle-left-area")


def test_in_the_users_own_row_and_at_the_users_own_height(notebook, scripted):
    scripted.ray.add("job").say(numbered(0, 100))
    cell = """import ipywidgets
pane = rw.LogPane(client.job("job"))
pane.layout.height = "200px"
ipywidgets.HBox([rw.SubmitForm(client), pane])"""
    row = notebook(cell, address=scripted.address).run(0)
    expect(row.locator(".rjw-line").get_by_text("line 99")).to_be_visible()
    form, log, pane = (row.locator(f".rjw-{n}").bounding_box() for n in ("form", "log", "pane"))
    assert min(form["width"], pane["width"]) > 300
    assert (log["height"], pane["height"]) == (200, 200)
