"""Sweeps from the form, the leaderboard, the charts' tools, and what a saved notebook keeps."""

import re

import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.browser.test_console import CONSOLE, button, option, submit, tab
from tests.browser.test_working_day import assert_accessible
from tests.support.jobs import fit_spec

pytestmark = pytest.mark.extended


def leaders(output):
    return output.get_by_role("table", name="Leaderboard").locator("tbody tr[aria-rowindex]")


def test_a_sweep_from_the_form_to_an_export(notebook, node, gate):
    book = notebook(CONSOLE, address=node.server.address)
    spec, console = fit_spec(book.folder), book.run(0)
    option(console, "Environment")
    console.get_by_label("Variables").fill(f"GATE={gate.folder}\nAPI_TOKEN=planted-secret")
    option(console, "Parameters")
    console.get_by_label("Values").fill("lr=0.5,-1,0.25")
    expect(console).to_contain_text("This is a sweep of 3 jobs")
    submit(console, f"echo $API_TOKEN; {spec.entrypoint}")
    expect(console.locator(".rjw-legend").first).to_contain_text("lr=0.5")
    expect(leaders(console).first).to_contain_text("0.5*")
    expect(button(console, "Stop all")).to_be_visible()
    gate.open()
    expect(console).to_contain_text("Succeeded; 1 of 3 trials failed.")
    expect(leaders(console)).to_contain_text(["trial 3", "trial 1", "trial 2"])
    button(console, "val_loss: lower is better. Switch").click()
    expect(leaders(console)).to_contain_text(["trial 1", "trial 3", "trial 2"])  # It has failed.
    for number in (1, 3):
        console.get_by_label(f"Draw trial {number}").check()
    console.get_by_text("What differs").click()
    expect(console.locator(".rjw-difference")).to_contain_text("Parameter lr0.50.25")
    expect(console.locator(".rjw-difference")).to_contain_text("Secrets are not compared")

    (gate.folder / "mended").touch()
    button(console, "Retry failed").click()
    expect(console.locator(".rjw-board")).to_contain_text("3 of 3 done.")
    expect(console.locator(".rjw-status")).to_contain_text("3 trials, 1 run again")
    note = console.locator(".rjw-saved-note")
    expect(note).to_contain_text(re.compile("SUCCEEDED.*val_loss.*1 SUCCEEDED", re.DOTALL))
    expect(note).to_be_hidden()
    saved = book.save()
    assert "planted-secret" not in book.path.read_text()
    book.restart()
    expect(note.get_by_role("img", name="Chart of val_loss")).to_be_visible()
    del saved.metadata["widgets"]
    html = HTMLExporter(template_name="basic").from_notebook_node(saved)[0]
    assert all(text in html for text in ("fit.py", "trial 3", "Chart of val_loss", "log's end"))


@pytest.mark.exhaustive
def test_a_charts_tools_and_more_runs_than_are_drawn(notebook, scripted):
    for number in range(45):
        job = scripted.ray.add(f"run-{number:02}", entrypoint=f"python fit.py --seed {number}")
        steps = range(1, 2000 if number == 0 else 4)
        job.say("".join(f"step={n} loss={12351.6 + number + n % 7} acc=0.{n}\n" for n in steps))
        job.end()
    book = notebook(CONSOLE, address=scripted.address)
    console = book.run(0)
    console.get_by_label("Search jobs").fill("run-00")
    console.get_by_label("Select run-00").check()
    tab(console, "Charts 2")
    chart = console.get_by_role("img", name="Chart of loss by step")
    expect(console.locator(".rjw-legend").first).to_contain_text("12,355.6")
    expect(chart).to_contain_text("thinned")
    chart.drag_to(chart, source_position={"x": 90, "y": 50}, target_position={"x": 110, "y": 50})
    expect(chart).not_to_contain_text("thinned")
    button(console, "Reset zoom").click()
    console.get_by_label("Smoothing").fill("10")
    expect(chart.locator(".rjw-faint")).to_have_count(1)
    button(console, "Hide acc").click()
    expect(console.locator(".rjw-chart")).to_have_count(1)

    console.get_by_label("Search jobs").fill("")
    console.get_by_label("Select all shown").check()
    button(console, "Compare 45").click()
    console = console.locator(".rjw-comparison")
    chart = console.get_by_role("img", name="Chart of loss by step")
    console.get_by_label("Smoothing").fill("10")
    expect(console).to_contain_text("Of 45 runs, the best 40 by loss are drawn.")
    expect(chart.locator(".rjw-faint")).to_have_count(40)
    expect(console.locator(".rjw-chart-set > .rjw-legend")).to_contain_text("seed=39")
    assert_accessible(book)


def test_a_chart_names_its_source_and_a_point_leads_to_its_line(notebook, node):
    code = """
import time
with open("metrics.csv", "w", buffering=1) as file:
    file.write("step,val_acc\\n")
    for step in range(1, 301):
        print(f"step={step} loss={1 / step:.5f}", flush=True)
        file.write(f"{step},{1 - 1 / step}\\n")
time.sleep(600)
"""
    cell = "job = client.submit(rw.JobSpec('python a.py', working_dir='.')); job"
    book = notebook(cell, address=node.server.address)
    (book.folder / "a.py").write_text(code)
    view = book.run(0)
    tab(view, "Charts 2")
    expect(view.locator(".rjw-origin")).to_have_text(["From the log", "From metrics.csv"])
    view.get_by_role("img", name="Chart of val_acc").click()
    expect(view.locator(".rjw-source")).to_contain_text("there, in metrics.csv.")
    for key in ("Home", "ArrowRight", "Enter"):
        view.get_by_role("img", name="Chart of loss").press(key)
    expect(view.locator(".rjw-source code")).to_have_text("step=2 loss=0.50000")
    button(view, "Find in log").click()
    expect(view.locator(".rjw-current")).to_have_text("step=2 loss=0.50000")
    book.evaluate("job.stop().job_id")
