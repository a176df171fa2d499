"""A new console against that of an earlier commit: python -m benchmarks.console [NAME...]

It needs the tests' environment. docs/internals/performance.md describes each measure.
"""

import os
import statistics
import sys
import tempfile

import rayjob_widgets as rw
from benchmarks.logs import Bench, flood_figures
from benchmarks.releases import ROOT, package_of
from tests.support.jobs import Puppet

EARLIER = "a2ac195"
OPENINGS, FLOODS = 7, 3
COUNT_WIDGETS = "len(__import__('ipywidgets').widgets.widget._instances)"
# The form's script has loaded, and the table has its rows.
IS_USABLE = """document.querySelector('.rjw-form .rjw-busy-note')
    && document.querySelector('.rjw-table')?.textContent.includes('true')"""
HAS_LOG = "[...document.querySelectorAll('.rjw-line')].some(n => n.textContent.includes('ready'))"
HAS_NOTEBOOK = "document.querySelector('.jp-Notebook .jp-Cell')"
HAS_BUTTON = "document.querySelector('.widget-button')"
KERNEL = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
RUN_FIRST_CELL = """() => {
    jupyterapp.shell.currentWidget.content.activeCellIndex = 0;
    window.began = performance.now();
    jupyterapp.commands.execute("notebook:run-cell");
}"""
# The request waits its turn behind the running cell, so its answer marks that cell's end.
NOTE_THE_CELLS_END = f"""() => void {KERNEL}.requestIsComplete({{code: ""}})
    .then(() => window.began = performance.now())"""


def noting(name, condition):
    """A script that notes when the condition first holds. The page's clock has no polling delay."""
    return f"""new MutationObserver((_, observer) => {{
        if (!({condition})) return;
        window.{name} = performance.now();
        observer.disconnect();
    }}).observe(document, {{childList: true, subtree: true, characterData: true}})"""


def seconds_until_usable(page):
    page.wait_for_function("window.began && window.usable", polling=250)
    return page.evaluate("usable - began") / 1000


def opening(bench, cell, is_usable):
    """The number of widgets, and the seconds until they are usable at first and after a reload."""
    with bench.notebook(cell, "import ipywidgets; rw.JobConsole") as book:
        book.run(1)  # Importing is no part of it.
        book.page.evaluate(f"void {noting('usable', is_usable)}")
        book.page.evaluate(RUN_FIRST_CELL)
        first = seconds_until_usable(book.page)
        widgets = book.evaluate(COUNT_WIDGETS)
        book.save()
        book.page.add_init_script(f"{noting('began', HAS_NOTEBOOK)}; {noting('usable', is_usable)}")
        book.page.reload()
        return widgets, first, seconds_until_usable(book.page)


def return_after_a_wait(bench, cell, is_usable):
    """The seconds from the end of `job.wait()` until a page that was reloaded in it is usable."""
    with tempfile.TemporaryDirectory() as folder:
        puppet = Puppet(folder)
        puppet.say("ready\n")
        job = bench.client.submit(rw.JobSpec(puppet.entrypoint))
        setup = f"import ipywidgets; job = client.job({job.id!r})"
        with bench.notebook(cell, "job.wait()", setup) as book:
            page, requests = book.page, []
            page.set_default_timeout(60_000)
            book.run(2)
            book.run(0)
            page.wait_for_function(is_usable)
            book.start(1)
            page.wait_for_function(f"{KERNEL}.status === 'busy'")
            book.save()
            page.add_init_script(noting("usable", is_usable))
            page.on("websocket", lambda ws: ws.on("framesent", lambda sent: requests.append(sent)))
            page.reload()
            # JupyterLab sends this when it has given up asking for all widgets at once.
            while not any("comm_info_request" in str(request) for request in requests):
                page.wait_for_timeout(50)
            page.evaluate(NOTE_THE_CELLS_END)
            puppet.end()
            seconds = seconds_until_usable(page)
        job.delete()
        return (seconds,)


def compare(measure, benches, cell, is_usable, names):
    subjects = [(bench, cell, is_usable) for bench in benches]
    subjects.append((benches[0], "ipywidgets.Button()", HAS_BUTTON))
    runs = [[measure(*subject) for subject in subjects] for _ in range(OPENINGS)]
    for index, name in enumerate(names):
        ours, theirs, least = (statistics.median(run[n][index] for run in runs) for n in range(3))
        print(
            f"{name}: {ours:.3g} against {theirs:.3g}: {ours / theirs:.2f}x. "
            f"One button: {least:.3g}",
            flush=True,
        )


def openings(benches):
    names = ["Widgets", "Seconds until usable", "The same after a reload with no cell running"]
    compare(opening, benches, "rw.JobConsole(client)", IS_USABLE, names)


def waits(benches):
    cell = "console = rw.JobConsole(client); console.job = job; console"
    names = ["The same after a reload during job.wait()"]
    compare(return_after_a_wait, benches, cell, f"{IS_USABLE} && {HAS_LOG}", names)


def floods(benches):
    runs = [[flood_figures(bench)[0] for bench in benches] for _ in range(FLOODS)]
    for index, name in enumerate(["between frames", "from key to frame"]):
        ours, theirs = (statistics.median(run[n][index] for run in runs) for n in range(2))
        print(f"Flood, {name}: {ours:.1f} ms against {theirs:.1f} ms: {ours / theirs:.2f}x")


def main():
    measures = {measure.__name__: measure for measure in (openings, waits, floods)}
    with (
        tempfile.TemporaryDirectory() as folder,
        rw.LocalCluster() as cluster,
        package_of(EARLIER) as earlier,
    ):
        env = {f"RAYJOB_WIDGETS_{kind}_DIR": f"{folder}/{kind}" for kind in ("CACHE", "DATA")}
        os.environ |= env | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": cluster.token}
        cluster.client().submit(rw.JobSpec("true")).wait()
        benches = [Bench(cluster, folder, {"PYTHONPATH": str(path)}) for path in (ROOT, earlier)]
        for name in sys.argv[1:] or measures:
            measures[name](benches)


if __name__ == "__main__":
    main()
