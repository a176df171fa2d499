"""The job table, the charts, progress and notifications, and whether all can use them."""

import re
import time

import pytest
from aiohttp import web
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

import rayjob_widgets as rw
from tests.browser.test_console import CONSOLE, button, option, submit, tab
from tests.support.jobs import Puppet, python
from tests.support.lab import BLOCKING_CELL
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

NOTIFICATIONS = """window.notes = [];
window.Notification = class {
    static permission = "default";
    static async requestPermission() { return (this.permission = "granted"); }
    constructor(title) { notes.push(title); }
}; null"""


def rows(output):
    return output.get_by_role("table", name="Jobs").locator("tbody tr[aria-rowindex]")


def assert_accessible(book):
    for theme in ("Dark", "Light"):
        book.use_theme(theme)
        violations = Axe().run(book.page, context=".rjw-console").response["violations"]
        assert [(v["id"], [node["html"] for node in v["nodes"]]) for v in violations] == []


def test_compare_stop_and_delete_several_then_restart(notebook, client, puppet, tmp_path):
    other = Puppet(tmp_path)
    theirs = client.submit(rw.JobSpec(other.entrypoint, name="daily <b>theirs</b>"))
    book = notebook(CONSOLE)
    book.page.evaluate(NOTIFICATIONS)
    console = book.run(0)
    option(console, "General")
    console.get_by_label("Name", exact=True).fill("daily mine")
    submit(console, puppet.entrypoint)
    puppet.say("step=1 loss=100\nstep=2 loss=10\nstep=3 loss=nan\nstep=4 loss=0.1\n")
    other.say("step=1 loss=7\nstep=4 loss=5\n")
    chart = console.get_by_role("img", name="Chart of loss by step")
    expect(chart.locator(".rjw-stroke")).to_have_count(1)
    assert chart.locator(".rjw-stroke").get_attribute("d").count("M") == 2  # NaN is a gap.
    tab(console, "Charts 1")
    chart.hover(position={"x": 52, "y": 50})
    expect(console.locator(".rjw-legend").first).to_contain_text("100 at step 1")
    button(console, "Log scale for loss").click()
    expect(chart).to_contain_text("0.1110100")
    expect(console.get_by_role("group", name="Timeline")).to_contain_text("upload")
    expect(console.locator(".rjw-status")).to_contain_text("of 2 CPU")

    console.get_by_label("Search jobs").fill("daily")
    expect(rows(console)).to_have_count(2)
    console.get_by_label(f"Select {theirs.id}").check()
    expect(button(console, "Compare 1")).to_be_hidden()
    console.get_by_label("Select all shown").check()
    button(console, "Compare 2").click()
    expect(console.locator(".rjw-comparison .rjw-legend").first).to_contain_text(
        "daily <b>theirs</b>: 5"
    )
    expect(console.locator(".rjw-view")).not_to_contain_text("theirs")
    expect(console.locator("b")).to_have_count(0)
    option(console, "Code")
    expect(console.get_by_role("region", name="Python")).to_be_visible()
    assert_accessible(book)

    before = len(client.jobs())
    book.restart()
    book.run(1)
    book.run(0)
    expect(console.locator(".rjw-title")).to_contain_text("daily mine")
    expect(console.get_by_role("log")).to_contain_text("loss=0.1")
    assert len(client.jobs()) == before

    button(console, "Notify me").click()
    console.get_by_label("Search jobs").fill("daily")
    console.get_by_label("Select all shown").check()
    button(console, "Stop selected").click()
    button(console, "Stop 2 jobs").click()
    console.get_by_label("Phase filter").select_option("Stopped")
    expect(rows(console)).to_have_count(2)
    [note] = wait_until(lambda: book.page.evaluate("notes"))
    assert note.startswith("Stopped: daily-mine-")
    rows(console).filter(has_text="theirs").click()
    expect(console.get_by_role("log")).to_contain_text("loss=7")
    button(console, "Delete selected").click()
    button(console, "Delete 2 jobs").click()
    expect(rows(console)).to_have_count(0)
    assert len(client.jobs()) == before - 2


def test_a_bulk_delete_says_what_is_hidden_and_leaves_no_trace(notebook, scripted):
    scripted.ray.skew = -60
    for number in range(30):
        (job := scripted.ray.add(f"run-{number:02}")).say("loss=2\nloss=1\n")
        job.end()
    scripted.ray.skew = 0
    book = notebook("table = rw.JobTable(client); table", address=scripted.address)
    table = book.run(0)
    scroller = table.locator(".rjw-table .rjw-table-scroller")
    expect(table).to_contain_text("30 jobs")
    box = scroller.bounding_box()
    corner = box["x"] + box["width"] - 4, box["y"] + box["height"] - 4
    book.page.mouse.move(*corner)
    book.page.mouse.down()
    book.page.mouse.move(corner[0], corner[1] + 300, steps=3)
    book.page.mouse.up()
    for name in ("run-29", "run-28"):
        table.get_by_label("Search jobs").fill(name)
        table.get_by_label(f"Select {name}").check()
    button(table, "Compare 2").click()
    chart = table.locator(".rjw-comparison").get_by_role("img", name="Chart of loss")
    expect(chart.locator(".rjw-stroke")).to_have_count(2)
    assert scroller.bounding_box()["height"] > box["height"] + 250
    button(table, "Delete selected").click()
    expect(table.locator(".rjw-question")).to_contain_text(
        "Delete run-28, and 1 job that the filter hides (run-29)? They are removed from the cluster"
    )
    button(table, "Delete 2 jobs").click()
    wait_until(lambda: book.evaluate("len(table.selected)") == 0)
    expect(table.locator(".rjw-stroke")).to_have_count(0)


def test_delete_behind_a_running_cell_spares_the_job_that_was_clicked_before(notebook, scripted):
    for name in ("shown", "clicked"):
        scripted.ray.add(name).end()
    book = notebook(CONSOLE, BLOCKING_CELL, address=scripted.address)
    console = book.run(0)
    button(console, "shown").click()
    expect(console.locator(".rjw-status .rjw-busy-note")).to_be_attached()
    with book.blocked_by(1):
        button(console, "clicked").click()
        button(console, "Delete").click()
        expect(console).to_contain_text("Delete shown with")
        button(console, "Delete job").click()
    expect(console.locator(".rjw-title")).to_have_text("clicked")
    wait_until(lambda: "Nothing was done" in console.inner_text() or len(scripted.ray.jobs) < 2)
    assert "clicked" in scripted.ray.jobs


def test_the_table_keeps_the_users_place(notebook, scripted):
    def top_of(name):
        return button(table, name).bounding_box()["y"] - scroller.bounding_box()["y"]

    for number in range(40):
        scripted.ray.skew = number - 100
        scripted.ray.add(f"run-{number:02}").end()
    scripted.ray.skew = 0
    table = notebook("rw.JobTable(client)", address=scripted.address).run(0)
    scroller = table.locator(".rjw-table .rjw-table-scroller")
    button(table, "run-39").click()
    expect(table.locator("tr[aria-current=true]")).to_contain_text("run-39")
    scroller.evaluate("node => node.scrollTop = 560")
    before = top_of("run-17")
    scroller.evaluate("node => node.style.height = '160px'")
    scripted.ray.add("newest")
    expect(table).to_contain_text("41 jobs")
    assert top_of("run-17") == before


def test_the_dashboard_opens_through_the_jupyter_server(notebook, client):
    view = notebook("client.submit(rw.JobSpec('true'))").run(0)
    link = view.get_by_role("link", name="Dashboard")
    expect(link).to_have_attribute("href", re.compile(r"^/notebook/project/name/proxy/\d+/#/jobs/"))
    with view.page.expect_popup() as popup:
        link.click()
    expect(popup.value.locator("#root")).to_contain_text(re.compile("Token|Overview"))
    popup.value.close()


def test_a_running_jobs_duration_is_by_the_clusters_clock(notebook, scripted):
    scripted.ray.skew = -7200
    scripted.ray.add("behind")
    scripted.ray.add("ended", start_time=scripted.ray.milliseconds() - 600_000).end()
    book = notebook("table = rw.JobTable(client); table", "table", address=scripted.address)
    table = book.run(0)
    duration = rows(table).filter(has_text="behind").get_by_role("cell").nth(4)
    expect(duration).to_have_text(re.compile(r"^(1m )?\d+s$"))
    button(table, "Duration").click()
    expect(rows(table).first).to_contain_text("ended")

    scripted.ray.skew += 3700  # No row changes.
    expect(duration).to_contain_text("1h")
    expect(rows(table).first).to_contain_text("behind")
    # A later view, as after a reload, has the right time from the start.
    assert "1h" in rows(book.run(1)).get_by_role("cell").nth(4).text_content()


@pytest.mark.exhaustive
def test_progress_from_tasks_and_from_ray_data(notebook, tmp_path):
    code = f"""
        import os, time, ray
        def hold(number, stage):
            while number > 1 and not os.path.exists({str(tmp_path)!r} + stage):
                time.sleep(0.1)
        ray.get([ray.remote(hold).remote(number, "/tasks") for number in range(5)])
        data = ray.data.range(4, override_num_blocks=4)
        data.map(lambda row: hold(row["id"], "/data") or row).materialize()
    """
    view = notebook(f"client.submit(rw.JobSpec({python(code)!r}))").run(0)
    try:
        expect(view).to_contain_text("2 of 5 tasks submitted so far")
        (tmp_path / "tasks").touch()
        expect(view).to_contain_text("2 of 4 Ray Data blocks", timeout=120_000)
        expect(view.get_by_role("progressbar")).to_be_visible()
    finally:
        for stage in ("tasks", "data"):
            (tmp_path / stage).touch()


def test_five_thousand_jobs_and_a_cluster_that_goes(notebook):
    """Ray would need hours to run so many, so a stand-in lists them."""
    now = int(time.time() * 1000)
    jobs = [
        {
            "submission_id": f"run-{number}",
            "status": "FAILED" if number % 10 == 3 else "SUCCEEDED",
            "entrypoint": f"python train.py --seed {number}",
            "start_time": now - 60_000 * (5000 - number),
            "end_time": now - 60_000 * (5000 - number) + 1000 * (number == 1234) + 5000,
        }
        for number in range(5000)
    ]

    async def answer(_request):
        return web.json_response(jobs)

    with Proxy() as server:
        server.fault = answer
        table = notebook("rw.JobTable(client)", address=server.address).run(0)
        expect(table).to_contain_text("5,000 jobs")
        expect(rows(table).first).to_contain_text("run-4999")
        assert rows(table).count() < 40
        table.locator(".rjw-table .rjw-table-scroller").evaluate("node => node.scrollTop = 1e6")
        expect(rows(table).last).to_contain_text("run-0")
        button(table, "Duration").click()
        expect(rows(table).first).to_contain_text("run-1234")
        table.get_by_label("Phase filter").select_option("Failed")
        expect(table).to_contain_text("500 of 5,000 jobs")
        jobs.pop(3)
        expect(table).to_contain_text("499 of 4,999 jobs")
        assert {seen.path for seen in server.seen} == {"/api/jobs/"}
        server.stop()
        expect(table).to_contain_text("These jobs are as last seen.")
        expect(table).to_contain_text("499 of 4,999 jobs")
