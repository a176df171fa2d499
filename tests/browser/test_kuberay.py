"""From the form to a RayJob's finished log."""

import json

from playwright.sync_api import expect

from tests.browser.test_console import button, submit
from tests.support.operator import QUEUE_LABEL


def test_sign_in_then_a_new_cluster_and_an_existing_one(
    notebook, plane, objects, operator, tmp_path
):
    operator.add_cluster("main")
    operator.has_quota = False
    objects.create("LocalQueue", "other", spec={})
    objects.create("LocalQueue", "default", spec={})
    config = plane.kubeconfig(tmp_path / "config", "workbench", objects.name)
    book = notebook(f"%env KUBECONFIG={config}\nrw.JobConsole(rw.KubeRayClient())")
    (book.folder / "hello.py").write_text("print('hello from', 'a RayJob')")
    console = book.run(0)
    expect(console).to_contain_text('workbench" cannot list resource "rayclusters"')
    console.get_by_placeholder("from oc whoami -t", exact=True).fill(plane.tokens["scientist"])
    button(console, "Sign in").click()
    expect(console).to_contain_text(f"connected · namespace {objects.name}")

    button(console, "New cluster").click()
    expect(console.get_by_role("combobox", name="Queue")).to_have_value("default")
    console.get_by_label("Workers").fill("two")
    submit(console, "python hello.py")
    expect(console.get_by_role("alert")).to_contain_text("whole number")
    console.get_by_label("Workers").fill("2")
    button(console, "Submit").click()
    expect(console.get_by_role("status")).to_have_text("Queued")
    expect(console).to_contain_text("insufficient unused quota")
    button(console, "Stop").click()
    expect(console).to_contain_text("Its cluster is removed")
    button(console, "Cancel").click()
    operator.has_quota = True
    expect(console.get_by_role("status")).to_have_text("Succeeded")
    expect(console.get_by_role("log")).to_contain_text("hello from a RayJob")
    [sent] = objects.list("RayJob")
    assert sent["metadata"]["labels"] == {QUEUE_LABEL: "default"}
    assert sent["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["replicas"] == 2

    console.get_by_label("Run on").select_option(label="main")
    expect(button(console, "New cluster")).to_be_hidden()
    submit(console, "echo on $((1 + 1)) clusters")
    expect(console.get_by_role("log")).to_contain_text("on 2 clusters")
    expect(console.locator(".rjw-status")).to_contain_text("on main")
    assert plane.tokens["scientist"] not in json.dumps(book.save())
