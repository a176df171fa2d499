"""A real JupyterLab, and its notebooks as a user drives them."""

import json
import os
import secrets
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import nbformat
from playwright.sync_api import TimeoutError as PlaywrightTimeoutError
from playwright.sync_api import expect, sync_playwright

from rayjob_widgets.client.clusters.ports import free_ports
from tests.support.programs import find_chromium, missing
from tests.support.stalled_kernels import waking_kernels
from tests.support.waiting import wait_until

expect.set_options(timeout=120_000)

_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
_SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyter-widgets/jupyterlab-manager:plugin": {"saveState": True},
}
_OPEN = """async path => {
    const panel = await jupyterapp.commands.execute("docmanager:open", {path});
    await panel.revealed;
    jupyterapp.shell.activateById(panel.id);
}"""
_CLOSE_ALL = "[...(window.jupyterapp?.shell.widgets('main') ?? [])].forEach(w => w.dispose())"
_IS_CURRENT = "path => jupyterapp.shell.currentWidget?.context?.path === path"


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        path = find_chromium(playwright) or missing(
            "Chromium", "Install it, or run `playwright install chromium`, or set CHROMIUM."
        )
        yield playwright.chromium.launch(executable_path=path, args=_FLAGS)


@contextmanager
def new_page(browser):
    options = {"viewport": {"width": 1280, "height": 1600}}
    with browser.new_context(
        **options, permissions=["clipboard-read", "clipboard-write"]
    ) as context:
        context.set_default_timeout(120_000)
        yield context.new_page()


def free_port():
    return free_ports(1)[0]


class Lab:
    def __init__(self, folder, *, command=None, env=None, base_url="/notebook/project/name/"):
        self.root = Path(folder) / "root"
        self.config = Path(folder) / "config"
        self.root.mkdir(exist_ok=True)
        for plugin, settings in _SETTINGS.items():
            path = (
                self.config
                / "lab/user-settings"
                / f"{plugin.replace(':', '/')}.jupyterlab-settings"
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(settings))
        port, self.token = free_port(), secrets.token_hex(8)
        self.url = f"http://127.0.0.1:{port}{base_url}"
        self.log = Path(folder) / "lab.log"
        options = [
            f"--ServerApp.port={port}",
            f"--ServerApp.base_url={base_url}",
            f"--IdentityProvider.token={self.token}",
            "--ServerApp.ip=127.0.0.1",
            "--ServerApp.allow_root=True",
            "--no-browser",
            "--expose-app-in-browser",
        ]
        private = {f"JUPYTER_{n}_DIR": str(self.config) for n in ("CONFIG", "DATA", "RUNTIME")}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [*(command or [sys.executable, "-m", "jupyterlab"]), *options],
                cwd=self.root,
                env={
                    **os.environ,
                    **private,
                    "IPYTHONDIR": str(self.config),
                    "PATH": path,
                    **(env or {}),
                },
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_until(self._is_up)
        self._helpers = ExitStack()

    def api(self, route, method="GET"):
        url = f"{self.url}api/{route}?token={self.token}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(url, method=method), timeout=30) as answer:
            return json.loads(answer.read() or "null")

    @contextmanager
    def notebook(self, page, *cells, name=None, view="lab/workspaces/{folder}/tree"):
        """Open a new notebook, in a folder of its own."""
        folder = self.root / (name or secrets.token_hex(4))
        folder.mkdir(exist_ok=True)
        document = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
        document.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(document, folder / "jobs.ipynb")
        path = f"{folder.name}/jobs.ipynb"
        if page.url.startswith(self.url):  # Loading JupyterLab again would take seconds.
            page.evaluate(_OPEN, path)
            page.wait_for_function(_IS_CURRENT, arg=path)
        else:
            page.goto(f"{self.url}{view.format(folder=folder.name)}/{path}?token={self.token}")
        try:
            yield Notebook(page, folder / "jobs.ipynb")
        finally:
            page.evaluate(_CLOSE_ALL)
            for session in self.api("sessions"):
                self.api(f"sessions/{session['id']}", "DELETE")

    def __enter__(self):
        self._helpers.enter_context(waking_kernels(self.config))
        return self

    def __exit__(self, *_):
        self._helpers.close()
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(20)
        self._process.kill()  # Its kernels end with it.
        self._process.wait()

    def _is_up(self):
        assert self._process.poll() is None, self.log.read_text()
        with suppress(OSError):
            return self.api("status")


class Notebook:
    _PANEL = "window.jupyterapp?.shell.currentWidget"

    def __init__(self, page, path):
        self.page = page
        self.path = path
        self.folder = path.parent
        self._wait_for_kernel()

    def command(self, name, **arguments):
        self.page.evaluate("([n, a]) => void jupyterapp.commands.execute(n, a)", [name, arguments])

    def start(self, index):
        """Run a cell without waiting for it."""
        self.page.evaluate(f"index => ({self._PANEL}).content.activeCellIndex = index", index)
        self.command("notebook:run-cell")

    def set_up(self, index):
        """Run a cell that does no harm twice, and again if a new kernel has lost the request."""
        count = f"{self._PANEL}.content.widgets[{index}].model.executionCount"
        for _ in range(2):
            self.start(index)
            with suppress(PlaywrightTimeoutError):
                return self.page.wait_for_function(count, timeout=45_000)
        return self.run(index)

    def run(self, index):
        self.page.evaluate(f"index => ({self._PANEL}).content.activeCellIndex = index", index)
        self.page.evaluate(
            "async () => void await jupyterapp.commands.execute('notebook:run-cell')"
        )
        return self.output(index)

    def output(self, index):
        cells = self.page.locator(".jp-Notebook").last.locator(".jp-Cell")
        return cells.nth(index).locator(".jp-Cell-outputArea")

    def evaluate(self, expression):
        """The JSON value of a Python expression in the kernel, outside any cell."""
        reply = self.page.evaluate(
            f"""async code => (await {self._PANEL}.sessionContext.session.kernel.requestExecute(
                {{code: "", silent: true, user_expressions: {{code}}}}).done).content""",
            f"__import__('json').dumps({expression}).encode().hex()",
        )["user_expressions"]["code"]
        assert reply["status"] == "ok", reply
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    @contextmanager
    def blocked_by(self, index):
        """Keep the kernel busy in the cell `index`, which holds `BLOCKING_CELL`."""
        self.start(index)
        wait_until((self.folder / "busy").exists)
        try:
            yield
        finally:
            (self.folder / "busy").unlink()

    def save(self):
        self.page.evaluate(f"{self._PANEL}.context.save()")
        return nbformat.read(self.path, 4)

    def reload(self):
        self.save()
        self.page.reload()
        self._wait_for_kernel()

    def restart(self):
        self.page.evaluate(f"{self._PANEL}.sessionContext.restartKernel()")
        self._wait_for_kernel()

    def interrupt(self):
        kernel = f"{self._PANEL}?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.connectionStatus === 'connected'")
        self.page.evaluate(f"{kernel}.interrupt()")

    def kernel_status(self):
        """Whether the kernel is busy, as the page has it."""
        return self.page.evaluate(f"{self._PANEL}.sessionContext.session.kernel.status")

    def set_hidden(self, is_hidden):
        """A headless page is never hidden, so it is told that it is."""
        self.page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )

    def use_theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(
            f'body[data-jp-theme-name="JupyterLab {name}"]', state="attached"
        )
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def _wait_for_kernel(self):
        kernel = f"{self._PANEL}?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.connectionStatus === 'connected'")
        self.page.wait_for_function(f"{kernel}.info")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")


BLOCKING_CELL = """\
import pathlib, time
busy = pathlib.Path("busy")
busy.touch()
while busy.exists():
    time.sleep(0.05)"""
