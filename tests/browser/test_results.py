"""From the form to files on disk."""

import re

from playwright.sync_api import expect

from tests.browser.test_console import button, option, submit, tab
from tests.support.files import write_files

SCRIPT = """
import sys
open("loss.svg", "w").write(
    '<svg xmlns="http://www.w3.org/2000/svg" width="300" height="120" onload="top.hacked=1">'
    '<path d="M0 9Q40 110 300 112" fill="none" stroke="teal"/></svg>'
)
open("scores.csv", "w").write(f"name,lr\\n<b>first</b>,{sys.argv[1]}\\n")
"""


def test_outputs_are_listed_previewed_and_downloaded(notebook, node):
    book = notebook("rw.JobConsole(client)", address=node.server.address)
    write_files(book.folder, {"train.py": SCRIPT, "out/scores.csv": "mine"})
    console = book.run(0)
    for section, label, text in (
        ("Parameters", "Values", "lr=0.01"),
        ("Outputs", "Bring back", "*.svg\nscores.csv\nmodel.pt"),
    ):
        option(console, section)
        console.get_by_label(label).fill(text)
    submit(console, "python train.py {lr}")
    expect(console.locator(".rjw-tab.rjw-new")).to_have_text("Files 2 ⚠")
    expect(console.get_by_role("log")).to_be_visible()
    tab(console, "Files")
    expect(console.locator(".rjw-new")).to_have_count(0)
    expect(console.locator(".rjw-saved-note")).to_contain_text(
        re.compile(r"Outputs loss.svg \(.*scores.csv")
    )
    expect(console.get_by_role("img", name="loss.svg")).to_have_js_property("naturalWidth", 300)
    expect(console).to_contain_text("The output model.pt matched no file.")
    expect(console).to_contain_text(re.compile(r"2 files.*kept with the run"))
    console.get_by_role("listbox", name="Files").select_option(index=1)
    expect(console.get_by_role("cell", name="<b>first</b>")).to_be_visible()
    assert book.page.evaluate("window.hacked") is None

    console.get_by_label("Save to").fill("out")
    button(console, "Download all").click()
    expect(console).to_contain_text("has different files named scores.csv")
    assert (book.folder / "out/scores.csv").read_text() == "mine"
    button(console, "Overwrite").click()
    expect(console).to_contain_text("Saved 2 files")
    assert (book.folder / "out/scores.csv").read_text().endswith(",0.01\n")
