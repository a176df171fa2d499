"""Checks while typing, the preview, code, and the way from a failure to its mending."""

import asyncio
import json
import os

import pytest
from playwright.sync_api import expect

from tests.browser.test_console import CONSOLE, button, option, submit, summary
from tests.support.files import write_files

pytestmark = pytest.mark.extended


def test_from_a_typo_through_a_failure_to_code(notebook):
    book = notebook(CONSOLE)
    index = "https://me:planted-password@pip.example.com/simple"
    book.evaluate(f"__import__('os').environ.update(PIP_INDEX_URL={index!r})")
    script = "import atexit\natexit.register(print, '\\n' * 99)\nimport yamlx"
    write_files(book.folder, {"train.py": script, ".gitignore": "*.pkl", "model.pkl": ""})
    console = book.run(0)
    expect(summary(console)).to_contain_text("Index URL https://me:••••••@pip.example.com/simple")
    option(console, "Package index")
    expect(console.get_by_label("Index URL")).to_have_value(
        "https://me:••••••@pip.example.com/simple"
    )
    expect(console).to_contain_text("Filled in from this machine's pip settings")
    option(console, "General")
    console.locator("summary", has_text="left out").click()
    expect(console.get_by_text("Left out (*.pkl in .gitignore): model.pkl")).to_be_visible()

    entrypoint = console.get_by_label("Entrypoint")
    entrypoint.press_sequentially("python trian.py")
    expect(console.get_by_role("alert")).to_contain_text("Did you mean train.py?")
    expect(entrypoint).to_be_focused()
    option(console, "Resources")
    console.get_by_label("GPUs", exact=True).press_sequentially("8")
    expect(console).to_contain_text("Needs 8 GPU where the cluster has none")
    console.get_by_label("GPUs", exact=True).fill("")
    option(console, "Environment")
    console.get_by_label("Secrets", exact=True).fill("LICENCE=planted-licence")
    submit(console, "python train.py --api-key planted-key")

    expect(console.locator(".rjw-reason")).to_contain_text("The module yamlx is missing")
    expect(console.get_by_role("alert")).to_have_count(0)
    button(console, "Show in log").click()
    expect(console.locator(".rjw-current")).to_contain_text("No module named 'yamlx'")
    button(console, "Add yamlx to the packages").click()
    expect(summary(console)).to_contain_text("Packages yamlx")

    option(console, "Code")
    expect(console.get_by_role("region", name="Python")).to_contain_text('os.environ["LICENCE"]')
    console.get_by_label("Show as").select_option("RayJob manifest")
    expect(console.get_by_role("region", name="RayJob manifest")).to_contain_text("kind: RayJob")
    console.get_by_label("Show as").select_option("Job file")
    expect(console.get_by_role("region", name="Job file")).to_contain_text("${env:API_KEY}")
    assert "planted" not in json.dumps(book.save())

    job_id = console.locator(".rjw-title code").inner_text()
    write_files(book.folder, {"job.yaml": "version: 1\nentrypoint: echo loaded"})
    for source, text in (("job.yaml", "echo loaded"), (job_id, "python train.py --api-key ••••••")):
        console.get_by_label("Load from").fill(source)
        button(console, "Load").click()
        expect(entrypoint).to_have_value(text)


def test_an_upload_shows_progress_and_can_be_cancelled(notebook, proxy):
    async def hold_uploads(request):
        if request.method == "PUT":
            await asyncio.Event().wait()

    proxy.fault = hold_uploads
    book = notebook(CONSOLE, address=proxy.address)
    (book.folder / "data").write_bytes(os.urandom(40 * 10**6))
    console = book.run(0)
    submit(console, "true")
    expect(console).to_contain_text("Uploading 40 MB…")
    button(console, "Cancel").click()
    expect(console).to_contain_text("Cancelled.")
    expect(button(console, "Submit")).to_be_enabled()
    assert proxy.requests(method="POST") == []
