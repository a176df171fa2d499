"""Nothing is forgotten: not the cluster, the form, the sign-in, or what a job was given."""

import json
import re

import pytest
from aiohttp import web
from playwright.sync_api import expect

from tests.browser.test_console import CONSOLE, button, option, submit, summary
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

MORE = {"metadata": {"team": "vision"}, "runtime_env": {"env_vars": {"MY_TOKEN": "planted-1"}}}


def demand(scripted, **rights):
    """Each token's methods."""

    async def check(request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.method not in rights.get(token, ""):
            return web.Response(status=403 if token else 401)
        return await scripted.ray.handle(request)

    scripted.fault = check


def connect(console, address, token):
    console.get_by_label("Run on").select_option(label="Another Ray cluster…")
    console.get_by_label("Address").fill(address)
    console.get_by_placeholder("if it needs one").fill(token)
    console.get_by_placeholder("if it needs one").press("Enter")


def sign_in(view, token):
    field = view.get_by_placeholder("from oc whoami -t", exact=True)
    field.fill(token)
    field.press("Enter")


def test_a_cluster_outlasts_a_wrong_token_a_cell_run_and_a_restart(notebook, scripted, lab):
    demand(scripted, planted="GET POST PUT")
    book = notebook("rw.JobConsole()", "pass")
    console = book.run(0)
    connect(console, scripted.address, "wrong")
    expect(console.get_by_role("alert")).to_contain_text("paste a fresh one under Token")
    expect(console.get_by_label("Address")).to_have_value(scripted.address)
    connect(console, scripted.address, "planted")
    expect(console).to_contain_text("connected")
    expect(console.get_by_role("alert")).to_have_count(0)
    option(console, "Environment")
    console.get_by_label("Variables").fill("HF_TOKEN=planted-2")
    submit(console, "echo first")
    expect(console.get_by_role("status")).to_have_text("Running")

    book.run(0)
    expect(console.get_by_label("Run on")).to_have_value(scripted.address)
    expect(console.get_by_label("Entrypoint")).to_have_value("echo first")
    expect(console.get_by_role("status")).to_have_text("Running")
    button(console, "Submit").click()
    _, second = wait_until(lambda: len(jobs := scripted.ray.jobs) == 2 and jobs.values())
    assert second.info["runtime_env"]["env_vars"] == {"HF_TOKEN": "planted-2"}

    option(console, "Code")
    expect(console.get_by_role("region", name="Python")).to_contain_text("first: HF_TOKEN")
    console.get_by_label("Entrypoint").fill("echo last")
    console.locator(".rjw-copy").click()
    expect(console.locator(".rjw-copy")).to_have_attribute("data-note", "done")
    button(console.locator(".rjw-form"), "Save").click()
    expect(console).to_contain_text("Saved to")
    copied = book.page.evaluate("navigator.clipboard.readText()")
    assert copied == (book.folder / "submit_job.py").read_text()
    assert "echo last" in copied
    book.evaluate(f"__import__('os').environ.update(HF_TOKEN='x') or exec({copied!r}, {{}})")
    assert len(scripted.ray.jobs) == 3
    assert "planted" not in json.dumps(book.save())

    book.restart()
    notice = "node => getComputedStyle(node, '::before').content"
    wait_until(lambda: "no longer live" in console.locator(".rjw-console").evaluate(notice))
    book.run(2)
    book.run(0)
    console.get_by_label("Run on").select_option(label=f"Earlier: {scripted.address}")
    expect(console.get_by_role("alert")).to_contain_text("wants a token")
    console.get_by_placeholder("if it needs one").fill("planted")
    button(console, "Connect").click()
    expect(console.get_by_role("table", name="Jobs").get_by_role("row")).to_have_count(4)


def test_a_new_sign_in_reaches_the_open_job_and_the_notebooks_client(notebook, scripted):
    demand(scripted, old="GET POST PUT")
    book = notebook(
        f"mine = rw.RayJobClient({scripted.address!r}, token='old')\nrw.JobConsole(mine)"
    )
    console = book.run(0)
    submit(console, "true")
    expect(console.get_by_role("status")).to_have_text("Running")
    demand(scripted, viewer="GET", owner="GET POST")
    expect(console).to_contain_text("still trying")
    sign_in(console, "viewer")
    expect(console).not_to_contain_text("still trying")
    assert book.evaluate("len(mine.jobs())") == 1
    button(console, "Stop").click()
    button(console, "Stop job").click()
    expect(console.get_by_role("alert")).to_contain_text("lack permission")
    sign_in(console, "owner")
    expect(console.get_by_role("alert")).to_have_count(0)
    button(console, "Stop").click()
    button(console, "Stop job").click()
    expect(console.get_by_role("status")).to_have_text("Stopped")


def test_a_refused_list_is_said_and_errors_go_with_their_cause(notebook, scripted):
    async def no_list(request):
        is_list = (request.method, request.path) == ("GET", "/api/jobs/")
        return web.Response(status=403) if is_list else await scripted.ray.handle(request)

    scripted.fault = no_list
    book = notebook(CONSOLE, address=scripted.address)
    console = book.run(0)
    expect(console.locator(".rjw-jobs")).to_contain_text("wants a token")
    expect(button(console, "Sign in")).to_be_visible()
    scripted.fault = scripted.ray.handle
    expect(button(console, "Sign in")).to_be_hidden()

    submit(console, "python late.py")
    expect(console.get_by_role("alert")).to_contain_text("There is no late.py")
    (book.folder / "late.py").touch()
    expect(console.get_by_role("alert")).to_have_count(0)
    scripted.stop()
    button(console, "Submit").click()
    expect(console.get_by_role("alert")).to_contain_text("connection was refused")
    scripted.start()
    expect(console).to_contain_text(re.compile("the cluster answers now.* was refused"))
    expect(console.get_by_role("alert")).to_have_count(0)


def test_after_a_restart_edit_shows_all_and_run_again_asks(notebook, scripted):
    book = notebook(
        f"client.submit(rw.JobSpec('python a.py', working_dir='.', **{MORE})).id",
        CONSOLE,
        address=scripted.address,
    )
    (book.folder / "a.py").write_text("first")
    book.run(0)
    book.restart()
    (book.folder / "a.py").write_text("second")
    book.run(2)
    console = book.run(1)
    button(console, "Run again").click()
    expect(console).to_contain_text("Changed since this job was submitted: a.py.")
    scripted.ray.packages.clear()
    button(console, "Run original files").click()
    expect(console).to_contain_text("no longer has the original files")
    assert len(scripted.ray.jobs) == 1
    expect(button(console, "Run original files")).to_be_hidden()
    button(console, "Cancel").click()
    expect(button(console, "Run current files")).to_be_hidden()
    button(console, "Run again").click()
    expect(button(console, "Run current files")).to_be_visible()
    expect(button(console, "Run original files")).to_be_hidden()
    button(console, "Run current files").click()
    wait_until(lambda: len(scripted.ray.jobs) == 2)

    button(console, "Edit").click()
    expect(summary(console)).to_contain_text(re.compile(r"Folder \./ .*Variables MY_TOKEN=••••••"))
    option(console, "More")
    more = console.locator(".rjw-field-more textarea")
    expect(more).to_have_value(re.compile(r'"team": "vision"'))
    assert "planted" not in json.dumps(book.save()["metadata"])
    more.fill("")
    button(console, "Submit").click()
    *_, third = wait_until(lambda: len(jobs := scripted.ray.jobs) == 3 and jobs.values())
    assert (third.info["metadata"], third.info["runtime_env"]["env_vars"]) == (
        {},
        {"MY_TOKEN": "planted-1"},
    )
