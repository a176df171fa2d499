import re
import time

import psutil
import pytest
from playwright.sync_api import expect

import rayjob_widgets as rw
from tests.support.jobs import SCRIPTS, numbered, own_output, wait_for_output
from tests.support.lab import BLOCKING_CELL
from tests.support.proxy import LOG_ROUTE
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 7\n'


class Pane:
    def __init__(self, book, cell=0):
        self.book = book
        self.page = book.page
        self.root = book.run(cell)
        self.search = self.root.get_by_label("Search the log")
        expect(self.search).to_be_visible()
        self.log = self.root.get_by_role("log")
        self.count = self.root.locator(".rjw-pane .rjw-count")
        self.current = self.root.locator(".rjw-current")

    def press(self, name):
        self.root.get_by_role("button", name=name).click()

    def line(self, text):
        return self.log.locator(".rjw-line").filter(has_text=re.compile(f"^{text}$"))

    def shows(self, text):
        expect(self.line(text)).to_be_in_viewport()


@pytest.fixture
def job(client, puppet):
    job = client.submit(rw.JobSpec(puppet.entrypoint))
    puppet.say("ready\n")
    wait_for_output(job, "ready\n")
    return job


@pytest.fixture
def open_pane(notebook, job):
    return lambda **options: Pane(notebook(f"client.job({job.id!r})", BLOCKING_CELL, **options))


def test_following_pausing_and_a_selection_that_survives(open_pane, puppet):
    pane = open_pane()
    puppet.say(numbered(0, 500))
    pane.shows("line 499")
    pane.log.hover()
    pane.page.mouse.wheel(0, -900)
    expect(pane.root).to_contain_text("paused")
    pane.shows("line 440")
    pane.line("line 440").click(click_count=3)
    puppet.say(numbered(500, 30_000))
    expect(pane.root).to_contain_text(re.compile(r"30,00\d lines"))
    pane.shows("line 440")
    assert pane.page.evaluate("String(getSelection())").strip() == "line 440"
    pane.press("Copy")
    expect(pane.root).to_contain_text("Copied the selection")
    assert pane.page.evaluate("navigator.clipboard.readText()").strip() == "line 440"
    pane.press("Jump to latest")
    pane.shows("line 29999")
    expect(pane.root).to_contain_text("following")


def test_terminal_output_is_rendered_and_markup_is_inert(open_pane, puppet):
    pane = open_pane()
    puppet.say((SCRIPTS.parent / "samples/worker_bars.log").read_bytes())
    puppet.say("<img src=x> \x1b]8;;https://example.com\x07link\x1b]8;;\x07 \x1b[31mred\x1b[0m\n")
    puppet.say("wide " * 100 + "\n\r10%")
    pane.shows("10%")
    puppet.say("\r99%")
    pane.shows("99%")
    expect(pane.line("10%")).to_have_count(0)
    expect(pane.log.locator(".rjw-line", has_text="%|")).to_have_count(7)
    expect(pane.line("<img src=x> link red")).to_be_visible()
    expect(pane.log.locator("a, img")).to_have_count(0)
    expect(pane.log.get_by_text("red", exact=True)).to_have_css("color", "rgb(194, 34, 34)")

    height = pane.line("(wide )+").bounding_box()["height"]
    pane.press("Wrap")
    wait_until(lambda: pane.line("(wide )+").bounding_box()["height"] > 2 * height)
    pane.root.get_by_label("Worker", exact=True).select_option(index=1)
    expect(pane.log.locator(".rjw-line")).to_have_count(5)


@pytest.mark.exhaustive
def test_two_million_lines_scroll_search_filter_and_save(open_pane, puppet, job):
    text = numbered(0, 700_000) + TRACEBACK + numbered(700_000, 2_000_000)
    puppet.say(text)
    puppet.end(1)
    job.wait()
    pane = open_pane()
    pane.shows("line 1999999")
    expect(pane.root).to_contain_text(re.compile(r"2,000,00\d lines · ended"))
    assert pane.log.locator(".rjw-line").count() < 200

    pane.log.press("Home")
    pane.shows("line 0")
    pane.root.locator(".rjw-scrollbar").click()
    expect(pane.log).to_contain_text(re.compile(r"line (99|100)\d{4}"))

    pane.log.press("Home")
    pane.shows("line 0")
    pane.log.press("/")
    pane.search.press_sequentially("line 123456")
    expect(pane.count).to_have_text("1/11")
    expect(pane.current.locator("mark")).to_have_text("line 123456")
    pane.search.press("Enter")
    pane.shows("line 1234560")
    pane.press("Previous match")
    expect(pane.count).to_have_text("1/11")
    pane.press("Regular expression")
    pane.search.fill("(")
    expect(pane.count).to_contain_text("Not a valid")
    pane.search.fill(r"^line 7{6}$")
    expect(pane.count).to_have_text("1/1")
    pane.shows("line 777777")
    pane.search.press("Escape")
    expect(pane.count).to_be_empty()

    pane.press("Errors only")
    expect(pane.log.locator(".rjw-line")).to_have_count(3)
    pane.press("First traceback")
    expect(pane.current).to_contain_text("Traceback")
    pane.shows("line 699999")

    pane.press("Save")
    expect(pane.root).to_contain_text("Saved 24.9 MB")
    assert own_output((pane.book.folder / f"{job.id}.log").read_text()) == "ready\n" + text


def test_the_recent_part_scrolls_and_searches_while_a_cell_blocks(open_pane, puppet):
    pane = open_pane()
    with pane.book.blocked_by(1):
        puppet.say(numbered(0, 50_000))
        pane.shows("line 49999")
        pane.search.fill("line 4850")

        def finds_the_hits():
            pane.search.press("Enter")  # With subshells, the kernel itself answers.
            return re.search(r"/10 in [\d,]+ loaded lines|/11$", pane.count.inner_text())

        wait_until(finds_the_hits)
        expect(pane.current).to_contain_text("line 4850")
        expect(pane.current).to_be_in_viewport()
    expect(pane.count).to_have_text(re.compile(r"^(\d+/)?11$"))


def test_a_search_keeps_its_place_when_the_kernel_answers_late(open_pane, puppet):
    pane = open_pane()
    puppet.say(numbered(0, 20))
    pane.shows("line 19")
    pane.search.fill("line 1")
    expect(pane.count).to_have_text("11/11")
    with pane.book.blocked_by(1):
        pane.press("Previous match")
        expect(pane.current).to_have_text("line 18")
    expect(pane.count).to_have_text("10/11")


def test_each_view_has_its_own_filter_and_search(notebook, job, puppet):
    book = notebook(f"pane = rw.LogPane(client.job({job.id!r})); pane", "pane")
    first, second = Pane(book), Pane(book, 1)
    puppet.say(numbered(0, 20) + TRACEBACK)
    first.press("Errors only")
    first.search.fill("KeyError")
    second.search.fill("line 1")
    expect(first.count).to_contain_text(re.compile(r"^(1/)?1$"))
    expect(second.count).to_contain_text(re.compile(r"^(\d+/)?12$"))
    puppet.say("ValueError: later\nplain\n")
    expect(first.line("ValueError: later")).to_have_count(1)
    expect(second.line("plain")).to_have_count(1)
    expect(first.line("plain")).to_have_count(0)
    first.press("Errors only")
    expect(first.line("plain")).to_have_count(1)


def test_jupyterlabs_shortcuts_leave_the_pane_alone(open_pane):
    pane = open_pane()
    cells = pane.page.locator(".jp-Notebook .jp-Cell")
    for key in "ddab":
        pane.log.press(key)
    pane.log.press("Control+f")
    expect(pane.search).to_be_focused()
    expect(cells).to_have_count(3)


@pytest.mark.exhaustive
def test_a_flood_trips_no_limit(open_pane, puppet, lab):
    pane = open_pane()
    for start in range(0, 400_000, 20_000):
        puppet.say(numbered(start, start + 20_000))
        pane.shows(f"line {start + 19_999}")
    expect(pane.root).to_contain_text(re.compile(r"400,00\d lines · following"))
    assert "rate exceeded" not in lab.log.read_text()


def test_a_hidden_pane_polls_slowly_and_comes_back_following(open_pane, puppet, proxy):
    pane = open_pane(address=proxy.address)
    puppet.say(numbered(0, 100))
    pane.shows("line 99")
    pane.book.command("launcher:create")

    def is_polled_slowly():
        puppet.say("busy\n")
        seen = proxy.requests(LOG_ROUTE)
        return time.monotonic() - seen[-3].at > 1.8

    wait_until(is_polled_slowly)
    puppet.say("the last\n")
    pane.page.get_by_role("tab", name="jobs.ipynb").click()
    pane.shows("the last")


def test_an_outage_is_shown_and_a_saved_copy_is_labelled(open_pane, puppet, proxy):
    pane = open_pane(address=proxy.address)
    pane.shows("ready")
    proxy.stop()
    expect(pane.root).to_contain_text("Last seen")
    expect(pane.root).to_contain_text("Reconnecting")
    expect(pane.root.get_by_role("status")).to_have_text("Running")

    pane = open_pane(address=proxy.address)  # In another kernel.
    pane.shows("ready")
    expect(pane.root).to_contain_text("This is a saved copy")
    puppet.say("back\n")
    proxy.start()
    pane.shows("back")
    expect(pane.root).not_to_contain_text("saved copy")


@pytest.fixture
def pane_of(notebook, scripted):
    def open_with(log, **info):
        scripted.ray.add("logged", **info).say(log)
        return Pane(notebook("client.job('logged')", address=scripted.address))

    return open_with


def copied(pane):
    return pane.page.evaluate("navigator.clipboard.readText()")


def test_a_selection_spans_any_distance_and_keeps_blank_lines(pane_of):
    log = "first\n\n\nfourth\n" + numbered(0, 20_000) + "last\n"
    pane = pane_of(log)
    pane.shows("last")
    pane.log.press("Home")
    start = {"position": {"x": 1, "y": 5}}
    pane.line("first").locator(".rjw-content").click(**start)
    pane.line("line 0").locator(".rjw-content").click(modifiers=["Shift"], **start)
    pane.page.keyboard.press("Control+c")
    wait_until(lambda: copied(pane) == "first\n\n\nfourth\n")

    bar = pane.root.locator(".rjw-scrollbar")
    bar.click(position={"x": 6, "y": bar.bounding_box()["height"] * 0.6})
    expect(pane.line("first")).to_have_count(0)
    pane.page.evaluate("navigator.clipboard.writeText('')")
    pane.press("Copy")
    wait_until(lambda: copied(pane) == "first\n\n\nfourth\n")
    far = pane.log.locator(".rjw-content").nth(65)
    expect(far).to_contain_text("line")
    text = far.text_content()
    far.click(modifiers=["Shift"], **start)
    pane.press("Copy")
    wait_until(lambda: copied(pane) == log[: log.index(f"{text}\n")])


def test_a_selection_by_dragging_out_of_the_pane_or_across_a_jump(pane_of):
    log = numbered(0, 5000)
    pane = pane_of(log)
    pane.shows("line 4999")
    start = {"position": {"x": 1, "y": 5}}
    pane.line("line 4990").locator(".rjw-content").click(**start)
    pane.page.keyboard.press("Home")
    pane.line("line 3").locator(".rjw-content").click(modifiers=["Shift"], **start)
    pane.page.keyboard.press("Control+c")
    wait_until(lambda: copied(pane) == numbered(3, 4990))

    pane.line("line 1").click()
    number, box = pane.line("line 2").locator(".rjw-number").bounding_box(), pane.log.bounding_box()
    pane.page.mouse.move(number["x"] + 8, number["y"] + 8)
    pane.page.mouse.down()
    pane.page.mouse.move(box["x"] + 300, box["y"] + box["height"] + 30, steps=8)
    expect(pane.line("line 200")).to_be_attached()
    pane.page.mouse.up()
    pane.page.keyboard.press("Control+c")
    text = wait_until(lambda: (text := copied(pane)).startswith("line 2\n") and text)
    assert (text.count("\n") > 100, text in log) == (True, True)


def test_a_filter_does_not_keep_the_old_place_among_matches(pane_of):
    pane = pane_of("".join(f"hit {n}{' ValueError' * (n % 30 == 0)}\n" for n in range(218)))
    pane.shows("hit 217")
    pane.search.fill("hit")
    expect(pane.count).to_have_text("218/218")
    pane.press("Errors only")
    expect(pane.count).to_have_text("8")
    pane.press("Next match")
    expect(pane.count).to_have_text(re.compile(r"^[1-8]/8$"))


def test_a_slow_search_lands_on_the_first_match(notebook, scripted):
    scripted.ray.add("logged").say(
        "".join(f"{'hit' if n % 1000 == 500 else 'line'} {n}\n" for n in range(42_000))
    )
    slow = """\
import time
from rayjob_widgets.logs.view.filtered_document import FilteredDocument
search = FilteredDocument.search
FilteredDocument.search = lambda doc, text, **kw: (time.sleep(bool(text)), search(doc, text, **kw))
client.job('logged')"""
    pane = Pane(notebook(slow, address=scripted.address))
    pane.shows("line 41999")
    pane.log.press("Home")
    pane.shows("line 0")
    pane.search.fill("hit")
    expect(pane.count).to_have_text("1/42")
    pane.shows("hit 500")


def test_a_saved_failure_can_be_shown_in_its_log(notebook, scripted):
    remote = scripted.ray.add("failed")
    remote.say(TRACEBACK + numbered(0, 15))
    remote.end("FAILED", 1)
    book = notebook(
        "job = client.job('failed'); job.wait(); job.logs();",
        "client.job('failed')",
        address=scripted.address,
    )
    book.run(0)
    book.restart()
    scripted.ray.jobs.clear()
    book.run(2)
    pane = Pane(book, 1)
    expect(pane.root).to_contain_text("saved copy")
    pane.press("Show in log")
    expect(pane.current).to_have_text("KeyError: 7")


def test_a_filter_that_is_still_scanning_does_not_pass_for_the_whole(notebook, scripted):
    remote = scripted.ray.add("long")
    remote.say(("ERROR: bad\n" + "fine\n" * 50_000) * 16)
    remote.end()
    pane = Pane(notebook("client.job('long')", address=scripted.address))
    state = pane.root.locator(".rjw-follow-state")
    expect(state).to_have_text(re.compile(r"800,01\d lines · ended"))
    state.evaluate(
        """node => new MutationObserver(() => (window.states ??= []).push(node.textContent))
            .observe(node, {childList: true, characterData: true, subtree: true})"""
    )
    pane.press("Errors only")
    expect(state).to_have_text("16 lines · ended")
    *earlier, _ = [text for text in pane.page.evaluate("states") if not text.startswith("800,")]
    assert {text.partition(" · ")[2] for text in earlier} == {"still scanning…"}


def test_a_search_typed_during_a_cell_counts_new_lines(open_pane, puppet):
    pane = open_pane()
    puppet.say("found\n")
    pane.shows("found")
    with pane.book.blocked_by(1):
        pane.search.fill("found")
        expect(pane.count).to_contain_text("1/1")
        puppet.say("found\nfound\n")
        expect(pane.count).to_contain_text("/3")


def test_a_slow_answer_is_not_put_down_to_a_cell_and_a_silent_kernel_shows(open_pane):
    pane = open_pane()
    pane.shows("ready")
    kernel = psutil.Process(pane.book.evaluate("__import__('os').getpid()"))
    kernel.suspend()
    try:
        pane.press("Errors only")
        expect(pane.root.locator(".rjw-pane .rjw-notice")).to_have_text("Working…")
        expect(pane.root).to_contain_text("behind, waiting for the kernel")
    finally:
        kernel.resume()
    expect(pane.root).to_contain_text("following")
