"""Nothing goes dead: not beside a cell that blocks, and not in a slow or hidden page."""

import time

import pytest
from playwright.sync_api import expect

from tests.browser.test_console import CONSOLE, button, submit
from tests.support.lab import BLOCKING_CELL
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.extended, pytest.mark.exhaustive]

# anywidget gives up on a script that takes over 2 s to load.
SLOW_SCRIPTS = """\
from rayjob_widgets.widgets.core import hosted
bundle = hosted.bundle
hosted.bundle = lambda name: "await new Promise((go) => setTimeout(go, 2500));" + bundle(name)
"""


def stop(view):
    button(view, "Stop").click()
    button(view, "Stop job").click()


def assert_busy(book, lab):
    wait_until(lambda: book.kernel_status() == "busy")
    wait_until(lambda: [kernel["execution_state"] for kernel in lab.api("kernels")] == ["busy"])


@pytest.mark.oldest
@pytest.mark.parametrize("waiting", ["job.wait()", "(await job)"])
def test_stop_ends_the_wait_of_the_cell_that_shows_it(notebook, scripted, waiting):
    scripted.ray.add("waited")
    book = notebook(
        f"job = client.job('waited')\ndisplay(job)\n{waiting}.phase.name", address=scripted.address
    )
    book.start(0)
    view = book.output(0)
    expect(view.get_by_label("Search the log")).to_be_visible()
    expect(view.locator(".rjw-status .rjw-busy-note")).to_be_attached()
    stop(view)
    expect(view).to_contain_text("'STOPPED'")
    wait_until(lambda: book.kernel_status() == "idle")
    assert (book.evaluate("1"), len(scripted.requests("/stop"))) == (1, 1)


@pytest.mark.oldest
def test_a_kernel_that_we_have_reached_still_shows_as_busy(notebook, scripted, lab):
    for name in ("ticked", "open"):
        scripted.ray.add(name)
    book = notebook(CONSOLE, BLOCKING_CELL, address=scripted.address)
    console = book.run(0)
    console.get_by_role("button", name="open", exact=True).click()
    expect(console.get_by_role("status")).to_have_text("Running")
    with book.blocked_by(1):
        stop(console)
        expect(console.get_by_role("status")).to_have_text("Stopped")
        expect(button(console, "Stop job")).to_be_hidden()
        assert_busy(book, lab)
        console.get_by_label("Select ticked").check()
        button(console, "Stop selected").click()
        button(console, "Stop 1 job").click()
        jobs = console.get_by_role("table", name="Jobs")
        expect(jobs.get_by_role("row").filter(has_text="Stopped")).to_have_count(2)
        assert_busy(book, lab)
    assert (book.evaluate("1"), len(scripted.requests("/stop"))) == (1, 2)
    wait_until(lambda: book.kernel_status() == "idle")


def test_without_the_control_channel_a_stop_waits_for_the_cell(notebook, scripted):
    scripted.ray.add("waited")
    book = notebook("client.job('waited')", BLOCKING_CELL, address=scripted.address)
    view = book.run(0)
    expect(view.get_by_label("Search the log")).to_be_visible()
    book.evaluate("str(get_ipython().kernel.control_handlers.pop('rayjob_widgets_urgent'))")
    with book.blocked_by(1):
        stop(view)
    expect(view.get_by_role("status")).to_have_text("Stopped")


@pytest.mark.parametrize("cause", ["slow scripts", "little CPU"])
def test_a_console_that_loads_slowly_works(notebook, scripted, cause):
    cell = SLOW_SCRIPTS + CONSOLE if cause == "slow scripts" else CONSOLE
    book = notebook(cell, address=scripted.address)
    session = book.page.context.new_cdp_session(book.page)
    session.send("Emulation.setCPUThrottlingRate", {"rate": 12 if cause == "little CPU" else 1})
    try:
        console = book.run(0)
        expect(console.locator(".rjw-form .rjw-busy-note")).to_be_attached()
    finally:
        session.send("Emulation.setCPUThrottlingRate", {"rate": 1})
    submit(console, "true")
    [job] = wait_until(lambda: list(scripted.ray.jobs.values()))
    job.say("loss=2\nloss=1\n")
    expect(console.get_by_role("table", name="Jobs")).to_contain_text("Running")
    expect(console.locator(".rjw-pane")).to_contain_text("loss=1")
    expect(console.get_by_role("img", name="Chart of loss")).to_be_visible()
    expect(console).not_to_contain_text("running cell")


def test_a_hidden_page_stands_by_and_wakes_beside_a_cell(notebook, scripted):
    book = notebook(CONSOLE, BLOCKING_CELL, address=scripted.address)
    console = book.run(0)
    submit(console, "true")
    expect(console.get_by_role("status")).to_have_text("Running")
    expect(console.get_by_label("Search the log")).to_be_visible()
    book.set_hidden(True)
    try:
        wait_until(lambda: time.monotonic() - scripted.seen[-1].at > 4)
        [job] = scripted.ray.jobs.values()
        job.say("while hidden\n")
        scripted.ray.add("another")
        with book.blocked_by(1):
            book.set_hidden(False)
            expect(console.get_by_role("table", name="Jobs")).to_contain_text("another")
            expect(console.get_by_role("log")).to_contain_text("while hidden")
    finally:
        book.set_hidden(False)


def test_after_a_reload_an_interrupt_brings_the_view_back_and_leaves_the_job(notebook, scripted):
    remote = scripted.ray.add("waited")
    book = notebook("job = client.job('waited')\njob", "job.wait()", address=scripted.address)
    expect(book.run(0).get_by_label("Search the log")).to_be_visible()
    book.start(1)
    wait_until(lambda: book.kernel_status() == "busy")
    assert "that does not stop the job" in str(book.save().cells[0].outputs)
    book.page.reload()
    book.output(0).wait_for()
    book.interrupt()
    remote.say("still here\n")
    expect(book.output(0).get_by_role("log")).to_contain_text("still here")
    expect(book.output(0).get_by_role("status")).to_have_text("Running")
    assert scripted.requests("/stop") == []
