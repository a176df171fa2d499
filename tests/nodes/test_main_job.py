"""What the product is for, in a browser, on workers that then go away."""

import importlib.util
import shutil

import pytest
from playwright.sync_api import expect

from tests.browser.test_console import button, option, submit, tab
from tests.support.jobs import SCRIPTS
from tests.support.lab import Lab, chromium, new_page
from tests.support.programs import missing

pytestmark = pytest.mark.extended


@pytest.fixture
def book(hosts, tmp_path):
    cells = (
        f"import rayjob_widgets as rw; client = rw.RayJobClient({hosts.address!r})",
        "rw.JobConsole(client)",
    )
    with (
        chromium() as browser,
        new_page(browser) as page,
        Lab(tmp_path, env={"RAY_AUTH_TOKEN": hosts.token}) as lab,
        lab.notebook(page, *cells) as book,
    ):
        book.set_up(0)
        yield book


def test_ray_train_from_the_form_to_its_model(hosts, book, gate):
    if not importlib.util.find_spec("torch"):
        missing("PyTorch", "Name its CPU build in TEST_PACKAGES.")
    shutil.copy(SCRIPTS / "train_model.py", book.folder)
    console = book.run(1)
    for section, label, text in (
        ("Environment", "Variables", f"GATE={gate.folder}"),
        ("Outputs", "Bring back", "model.pt"),
    ):
        option(console, section)
        console.get_by_label(label).fill(text)
    submit(console, "python train_model.py")

    expect(console.get_by_role("log")).to_contain_text("epoch 2 loss=")
    expect(console.get_by_role("status")).to_have_text("Running")
    expect(console.get_by_role("img", name="Chart of loss by report")).to_be_visible()
    gate.open()
    expect(console.get_by_role("status")).to_have_text("Succeeded")
    expect(console.get_by_role("log")).to_contain_text("epoch 5 loss=")

    for worker in hosts.workers:
        worker.remove()
    tab(console, "Files")
    console.get_by_label("Save to").fill("out")
    button(console, "Download all").click()
    expect(console).to_contain_text("Saved 1 file")
    weights = importlib.import_module("torch").load(book.folder / "out/model.pt")
    assert weights["weight"].shape == (2000, 2000)
