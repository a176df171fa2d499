from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.lab import CHROMIUM_FLAGS, Lab
from tests.support.programs import find_chromium, missing

expect.set_options(timeout=120_000)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        path = find_chromium(playwright) or missing(
            "Chromium", "Install it, or run `playwright install chromium`, or set CHROMIUM."
        )
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@contextmanager
def _new_page(browser):
    options = {"viewport": {"width": 1280, "height": 1600}}
    with browser.new_context(
        **options, permissions=["clipboard-read", "clipboard-write"]
    ) as context:
        context.set_default_timeout(120_000)
        yield context.new_page()


@pytest.fixture
def page(browser):
    with _new_page(browser) as page:
        yield page


@pytest.fixture(scope="package")
def shared_page(browser):
    with _new_page(browser) as page:
        yield page


@pytest.fixture(scope="package")
def lab(tmp_path_factory, cluster):
    with Lab(tmp_path_factory.mktemp("lab"), env={"RAY_AUTH_TOKEN": cluster.token}) as lab:
        yield lab


@pytest.fixture
def notebook(lab, shared_page, cluster, request):
    """Opens a notebook of the given cells, in which `rw` and `client` are defined."""
    failures = request.session.testsfailed
    with ExitStack() as stack:

        def open_notebook(*cells, address=cluster.address):
            setup = f"import rayjob_widgets as rw; client = rw.RayJobClient({address!r})"
            opened = stack.enter_context(lab.notebook(shared_page, *cells, setup))
            opened.set_up(len(cells))
            return opened

        yield open_notebook
        if has_failed := request.session.testsfailed > failures:
            shared_page.screenshot(path=Path("test-results") / f"{request.node.name}.png")
    if has_failed:
        shared_page.goto("about:blank")
