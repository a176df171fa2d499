"""From the form to a RayJob's finished log."""

import json

from playwright.sync_api import expect

from tests.browser.test_console import button, submit
from tests.support.operators.kueue import QUEUE_LABEL
from tests.support.waiting import wait_until


def test_sign_in_then_a_new_cluster_and_an_existing_one(
    notebook, plane, objects, operator, tmp_path
):
    operator.add_cluster("main")
    operator.kueue.has_quota = False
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
    operator.kueue.has_quota = True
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


def test_edit_restores_the_place_and_the_code_runs(notebook, plane, objects, operator, tmp_path):
    operator.add_cluster("main")
    operator.kueue.has_quota = False
    for queue in ("default", "gpu"):
        objects.create("LocalQueue", queue, spec={})
    config = plane.kubeconfig(tmp_path / "config", "workbench", objects.name)
    cluster = (
        "rw.ClusterSpec(image='example.com/ray:1', workers=3, memory='16Gi', cpu=(1, 2), "
        "accelerators={'nvidia.com/gpu': 2}, labels={'team': 'vision'})"
    )
    book = notebook(f"%env KUBECONFIG={config}\nkube = rw.KubeRayClient(); rw.JobConsole(kube)")
    console = book.run(0)
    console.get_by_placeholder("from oc whoami -t", exact=True).fill(plane.tokens["scientist"])
    button(console, "Sign in").click()
    expect(console).to_contain_text("connected")
    first = book.evaluate(
        f"kube.submit(rw.JobSpec('true'), cluster={cluster}, queue='gpu', deadline_seconds=600).id"
    )
    console.get_by_label("Run on").select_option(label="main")
    console.get_by_role("button", name=first).click()
    button(console, "Edit").click()
    expect(console.get_by_label("Run on")).to_have_value("New cluster for this job")
    shown = {"Image": "example.com/ray:1", "Workers": "3", "Worker GPUs": "2", "Worker RAM": "16Gi"}
    for label, value in {**shown, "Deadline": "600"}.items():
        expect(console.get_by_label(label)).to_have_value(value)
    expect(console.get_by_role("combobox", name="Queue")).to_have_value("gpu")
    button(console, "Submit").click()
    wait_until(lambda: len(objects.list("RayJob")) == 2)
    button(console, "Code").click()
    code = console.get_by_role("region", name="Python")
    expect(code).to_contain_text("deadline_seconds=600")
    book.evaluate(f"exec({code.text_content()!r}, {{}})")
    places = [
        (
            each["metadata"]["labels"],
            each["spec"]["activeDeadlineSeconds"],
            each["spec"]["rayClusterSpec"],
        )
        for each in objects.list("RayJob")
    ]
    assert places == [places[0]] * 3
