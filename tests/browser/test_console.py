"""The console in real JupyterLab, found by labels and roles as a user would find it."""

import json
import re
import shutil

import psutil
import pytest
from playwright.sync_api import expect

from tests.support.files import write_files
from tests.support.jobs import SCRIPTS, python
from tests.support.lab import BLOCKING_CELL, Lab
from tests.support.pip_index import pip_index
from tests.support.waiting import wait_until

CONSOLE = "rw.JobConsole(client)"


def button(output, name):
    return output.get_by_role("button", name=name, exact=True)


def option(console, name):
    """Shows one section of the form's options."""
    options = console.locator(".rjw-options")
    options.wait_for(state="attached")
    if not options.is_visible():
        button(console, "Options").click()
    button(options, name).click()
    expect(button(options, name)).to_have_class(re.compile("rjw-open"))


def tab(view, name):
    found = view.locator(".rjw-view > .rjw-tabs").get_by_role("button", name=name)
    found.click()
    expect(found).to_have_class(re.compile("rjw-open"))


def summary(console):
    return console.locator(".rjw-settings")


def submit(console, entrypoint):
    console.get_by_label("Entrypoint").fill(entrypoint)
    button(console, "Submit").click()


def test_from_no_cluster_to_a_finished_job(notebook):
    book = notebook("import rayjob_widgets\nrayjob_widgets.JobConsole()")
    shutil.copy(SCRIPTS.parents[1] / "notebooks/train.py", book.folder)
    console = book.run(0)
    expect(console).to_contain_text("Ray starts at the first Submit")
    expect(console).to_contain_text(re.compile(r"\d files?, "))
    option(console, "Environment")
    console.get_by_label("Variables").fill("EPOCHS=3")
    submit(console, "python train.py")

    expect(console).to_contain_text("Starting Ray on this machine")
    kernel = psutil.Process(book.evaluate("__import__('os').getpid()"))  # It is not blocked.
    expect(console.get_by_role("status")).to_have_text("Succeeded")
    expect(console.get_by_role("log")).to_contain_text("Training finished.")
    expect(console.get_by_role("log").get_by_text("Epoch")).to_have_count(3)
    expect(console).to_contain_text("exit code 0")
    expect(console).to_contain_text(re.compile(r"\d of \d+ CPU"))

    ray = kernel.children(recursive=True)
    assert len(ray) > 5
    book.page.goto("about:blank")  # Or a dialog about the kernel would stay for the next test.
    kernel.kill()
    assert psutil.wait_procs(ray, timeout=60)[1] == []


def test_a_failure_run_again_and_delete(notebook, client):
    console = notebook(CONSOLE).run(0)
    option(console, "General")
    console.get_by_label("Name", exact=True).fill("<img src=x>")
    console.get_by_label("Entrypoint").fill(python("raise ValueError('<b>bad</b> value')"))
    console.get_by_label("Entrypoint").press("Enter")
    expect(console.get_by_role("status")).to_have_text("Failed")
    expect(console).to_contain_text("ValueError: <b>bad</b> value. See its traceback")
    expect(console).to_contain_text("<img src=x>")
    expect(console.locator("b, img")).to_have_count(0)
    first = client.jobs()[0].id
    expect(console.get_by_role("link", name="Dashboard")).to_have_attribute(
        "href", f"/notebook/project/name/proxy/{client.address().rpartition(':')[2]}/#/jobs/{first}"
    )

    button(console, "Run again").click()
    second = wait_until(lambda: (newest := client.jobs()[0].id) != first and newest)
    expect(console.locator(".rjw-title")).to_contain_text(second)
    expect(console.get_by_role("log")).to_contain_text("Traceback")
    button(console, "Delete").click()
    button(console, "Cancel").click()
    expect(button(console, "Delete job")).to_be_hidden()
    button(console, "Delete").click()
    button(console, "Delete job").click()
    expect(console).to_contain_text("Deleted, with its saved log.")
    expect(button(console, "Run again")).to_be_hidden()
    assert client.jobs()[0].id == first


@pytest.mark.oldest
def test_stop_asks_first_and_waits_for_ray(notebook):
    console = notebook(CONSOLE).run(0)
    submit(console, "trap '' TERM; echo $((6 * 7)) ready; sleep 600")
    expect(console.get_by_role("log")).to_contain_text("42 ready")
    expect(console).to_contain_text(re.compile(r"[3-9]s"))  # The duration ticks.
    button(console, "Stop").click()
    expect(console.get_by_role("status")).to_have_text("Running")
    button(console, "Stop job").click()
    expect(console.get_by_role("status")).to_have_text("Stopping")
    expect(console.get_by_role("status")).to_have_text("Stopped")


def test_errors_stand_beside_their_fields_and_typing_stays(notebook):
    console = notebook(CONSOLE).run(0)

    def beside(label):
        field = console.locator(".rjw-field").filter(has=console.page.get_by_label(label))
        return field.get_by_role("alert")

    option(console, "Resources")
    console.get_by_label("Memory").fill("4")
    button(console, "Options").click()
    button(console, "Submit").click()
    expect(beside("Entrypoint")).to_contain_text("Give a command")
    expect(console.locator(".rjw-summary").get_by_role("alert")).to_contain_text("Memory: '4'")
    button(console, "Memory 4").click()
    expect(console.get_by_label("Memory")).to_be_focused()
    expect(beside("Memory")).to_contain_text("Add a unit")
    console.get_by_label("Memory").fill("")
    option(console, "General")
    console.get_by_label("Packages").fill("missing.txt")
    submit(console, "python -m train")
    expect(beside("Packages")).to_contain_text("no requirements file at")
    expect(console.get_by_role("alert")).to_have_count(1)
    expect(console.get_by_label("Entrypoint")).to_have_value("python -m train")


def test_another_cluster_a_private_index_and_no_secret_saved(notebook, proxy):
    book = notebook("console = rw.JobConsole(); console")
    console = book.run(0)
    console.get_by_label("Run on").select_option(label="Another Ray cluster…")
    console.get_by_label("Address").fill(proxy.address)
    console.get_by_placeholder("if it needs one").fill("planted-token")
    button(console, "Connect").click()
    expect(console).to_contain_text("connected")
    assert proxy.seen[-1].headers["authorization"] == "Bearer planted-token"

    proxy.stop()
    write_files(
        book.folder,
        {"show.py": "import os, rjwform; print(rjwform.BUILD, len(os.environ['API_KEY']))"},
    )
    with pip_index("rjwform", "from the form", login="me:planted-password") as index:
        option(console, "Environment")
        console.get_by_label("Variables").fill("export API_KEY='planted-key'")
        option(console, "Package index")
        console.get_by_label("Index URL").fill(
            index.address.replace("//", "//me:planted-password@")
        )
        option(console, "General")
        console.get_by_label("Packages").fill("rjwform")
        submit(console, "python show.py")
        expect(console.get_by_role("alert")).to_contain_text("connection was refused")
        proxy.start()
        button(console, "Submit").click()
        expect(console.get_by_role("log")).to_contain_text("from the form 11", timeout=200_000)

    assert book.evaluate("console.form.spec.env") == {"API_KEY": "planted-key"}
    saved = json.dumps(book.save())
    assert "API_KEY" in saved  # The widgets' state was saved.
    assert "planted" not in saved


def test_a_busy_kernel_stops_neither_updates_nor_clicks(notebook, client, puppet):
    book = notebook(CONSOLE, BLOCKING_CELL)
    console = book.run(0)
    before = len(client.jobs())
    with book.blocked_by(1):
        for typed in ("typed first", puppet.entrypoint):
            console.get_by_label("Entrypoint").fill(typed)
            button(console, "Options").focus()
        button(console, "Submit").dblclick()
        # With subshells the click is handled at once.
        expect(console).to_contain_text(
            re.compile("when the running cell ends|entrypoint is running")
        )
    expect(console.get_by_role("status")).to_have_text("Running")
    expect(console).not_to_contain_text("running cell")
    assert len(client.jobs()) == before + 1

    with book.blocked_by(1):
        option(console, "Outputs")  # It is sent to the page only now.
        expect(console.get_by_label("Bring back")).to_be_visible()
        puppet.say("while busy\n")
        expect(console.get_by_role("log")).to_contain_text("while busy")


@pytest.mark.extended
def test_a_job_shown_by_a_cell_that_then_waits_for_it(notebook, puppet):
    book = notebook(
        f"job = client.submit(rw.JobSpec({puppet.entrypoint!r}))\ndisplay(job)\njob.wait();"
    )
    puppet.say("before the wait\n")
    book.start(0)
    view = book.output(0)
    expect(view.get_by_label("Search the log")).to_be_visible()
    expect(view.get_by_role("log")).to_contain_text("before the wait")
    puppet.end()
    expect(view.get_by_role("status")).to_have_text("Succeeded")

    note = wait_until(
        lambda: "SUCCEEDED" in (text := book.save().cells[0].outputs[1].data["text/plain"]) and text
    )
    job_id = book.evaluate("job.id")
    assert note.startswith(f"Job {job_id}: SUCCEEDED as of")
    line = note.partition("Reattach with: ")[2]
    assert book.evaluate(f"[exec({line + '.id'!r}, {{}}), eval({line.split('; ')[1]!r}).id]") == [
        None,
        job_id,
    ]
    expect(view.get_by_text("Reattach with")).to_be_hidden()


@pytest.mark.extended
def test_status_and_log_return_after_a_reload(notebook, puppet):
    boxed = (
        "import ipywidgets\ndisplay(ipywidgets.VBox([rw.SubmitForm(client)]))\nprint('own text')"
    )
    book = notebook(CONSOLE, boxed)
    expect(book.run(1).get_by_label("Entrypoint")).to_be_visible()
    expect(book.output(1).get_by_text("own text")).to_be_visible()  # Only our note is hidden.
    console = book.run(0)
    expect(console.get_by_label("Entrypoint")).to_be_visible()
    expect(console.get_by_text("Run this cell to show")).to_have_count(1)
    expect(console.get_by_text("Run this cell to show")).to_be_hidden()
    submit(console, puppet.entrypoint)
    puppet.say("before the reload\n")
    expect(console.get_by_role("log")).to_contain_text("before the reload")
    book.reload()
    puppet.say("after the reload\n")
    expect(console.get_by_role("log")).to_contain_text("before the reload")
    expect(console.get_by_role("log")).to_contain_text("after the reload")
    expect(console.get_by_label("Entrypoint")).to_have_value(puppet.entrypoint)
    puppet.end()
    expect(console.get_by_role("status")).to_have_text("Succeeded")


@pytest.mark.extended
def test_running_the_cell_again_leaks_nothing_and_stops_no_job(notebook, puppet, client):
    book = notebook("console = rw.JobConsole(client); console", "console.close()")
    census = (
        "[len(__import__('ipywidgets').widgets.widget._instances),"
        " len((bound := console.job._async.binding._bound)[0].followers._followers),"
        " bound[1]._interests[rw.client.status.watcher.Interest.SHOWN]]"
    )
    console = book.run(0)
    submit(console, puppet.entrypoint)
    expect(console.get_by_role("status")).to_have_text("Running")
    widgets, *interests = book.evaluate(census)
    for _ in range(3):
        book.run(0)
    expect(console.get_by_role("status")).to_have_text("Running")
    wait_until(lambda: (now := book.evaluate(census))[0] <= widgets and now[1:] == interests)
    book.run(1)
    wait_until(lambda: book.evaluate(census) == [0, 0, 0])
    assert client.jobs()[0].status().phase == "RUNNING"


@pytest.mark.extended
def test_without_anywidget_a_plain_tail_shows_until_the_reload(page, cluster, puppet, tmp_path):
    switch = {"labconfig/page_config.json": '{"disabledExtensions": {"anywidget": true}}'}
    write_files(tmp_path / "config", switch)
    cell = f"import rayjob_widgets as rw; rw.JobConsole(rw.RayJobClient({cluster.address!r}))"
    with (
        Lab(tmp_path, env={"RAY_AUTH_TOKEN": cluster.token}) as lab,
        lab.notebook(page, cell) as book,
    ):
        console = book.run(0)
        submit(console, puppet.entrypoint)
        puppet.say("\r1%\r\x1b[31m<b>99%</b>\n")
        expect(console.get_by_role("log")).to_contain_text("<b>99%</b>")
        expect(console).to_contain_text("Reload the page")
        assert "rror" not in console.inner_text()
        option(console, "Outputs")
        expect(console.get_by_label("Bring back")).to_be_visible()
        tab(console, "Details")
        expect(console.get_by_role("rowheader", name="Entrypoint")).to_be_visible()
        tab(console, "Log")

        (lab.config / "labconfig/page_config.json").unlink()
        book.reload()
        expect(console.get_by_label("Search the log")).to_be_visible()
        expect(console.get_by_role("log")).to_contain_text("<b>99%</b>")
