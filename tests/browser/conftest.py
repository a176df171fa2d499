from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.lab import Lab, chromium, new_page

_WAS_RELOADED = "performance.getEntriesByType('navigation')[0]?.type === 'reload'"


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with new_page(browser) as page:
        yield page


@pytest.fixture(scope="package")
def shared_page(browser):
    with new_page(browser) as page:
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
    # Seconds after a reload, JupyterLab opens the notebook in its URL, even if it was closed.
    if has_failed or shared_page.evaluate(_WAS_RELOADED):
        shared_page.goto("about:blank")
