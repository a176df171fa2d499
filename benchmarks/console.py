"""A new console against that of an earlier commit: python -m benchmarks.console

It needs the tests' environment. docs/internals/performance.md describes each measure.
"""

import os
import statistics
import tempfile
import time

import rayjob_widgets as rw
from benchmarks.logs import Bench, flood_figures
from benchmarks.releases import ROOT, package_of

EARLIER = "a2ac195"
RUNS = 7
COUNT_WIDGETS = "len(__import__('ipywidgets').widgets.widget._instances)"
# The form's script has loaded, and the table has its rows.
IS_USABLE = """() => document.querySelector('.rjw-form .rjw-busy-note')
    && document.querySelector('.rjw-table')?.textContent.includes('true')"""
# From the moment at which JupyterLab has drawn the notebook, so without its own start.
NOTE_THE_NOTEBOOK = """new MutationObserver(() => {
    if (document.querySelector('.jp-Notebook .jp-Cell')) window.drawnAt ??= performance.now();
}).observe(document, {childList: true, subtree: true})"""


def opening(bench, cell, is_usable):
    """The number of widgets, and the seconds until they are usable at first and after a reload."""
    with bench.notebook(cell, "import ipywidgets; rw.JobConsole") as book:
        book.run(1)  # Importing is no part of it.
        began = time.perf_counter()
        book.start(0)
        book.page.wait_for_function(is_usable, polling=10)
        first = time.perf_counter() - began
        widgets = book.evaluate(COUNT_WIDGETS)
        book.save()
        book.page.add_init_script(NOTE_THE_NOTEBOOK)
        book.page.reload()
        book.page.wait_for_function(is_usable, polling=10)
        return widgets, first, book.page.evaluate("performance.now() - drawnAt") / 1000


def compare_openings(benches):
    subjects = [(bench, "rw.JobConsole(client)", IS_USABLE) for bench in benches]
    subjects.append((benches[0], "ipywidgets.Button()", "document.querySelector('.widget-button')"))
    runs = [[opening(*subject) for subject in subjects] for _ in range(RUNS)]
    for index, name in enumerate(["Widgets", "Seconds until usable", "The same after a reload"]):
        ours, theirs, least = (statistics.median(run[n][index] for run in runs) for n in range(3))
        print(
            f"{name}: {ours:.3g} against {theirs:.3g}: {ours / theirs:.2f}x. "
            f"Beyond one button's {least:.3g}: {(ours - least) / (theirs - least):.2f}x",
            flush=True,
        )


def compare_floods(benches):
    figures = [flood_figures(bench)[0] for bench in benches]
    for name, ours, theirs in zip(["between frames", "from key to frame"], *figures, strict=True):
        print(f"Flood, {name}: {ours:.0f} ms against {theirs:.0f} ms: {ours / theirs:.2f}x")


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        rw.LocalCluster() as cluster,
        package_of(EARLIER) as earlier,
    ):
        env = {f"RAYJOB_WIDGETS_{kind}_DIR": f"{folder}/{kind}" for kind in ("CACHE", "DATA")}
        os.environ |= env | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": cluster.token}
        cluster.client().submit(rw.JobSpec("true")).wait()
        benches = [Bench(cluster, folder, {"PYTHONPATH": str(path)}) for path in (ROOT, earlier)]
        compare_openings(benches)
        compare_floods(benches)


if __name__ == "__main__":
    main()
